// Evaluates a block of centres of one type. Its memory depends on the block, not on the system.
#pragma once

#include <deque>

#include "block_base.h"
#include "fitting.h"
#include "surroundings.h"

namespace dpaot {

template <class Real>
class Block {
public:
    using Model = FusedModel<Real>;

    Block(const Model& model, const Kernels<Real>& kernels, const KernelSet& set)
        : model_(model),
          kernels_(kernels),
          pick_within_(set.pick_within),
          shared_cap_(model.shared_cap),
          fitting_(kernels),
          terms_(model.terms) {
        for (const Descriptor<Real>& descriptor : model.descriptors)
            parts_.emplace_back(model, descriptor, kernels, set);
    }

    // Finds energies and dU/dvec. Shared memory is only read, so blocks run side by side.
    void evaluate(const Task& task, const std::vector<int32_t>& centers) {
        const System& system = task.system;
        const int type = system.atoms.types[centers[0]];
        const Center<Real>& center = model_.centers[size_t(type)];
        tabulated_.clear();
        close_.clear();
        terms_.clear();
        for (Surroundings<Real>& part : parts_)
            part.start(type);
        for (size_t k = 0; k < centers.size(); ++k) {
            if (k + 1 < centers.size()) prefetch_list(system, centers[k + 1]);
            collect(system, centers[k]);
        }
        if (!tabulated_.empty()) run(task, center, false, tabulated_.data(), int(tabulated_.size()));
        // A table per edge is bulky, so these go a few at a time.
        for (size_t first = 0; first < close_.size(); first += exact_batch)
            run(task, center, true, &close_[first], int(std::min(exact_batch, close_.size() - first)));
        findings.has_close_pair |= !close_.empty() && !system.has_partners();  // a small moment is no fault

        std::fill_n(virial_, 9, 0.0);
        for (auto* atoms : {&tabulated_, &close_})
            for (BlockAtom& atom : *atoms)
                finish(task, atom);
    }

    // Adds what `evaluate` found. One block at a time.
    void commit(const Task& task) const {
        for (const auto* atoms : {&tabulated_, &close_})
            for (const BlockAtom& atom : *atoms) {
                commit_energy(task.energy, atom);
                for (const Surroundings<Real>& part : parts_)
                    part.edges.commit(task, atom);
            }
        commit_virial(task.energy, virial_);
        terms_.commit(task);
    }

    std::vector<NeighborCap*> caps() {
        std::vector<NeighborCap*> all{&shared_cap_};
        for (Surroundings<Real>& part : parts_)
            all.push_back(&part.cap);
        for (NeighborCap& cap : terms_.caps)
            all.push_back(&cap);
        return all;
    }

    Findings findings;

private:
    static constexpr size_t exact_batch = 4;

    void collect(const System& system, int32_t i) {
        grow(within_, size_t(system.list.counts[i]) + 1);
        int32_t* within = within_.data();
        int count = system.neighbors_within(i, model_.cutoff, within, pick_within_);
        if (shared_cap_.is_exceeded(count, {})) count = shared_cap_.apply(system, i, within, count);

        typename Surroundings<Real>::Distances distances;
        for (Surroundings<Real>& part : parts_)
            part.find(system, i, within, count, distances);
        double least = distances.least_squared;
        const double suspect = system.has_partners() ? closest_plausible : coincident_below;  // a partner may be near
        if (least < suspect * suspect) least = system.refuse_coincident(i, within, count);
        findings.least_squared = std::min(findings.least_squared, least);
        for (Surroundings<Real>& part : parts_)
            part.keep(system, i, distances);
        const size_t row = tabulated_.size() + close_.size();
        (distances.is_close ? close_ : tabulated_).push_back({i, row, distances.nearest_squared, distances.in_core, 0});
    }

    void run(const Task& task, const Center<Real>& center, bool exact, BlockAtom* atoms, int count) {
        const Plan<Real>& plan = exact ? center.exact : center.reduced;
        const size_t block = size_t(kernels_.block);
        Real* const panel = fitting_.prepare(plan);

        write_parameters(model_, task.inputs, atoms, count, block, panel + size_t(plan.n_pairs) * block);
        for (int k = 0; k < count; ++k)
            atoms[k].energy = center.offset;
        if (center.subtracts_vacuum) {
            std::fill_n(panel, size_t(plan.n_pairs) * block, Real(0));
            const Real* vacuum = fitting_.energies(plan, count);
            for (int k = 0; k < count; ++k)
                atoms[k].energy -= vacuum[k];
        }

        Real* rows = panel;
        for (Surroundings<Real>& part : parts_)
            rows += block * size_t(part.write_features(task.system, exact, atoms, count, rows));
        const Real* energies = fitting_.energies_and_gradients(plan, count);
        for (int k = 0; k < count; ++k)
            atoms[k].energy += energies[k];
        rows = panel;
        for (Surroundings<Real>& part : parts_)
            rows += block * size_t(part.read_gradients(exact, atoms, count, rows));
    }

    // With the pair terms, and the virial.
    void finish(const Task& task, BlockAtom& atom) {
        const double nearest = std::sqrt(atom.nearest_squared);
        const double factor = terms_.apply(task.system, atom.index, nearest, atom.in_core, atom.energy);
        for (Surroundings<Real>& part : parts_)
            part.edges.finish(task, atom, factor, model_.terms, virial_);
    }

    const Model& model_;
    const Kernels<Real>& kernels_;
    const PickWithin pick_within_;
    NeighborCap shared_cap_;
    std::deque<Surroundings<Real>> parts_;
    Fitting<Real> fitting_;
    PairTermPass terms_;

    std::vector<BlockAtom> tabulated_, close_;
    Array<int32_t> within_;
    double virial_[9];
};

}  // namespace dpaot
