// A table on disk with at most one row for each step, in rising order.
#pragma once

#include <cstdio>

#include "models.h"

namespace dpaot_lammps {

// All ranks make each call, and rank 0 writes. A row is on disk when its call returns.
class DeviationFile : protected Pointers {
public:
    DeviationFile(LAMMPS* lmp, const Models& models, std::string path, const std::string& header, bool append);

    bool ends_with(bigint step) const;

    // Rows of this step and later ones give way to it.
    void add_row(bigint step, const std::string& row);

    // After a restart or reset_timestep, the later rows belong to a trajectory that is given up.
    void withdraw_after(bigint step);

private:
    using File = std::unique_ptr<FILE, int (*)(FILE*)>;
    struct Row {
        bigint step;
        long start;  // bytes
    };

    // On rank 0. They return false after a fault, with errno set.
    bool open(const std::string& header, bool append);
    bool find_rows();
    bool withdraw_from(bigint step, const std::string& replacement);
    bool set_aside(const std::string& rows);
    bool write(const std::string& text);

    void check(bool succeeded) const;

    const Models& models_;
    const std::string path_;
    File file_{nullptr, std::fclose};
    bool is_regular_ = false;  // a pipe or a terminal can be neither read nor cut
    bool has_set_aside_ = false;
    long size_ = 0;  // bytes
    std::vector<Row> rows_;
};

}  // namespace dpaot_lammps
