// Atoms with a list of their possible neighbours: the caller's, or the engine's own.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "../driver/arrays.h"
#include "../ops/candidates.h"
#include "input_limits.h"

namespace dpaot {

struct System {
    dpaot_atoms atoms;
    dpaot_neighbors list;
    const int32_t* owner = nullptr;  // where the results of each atom go; null means to itself

    bool has_rows() const { return list.counts || list.neighbors; }  // or else the list names only its centres
    int owner_of(int atom) const { return owner ? owner[atom] : atom; }
    int name_of(int atom) const { return atoms.ids ? atoms.ids[owner_of(atom)] : owner_of(atom); }
    bool has_partners() const { return first_partner_type < INT32_MAX; }
    bool is_partner(int atom) const { return atoms.types[atom] >= first_partner_type; }

    double squared_distance(int i, int j) const {
        const double *a = atoms.positions + 3 * size_t(i), *b = atoms.positions + 3 * size_t(j);
        const double x = b[0] - a[0], y = b[1] - a[1], z = b[2] - a[2];
        return x * x + y * y + z * z;
    }

    // Writes the visible neighbours of i within the cutoff to `found`, which has room for the whole
    // list, and returns their number.
    int neighbors_within(int i, double cutoff, int32_t* found, PickWithin faster = nullptr) const {
        if (cutoff == exact_for) return int(std::copy_n(list.neighbors[i], list.counts[i], found) - found);
        const double limit = with_rounding(cutoff) * with_rounding(cutoff);
        const Candidates candidates{atoms.positions, atoms.count,     i,    list.neighbors[i],
                                    list.counts[i],  ~list.flag_bits, limit};
        int count = faster ? faster(candidates, found) : -1;
        if (count < 0) count = pick_within(candidates, found);
        if (!has_hidden) return count;
        return int(std::remove_if(found, found + count, [&](int j) { return atoms.types[j] < 0; }) - found);
    }

    int pick_within(const Candidates candidates, int32_t* found) const {
        const double* p = candidates.positions + 3 * size_t(candidates.center);
        const double x0 = p[0], y0 = p[1], z0 = p[2];
        int count = 0;
        for (int first = 0; first < candidates.count; first += 64) {
            // With a skin, the test is a coin toss, so it must decide neither a branch nor the address of a store.
            uint64_t inside = 0;
            for (int k = std::min(first + 64, candidates.count); k-- > first;) {
                const int32_t j = candidates.entries[k] & candidates.mask;
                if (uint32_t(j) >= uint32_t(candidates.n_atoms)) refuse_index(j);
                const double* q = candidates.positions + 3 * size_t(j);
                const double x = q[0] - x0, y = q[1] - y0, z = q[2] - z0;
                inside = 2 * inside + (x * x + y * y + z * z <= candidates.limit);
            }
            for (; inside; inside &= inside - 1)
                found[count++] = candidates.entries[first + __builtin_ctzll(inside)] & candidates.mask;
        }
        return count;
    }

    // Returns the square of the shortest distance. Partners may lie anywhere, and do not count.
    double refuse_coincident(int i, const int32_t* neighbors, int count) const {
        double nearest = HUGE_VAL;
        for (int k = 0; k < count && !is_partner(i); ++k) {
            const double squared = squared_distance(i, neighbors[k]);
            if (squared >= nearest || is_partner(neighbors[k])) continue;
            nearest = squared;
            if (nearest < coincident_below * coincident_below) throw coincident(name_of(i), name_of(neighbors[k]));
        }
        return nearest;
    }

    // Such atoms would fill the memory with edges before a program came to look at them.
    void refuse_crowded(int i, double cutoff) const {
        if (list.counts[i] <= 2000 || atoms.types[i] < 0) return;  // any real matter has fewer, and pays nothing
        std::vector<int32_t> found(size_t(list.counts[i]) + 1);
        const int count = neighbors_within(i, cutoff, found.data());
        refuse_coincident(i, found.data(), count);
        if (count > max_neighbors) throw crowded(name_of(i));
    }

    [[noreturn, gnu::noinline]] void refuse_index(int32_t j) const {
        throw Error(DPAOT_BAD_INPUT, "the neighbour list names atom ", j, ", but there are ", atoms.count);
    }

    ExchangeFloats exchange_floats = nullptr;
    bool has_hidden = false;
    int32_t first_partner_type = INT32_MAX;  // see driver/points.h
    double exact_for = 0;                    // the list holds the visible neighbours within this cutoff, and no others
};

}  // namespace dpaot
