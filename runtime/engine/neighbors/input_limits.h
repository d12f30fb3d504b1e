// What the engine accepts as a structure. Python asks for these figures, and has none of its own.
#pragma once

#include <algorithm>
#include <cmath>

#include "../error.h"

namespace dpaot {

// In Angstrom.
constexpr double coincident_below = 1e-4;
constexpr double closest_plausible = 0.4;  // below it, lengths are probably in nm
constexpr double farthest = 1e9;           // beyond it, float64 resolves distances worse than 1e-7
constexpr double max_cutoff = 100;

constexpr int max_neighbors = 20000;      // of one atom
constexpr double max_images = 1e5;        // of one atom, within the cutoff
constexpr double max_spare_images = 2e6;  // of all atoms together, beyond 30 for each

// A distance this close to a cutoff is at the cutoff. Searches wrap atoms and place images in their own ways, so
// without a margin each would keep other pairs of a lattice. It is no round decimal, which a file's coordinates could
// hit.
constexpr double rounding = 0x1p-35;

constexpr double with_rounding(double cutoff) { return cutoff + rounding; }

// A cap ranks neighbours by their distance from this point beside the centre. Equally distant ones, as in a crystal,
// then rank by their direction, and not by rounding or by their order in a list.
constexpr double ranking_point[3] = {7.853982e-10, 3.678794e-10, 1.414214e-10};

inline Error coincident(int first, int second) {
    return Error(DPAOT_BAD_INPUT, "atoms ", std::min(first, second), " and ", std::max(first, second),
                 " are coincident (closer than ", coincident_below, " A); remove or move one of them");
}

inline Error crowded(int atom) {
    return Error(DPAOT_BAD_INPUT, "atom ", atom, " has over ", max_neighbors,
                 " neighbours; check that positions and cell are in Angstrom");
}

inline Error not_finite() {
    return Error(DPAOT_BAD_INPUT, "the model's result is not finite; look for atoms that are far too close");
}

// `least` is the model's: its pair tables have no rows below it.
inline void check_shortest(double shortest, double least, Warnings& warnings) {
    if (shortest < least - rounding)
        throw Error(DPAOT_BAD_INPUT, "two atoms are ", std::floor(1e4 * shortest) / 1e4,
                    " A apart, and the model's pair table starts at ", least,
                    " A; extend the table, or add a ZBL core with dp-export --zbl");
    if (shortest < closest_plausible)
        warnings.once_each(text("some atoms are implausibly close (", std::round(1000 * shortest) / 1000,
                                " A); check that they are in Angstrom"));
}

inline void check_positions(const dpaot_atoms& atoms) {
    for (int32_t i = 0; i < atoms.count; ++i) {
        const double* p = atoms.positions + 3 * size_t(i);
        if (atoms.types[i] < 0 || std::abs(p[0]) + std::abs(p[1]) + std::abs(p[2]) < farthest) continue;
        throw Error(DPAOT_BAD_INPUT, "the coordinates of atom ", atoms.ids ? atoms.ids[i] : i,
                    " are not finite, or beyond ", farthest, " A: (", p[0], ", ", p[1], ", ", p[2],
                    "). Check the structure and the time step");
    }
}

}  // namespace dpaot
