// The edges of a block's atoms, and their gradients dU/dvec on the way to forces and virials.
#pragma once

#include "../../driver/assembly.h"
#include "../../ops/kernels.h"
#include "pair_terms.h"

namespace dpaot {

// An atom of a block.
struct BlockAtom {
    int32_t index;
    size_t row;  // in the order in which they were collected
    double nearest_squared;
    bool in_core;
    double energy;
};

template <class Real>
class BlockEdges {
public:
    // The edges of one atom.
    struct Span {
        size_t first;  // a multiple of the vector length
        size_t end;
    };

    void clear() {
        spans_.clear();
        size_ = 0;
    }

    // Makes room for up to `count` edges of a further atom, and returns the position of the first.
    size_t open(int count, int lanes) {
        const size_t size = size_ + size_t(count + 2 * lanes);
        for (auto* array : {&x, &y, &z, &gx_, &gy_, &gz_})
            grow(*array, size);
        for (auto* array : {&neighbor, &table})
            grow(*array, size);
        return size_;
    }

    // Says how many were written. A whole vector of harmless edges follows, as a kernel may start anywhere.
    void close(int count, int lanes, double cutoff) {
        spans_.push_back({size_, size_ + size_t(count)});
        size_ += size_t((count + 2 * lanes - 2) / lanes * lanes);
        for (size_t e = spans_.back().end; e < size_; ++e) {
            x[e] = Real(cutoff);
            y[e] = z[e] = 0;
            table[e] = 0;
        }
    }

    size_t n_atoms() const { return spans_.size(); }
    Span span(size_t row) const { return spans_[row]; }

    Edges<Real> view(size_t e, int count) { return {count, &x[e], &y[e], &z[e], &table[e], &gx_[e], &gy_[e], &gz_[e]}; }
    Edges<Real> view(size_t row) { return view(spans_[row].first, int(spans_[row].end - spans_[row].first)); }

    // Multiplies the gradients by the net's `factor`, takes them out of the core, and adds to `virial` if it is wanted.
    void finish(const Task& task, const BlockAtom& atom, double factor, const PairTerms& terms, double virial[9]) {
        const Span span = spans_[atom.row];
        if (factor != 1)
            for (auto* array : {&gx_, &gy_, &gz_})
                for (size_t e = span.first; e < span.end; ++e)
                    (*array)[e] *= Real(factor);
        if (atom.in_core) leave_core(task.system, atom, terms);
        if (!task.energy.virial) return;
        double sum[9] = {};
        for (size_t e = span.first; e < span.end; ++e) {
            const double g[3] = {gx_[e], gy_[e], gz_[e]}, v[3] = {x[e], y[e], z[e]};
            add_virial(sum, g, v);
        }
        for (int k = 0; k < 9; ++k)
            virial[k] += sum[k];
    }

    // Adds the forces and the per-atom virials.
    void commit(const Task& task, const BlockAtom& atom) const {
        const EnergyArrays& results = task.energy;
        double total[3] = {};
        for (size_t e = spans_[atom.row].first, end = spans_[atom.row].end; e < end; ++e) {
            const size_t j = size_t(task.system.owner_of(neighbor[e]));
            const double g[3] = {gx_[e], gy_[e], gz_[e]};
            for (int a = 0; a < 3; ++a) {
                total[a] += g[a];
                results.forces[3 * j + a] -= g[a];
            }
            if (results.atom_virial) {
                const double v[3] = {x[e], y[e], z[e]};
                add_virial(results.atom_virial + 9 * j, g, v);
            }
        }
        for (int a = 0; a < 3; ++a)
            results.forces[3 * size_t(atom.index) + a] += total[a];
    }

    Array<Real> x, y, z;
    Array<int32_t> neighbor, table;

private:
    // From the vectors that the model saw, and the gradients in those, to the true ones.
    void leave_core(const System& system, const BlockAtom& atom, const PairTerms& terms) {
        const double* from = system.atoms.positions + 3 * size_t(atom.index);
        const size_t first_pair = size_t(system.atoms.types[atom.index]) * terms.n_types;
        for (size_t e = spans_[atom.row].first; e < spans_[atom.row].end; ++e) {
            const double* to = system.atoms.positions + 3 * size_t(neighbor[e]);
            const double vx = to[0] - from[0], vy = to[1] - from[1], vz = to[2] - from[2];
            const double squared = vx * vx + vy * vy + vz * vz, r = std::sqrt(squared);
            const Sloped seen = terms.core->seen(first_pair + size_t(system.atoms.types[neighbor[e]]), r);
            const double stretch = seen.value / r;
            const double along = (seen.slope - stretch) * (gx_[e] * vx + gy_[e] * vy + gz_[e] * vz) / squared;
            gx_[e] = Real(stretch * gx_[e] + along * vx);
            gy_[e] = Real(stretch * gy_[e] + along * vy);
            gz_[e] = Real(stretch * gz_[e] + along * vz);
            x[e] = Real(vx), y[e] = Real(vy), z[e] = Real(vz);
        }
    }

    std::vector<Span> spans_;
    size_t size_ = 0;
    Array<Real> gx_, gy_, gz_;
};

}  // namespace dpaot
