// The frame and atom parameters of each step.
#pragma once

#include "models.h"
#include "settings.h"

namespace LAMMPS_NS {
class Compute;
class Fix;
}  // namespace LAMMPS_NS

namespace dpaot_lammps {

class Parameters : protected Pointers {
public:
    Parameters(LAMMPS* lmp, const Settings& settings, const Models& models);

    // Finds the computes and fixes, which may be defined after the pair style. Call it before each run.
    void connect();

    // Null where the model takes none, or its default.
    const double* of_frame();
    const double* of_atoms();  // [atoms and ghosts, n_aparam]; ghosts are not read

private:
    Compute* find_compute(const std::string& id) const;
    Fix* find_fix(const std::string& id) const;
    void read_temperatures();

    const Models& models_;
    const Source frame_, atoms_;
    const std::string ttm_id_;
    const int n_fparam_, n_aparam_;
    Compute *frame_compute_ = nullptr, *atom_compute_ = nullptr;
    Fix *frame_fix_ = nullptr, *ttm_ = nullptr;
    int grid_[3] = {};
    std::vector<double> fparam_, aparam_, temperatures_;  // the last is [z, y, x]
};

}  // namespace dpaot_lammps
