// Evaluates DPA-4C on a block of centres of any types.
#pragma once

#include "../block_base.h"
#include "../fitting.h"
#include "model.h"

namespace dpaot {

template <class Real>
class CompactBlock {
public:
    using Model = CompactModel<Real>;

    CompactBlock(const Model& model, const Kernels<Real>& kernels, const KernelSet& set)
        : model_(model),
          kernels_(kernels),
          passes_(kernels.compact.passes_for(model.curves())),
          pick_within_(set.pick_within),
          block_(size_t(kernels.block)),
          n_sums_(size_t(model.polynomials().n_sums)),
          fitting_(kernels),
          terms_(model.terms),
          sums_(block_ * n_sums_),
          rows_(block_ * size_t(model.polynomials().n_rows)),
          d_rows_(rows_.size()) {}

    // Finds energies and dU/dvec. Shared memory is only read, so blocks run side by side.
    void evaluate(const Task& task, const std::vector<int32_t>& centers) {
        const CompactKernels<Real>& compact = kernels_.compact;
        atoms_.clear();
        edges_.clear();
        terms_.clear();
        std::fill(sums_.begin(), sums_.end(), Real(0));
        for (size_t k = 0; k < centers.size(); ++k) {
            if (k + 1 < centers.size()) prefetch_list(task.system, centers[k + 1]);
            collect(task.system, centers[k]);
        }
        for (const BlockAtom& atom : atoms_)
            passes_.sums(model_.curves(), edges_.view(atom.row), &sums_[atom.row * n_sums_]);

        Real* const panel = fitting_.prepare(model_.net);
        compact.features(model_.polynomials(), sums_.data(), rows_.data(), panel);
        write_other_inputs(task, panel + size_t(model_.polynomials().n_features) * block_);
        const Real* energies = fitting_.energies_and_gradients(model_.net, int(atoms_.size()));
        compact.feature_gradients(model_.polynomials(), rows_.data(), panel, d_rows_.data(), sums_.data());

        std::fill_n(virial_, 9, 0.0);
        for (BlockAtom& atom : atoms_) {
            passes_.gradients(model_.curves(), edges_.view(atom.row), &sums_[atom.row * n_sums_]);
            atom.energy = model_.offsets[size_t(task.system.atoms.types[atom.index])] + energies[atom.row];
            const double nearest = std::sqrt(atom.nearest_squared);
            const double factor = terms_.apply(task.system, atom.index, nearest, atom.in_core, atom.energy);
            edges_.finish(task, atom, factor, model_.terms, virial_);
        }
    }

    // Adds what `evaluate` found. One block at a time.
    void commit(const Task& task) const {
        for (const BlockAtom& atom : atoms_) {
            commit_energy(task.energy, atom);
            edges_.commit(task, atom);
        }
        commit_virial(task.energy, virial_);
        terms_.commit(task);
    }

    std::vector<NeighborCap*> caps() {
        std::vector<NeighborCap*> all;
        for (NeighborCap& cap : terms_.caps)
            all.push_back(&cap);
        return all;
    }

    Findings findings;

private:
    void collect(const System& system, int32_t i) {
        grow(within_, size_t(system.list.counts[i]) + 1);
        const int32_t* within = within_.data();
        const int count = system.neighbors_within(i, model_.cutoff, within_.data(), pick_within_);

        const double *positions = system.atoms.positions, *p = positions + 3 * size_t(i);
        const double x0 = p[0], y0 = p[1], z0 = p[2];
        const int32_t *types = system.atoms.types, first_pair = types[i] * int32_t(model_.terms.n_types);
        const double* squared_radius = model_.terms.squared_radius.data();
        const int32_t* deleted = model_.deleted.data();
        const size_t first = edges_.open(count, kernels_.lanes);
        Real *xs = &edges_.x[first], *ys = &edges_.y[first], *zs = &edges_.z[first];
        int32_t *neighbors = &edges_.neighbor[first], *pairs = &edges_.table[first];

        double least = HUGE_VAL, nearest = HUGE_VAL;  // squares of true distances, and of those that the model sees
        bool in_core = false;
        int kept = 0;
        for (int k = 0; k < count; ++k) {
            const size_t j = size_t(within[k]);
            const int32_t pair = first_pair + types[j];
            double x = positions[3 * j] - x0, y = positions[3 * j + 1] - y0, z = positions[3 * j + 2] - z0;
            double squared = x * x + y * y + z * z;
            least = std::min(least, squared);
            if (deleted[pair]) continue;
            if (__builtin_expect(squared < squared_radius[pair], 0)) {
                in_core = true;
                const double r = std::sqrt(squared), seen = model_.terms.core->seen(size_t(pair), r).value;
                x *= seen / r, y *= seen / r, z *= seen / r;
                squared = seen * seen;
            }
            nearest = std::min(nearest, squared);
            xs[kept] = Real(x), ys[kept] = Real(y), zs[kept] = Real(z);
            neighbors[kept] = int32_t(j);
            pairs[kept++] = pair;
        }
        if (least < coincident_below * coincident_below) system.refuse_coincident(i, within, count);
        findings.least_squared = std::min(findings.least_squared, least);
        findings.has_close_pair |= nearest < model_.reach * model_.reach;
        edges_.close(kept, kernels_.lanes, model_.cutoff);
        atoms_.push_back({i, atoms_.size(), nearest, in_core, 0});
    }

    // Those of each centre's type, and then the parameters.
    void write_other_inputs(const Task& task, Real* rows) const {
        const size_t width = size_t(model_.n_type_inputs);
        std::fill_n(rows, width * block_, Real(0));
        for (const BlockAtom& atom : atoms_) {
            const size_t type = size_t(task.system.atoms.types[atom.index]);
            for (size_t k = 0; k < width; ++k)
                rows[k * block_ + atom.row] = model_.type_inputs[type * width + k];
        }
        write_parameters(model_, task.inputs, atoms_.data(), int(atoms_.size()), block_, rows + width * block_);
    }

    const Model& model_;
    const Kernels<Real>& kernels_;
    const EdgePasses<Real> passes_;
    const PickWithin pick_within_;
    const size_t block_, n_sums_;
    Fitting<Real> fitting_;
    PairTermPass terms_;

    std::vector<BlockAtom> atoms_;
    BlockEdges<Real> edges_;
    Array<int32_t> within_;
    Array<Real> sums_;  // [block, n_sums], and then their gradients
    Array<Real> rows_, d_rows_;
    double virial_[9];
};

}  // namespace dpaot
