// The file that records how far several models disagree.
#pragma once

#include <array>
#include <cstdio>

#include "models.h"
#include "settings.h"

namespace dpaot_lammps {

class DeviationFile : protected Pointers {
public:
    DeviationFile(LAMMPS* lmp, const Settings& settings, const Models& models, Rows& rows, bool append);

    bool is_due() const;
    void add_row(const std::vector<dpaot_results>& results);

private:
    std::vector<double> of_forces(const std::vector<dpaot_results>& results);
    std::array<double, 9> of_virial(const std::vector<dpaot_results>& results, double n_atoms) const;
    std::vector<double> in_order_of_ids(const std::vector<double>& own) const;
    void write(const std::string& text);

    const Settings settings_;
    const Models& models_;
    Rows& rows_;
    std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};  // on rank 0
};

}  // namespace dpaot_lammps
