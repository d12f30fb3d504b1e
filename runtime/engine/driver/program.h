// What every program of an artefact is given, and the two steps that all of them share:
// from a neighbour list to edges, and from dU/dvec to forces and virials.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "../io/named_arrays.h"
#include "../../include/dpaot.h"
#include "../error.h"

namespace dpaot {

constexpr double coincident_below = 1e-4, closest_plausible = 0.4;  // Angstrom
constexpr int max_neighbors = 20000;                                // of one atom; as in runtime/frames.py

// A pair at the cutoff counts, however its distance was rounded. The margin is ROUNDING of runtime/frames.py.
constexpr double with_rounding(double cutoff) { return cutoff + 0x1p-35; }

struct ModelInfo {
    std::vector<std::string> type_names;
    double cutoff = 0, center_share = 0;
    int n_fparam = 0, n_aparam = 0, halo_width = 0, tensor_size = 0;
    std::vector<double> default_fparam;

    int n_types() const { return int(type_names.size()); }
    int n_parameters() const { return n_fparam + n_aparam; }
};

struct System {
    dpaot_atoms atoms;
    dpaot_neighbors list;
    const int32_t* owner = nullptr;  // where the results of each atom go; null means to itself

    int owner_of(int atom) const { return owner ? owner[atom] : atom; }
    int name_of(int atom) const { return atoms.ids ? atoms.ids[owner_of(atom)] : owner_of(atom); }

    // Entry k of [fparam, aparam] for a centre.
    double parameter(const ModelInfo& info, int atom, int k) const {
        return k < info.n_fparam ? atoms.fparam[k] : atoms.aparam[size_t(atom) * info.n_aparam + k - info.n_fparam];
    }

    double squared_distance(int i, int j) const {
        const double *a = atoms.positions + 3 * size_t(i), *b = atoms.positions + 3 * size_t(j);
        const double x = b[0] - a[0], y = b[1] - a[1], z = b[2] - a[2];
        return x * x + y * y + z * z;
    }

    // What a cap ranks the neighbours of i by: `nearness` of model/graph.py.
    double ranked_distance(int i, int j) const {
        const double *a = atoms.positions + 3 * size_t(i), *b = atoms.positions + 3 * size_t(j);
        const double x = b[0] - a[0] - 7.853982e-10, y = b[1] - a[1] - 3.678794e-10, z = b[2] - a[2] - 1.414214e-10;
        return x * x + y * y + z * z;
    }

    // Writes the visible neighbours of i within the cutoff to `found`, which has room for the whole
    // list, and returns their number.
    int neighbors_within(int i, double cutoff, int32_t* found) const {
        const int32_t* candidates = list.neighbors[i];
        const int32_t mask = ~list.flag_bits, total = list.counts[i];
        if (cutoff == exact_for) return int(std::copy_n(candidates, total, found) - found);
        const double limit = with_rounding(cutoff) * with_rounding(cutoff);
        const double *positions = atoms.positions, *p = positions + 3 * size_t(i);
        const double x0 = p[0], y0 = p[1], z0 = p[2];
        int count = 0;
        for (int k = 0; k < total; ++k) {  // branch-free: with a skin, the test is a coin toss
            const int32_t j = candidates[k] & mask;
            if (uint32_t(j) >= uint32_t(atoms.count)) refuse_index(j);
            const double* q = positions + 3 * size_t(j);
            const double x = q[0] - x0, y = q[1] - y0, z = q[2] - z0;
            found[count] = j;
            count += x * x + y * y + z * z <= limit;
        }
        if (!has_hidden) return count;
        return int(std::remove_if(found, found + count, [&](int j) { return atoms.types[j] < 0; }) - found);
    }

    // Returns the square of the shortest distance.
    double refuse_coincident(int i, const int32_t* neighbors, int count) const {
        double nearest = HUGE_VAL;
        for (int k = 0; k < count; ++k)
            if ((nearest = std::min(nearest, squared_distance(i, neighbors[k]))) < coincident_below * coincident_below)
                throw Error(DPAOT_BAD_INPUT, "atoms ", name_of(i), " and ", name_of(neighbors[k]),
                            " are coincident (closer than ", coincident_below, " A); remove or move one of them");
        return nearest;
    }

    // Such atoms would fill the memory with edges before a program came to look at them.
    void refuse_crowded(int i, double cutoff) const {
        if (list.counts[i] <= 2000 || atoms.types[i] < 0) return;  // any real matter has fewer, and pays nothing
        std::vector<int32_t> found(size_t(list.counts[i]) + 1);
        const int count = neighbors_within(i, cutoff, found.data());
        refuse_coincident(i, found.data(), count);
        if (count > max_neighbors)
            throw Error(DPAOT_BAD_INPUT, "atom ", name_of(i), " has over ", max_neighbors,
                        " neighbours; check that positions and cell are in Angstrom");
    }

    [[noreturn, gnu::noinline]] void refuse_index(int32_t j) const {
        throw Error(DPAOT_BAD_INPUT, "the neighbour list names atom ", j, ", but there are ", atoms.count);
    }

    bool has_hidden = false;
    double exact_for = 0;  // the list holds the visible neighbours within this cutoff, and no others
};

inline void check_units(double shortest, Warnings& warnings) {
    if (shortest < closest_plausible)
        warnings.once("units", text("some atoms are implausibly close (", std::round(1000 * shortest) / 1000,
                                    " A); check that they are in Angstrom"));
}

// sum[a, b] -= share g[a] v[b], with g = dU/dvec.
inline void add_virial(double* sum, const double g[3], const double v[3], double share = 1) {
    for (int a = 0; a < 3; ++a)
        for (int b = 0; b < 3; ++b) sum[3 * a + b] -= share * g[a] * v[b];
}

class Program {
public:
    virtual ~Program() = default;
    // Whatever can fail for one domain alone, and so must come before any exchange between domains.
    virtual void prepare(const System&) {}
    // Adds to results that start at zero.
    virtual void compute(const System& system, dpaot_results& results, Warnings& warnings) = 0;
    virtual std::string target() const = 0;
};

std::unique_ptr<Program> open_fused(const ModelInfo& info, const std::string& precision, std::string tables,
                                    int threads);

}  // namespace dpaot
