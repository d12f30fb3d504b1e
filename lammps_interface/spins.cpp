#include "spins.h"

#include <cmath>

#include "atom.h"
#include "error.h"
#include "modify.h"
#include "update.h"

namespace dpaot_lammps {
namespace {

constexpr double hbar = 6.5821191e-4;  // eV ps
constexpr double spare_length = 1.01;  // directions that LAMMPS turns are unit vectors only nearly

}  // namespace

double Spins::begin_run() {
    if (!atom->sp_flag) models_.fail("the atoms have no magnetic moments; use atom_style spin");
    if (std::strcmp(update->unit_style, "metal") != 0) models_.fail("LAMMPS's spins need units metal");
    if (!modify->get_fix_by_style("^nve/spin").empty())
        models_.warn("fix nve/spin reads only the pair styles spin/*, so the model moves the atoms but never turns "
                     "their spins; min_style spin does feel it");

    give_zero_moments_a_direction();
    reach_per_moment_ = 0;
    for (int k = 0; k < models_.count(); ++k)
        reach_per_moment_ = std::max(reach_per_moment_, models_.info(k).reach_per_moment);
    longest_ = spare_length * longest_own();
    MPI_Allreduce(MPI_IN_PLACE, &longest_, 1, MPI_DOUBLE, MPI_MAX, world);
    if (longest_ == 0 && atom->natoms > 0)
        models_.warn("all magnetic moments are zero; give some with `set spin/atom`");
    return reach_per_moment_ * longest_;
}

// read_data normalises the spin `0 0 0 0` to NaN, which would reach the model and LAMMPS's own minimisers.
void Spins::give_zero_moments_a_direction() {
    for (int i = 0; i < atom->nlocal; ++i) {
        double* s = atom->sp[i];
        if (s[3] != 0 || !std::isnan(s[0])) continue;
        s[0] = s[1] = 0;
        s[2] = 1;
    }
}

double Spins::longest_own() const {
    double squared = 0;
    for (int i = 0; i < atom->nlocal; ++i) {
        const double* s = atom->sp[i];
        squared = std::max(squared, (s[0] * s[0] + s[1] * s[1] + s[2] * s[2]) * s[3] * s[3]);
    }
    return std::sqrt(squared);
}

const double* Spins::read() {
    if (reach_per_moment_ > 0 && longest_own() > longest_)
        error->one(FLERR, models_.style() + ": a magnetic moment has outgrown the range of the ghosts; begin a new "
                                            "run, without `pre no`, whenever moments are made longer");
    values_ = models_.spins();
    return values_.data();
}

void Spins::add_precession(const double* force_mag, size_t n_rows, double scale) const {
    for (size_t i = 0; i < n_rows; ++i)
        for (size_t a = 0; a < 3; ++a)
            atom->fm[i][a] += scale * force_mag[3 * i + a] * atom->sp[i][3] / hbar;
}

}  // namespace dpaot_lammps
