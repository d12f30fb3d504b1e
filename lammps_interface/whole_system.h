// The atoms of all ranks, on each rank, for when LAMMPS's neighbour list does not hold.
#pragma once

#include <array>

#include "models.h"

namespace dpaot_lammps {

class WholeSystem : protected Pointers {
public:
    // `aparam` has a row for each of this rank's own atoms.
    WholeSystem(LAMMPS* lmp, const Models& models, const std::vector<int32_t>& model_type,
                const std::vector<double>& aparam);

    dpaot_atoms atoms() const;  // it points into this object
    const double* spins() const { return spins_.data(); }
    long first_own() const { return first_own_; }

private:
    std::vector<double> gathered(const std::vector<double>& own) const;

    long first_own_ = 0;
    std::vector<int32_t> types_;
    std::vector<double> positions_, aparam_;  // Angstrom
    std::vector<double> spins_;
    std::array<double, 9> cell_;  // vectors as rows, Angstrom
    std::array<int32_t, 3> periodic_;
};

}  // namespace dpaot_lammps
