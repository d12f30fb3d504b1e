// What pair_style deepspin adds to deepmd: it reads the atoms' magnetic moments, and gives them their precession.
#pragma once

#include "models.h"

namespace dpaot_lammps {

class Spins : protected Pointers {
public:
    Spins(LAMMPS* lmp, Models& models) : Pointers(lmp), models_(models) {}

    // Before each run. Returns how far beyond their cutoff the models reach, with the moments of these atoms.
    double begin_run();

    // [atoms and ghosts, 3] in Bohr magnetons, valid until it is called again.
    const double* read();

    // For the first `n_rows` atoms and ghosts.
    void add_precession(const double* force_mag, size_t n_rows, double scale) const;

private:
    void give_zero_moments_a_direction();
    double longest_own() const;

    Models& models_;
    double reach_per_moment_ = 0, longest_ = 0;
    std::vector<double> values_;
};

}  // namespace dpaot_lammps
