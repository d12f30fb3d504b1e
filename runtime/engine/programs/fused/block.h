// Evaluates a block of centres of one type. Its memory depends on the block, not on the system.
#pragma once

#include <deque>

#include "fitting.h"
#include "surroundings.h"

namespace dpaot {

template <class Real>
class Block {
public:
    Block(const ModelInfo& info, const FusedModel<Real>& model, const Kernels<Real>& kernels, const KernelSet& set)
        : info_(info),
          model_(model),
          kernels_(kernels),
          pick_within_(set.pick_within),
          shared_cap_(model.shared_cap),
          fitting_(kernels),
          terms_(model.terms, info.n_types()) {
        for (const Descriptor<Real>& descriptor : model.descriptors)
            parts_.emplace_back(model, descriptor, kernels, set);
    }

    // Finds energies and dU/dvec. Shared memory is only read, so blocks run side by side.
    void evaluate(const Task& task, int type, const std::vector<int32_t>& centers) {
        const System& system = task.system;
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
        used_exact |= !close_.empty();

        std::fill_n(virial_, 9, 0.0);
        for (auto* atoms : {&tabulated_, &close_})
            for (BlockAtom& atom : *atoms)
                finish(task, atom);
    }

    // Adds what `evaluate` found. One block at a time.
    void commit(const Task& task) const {
        const EnergyArrays& results = task.energy;
        for (const auto* atoms : {&tabulated_, &close_})
            for (const BlockAtom& atom : *atoms) {
                *results.total += atom.energy;
                if (results.atom_energy) results.atom_energy[atom.index] = atom.energy;
                for (const Surroundings<Real>& part : parts_)
                    part.commit(task, atom);
            }
        if (results.virial)
            for (int k = 0; k < 9; ++k)
                results.virial[k] += virial_[k];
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

    // A call that failed must not leave its findings to the next.
    void forget_findings() {
        for (NeighborCap* cap : caps())
            cap->forget_findings();
        used_exact = false;
        least_squared = HUGE_VAL;
    }

    bool used_exact = false;
    double least_squared = HUGE_VAL;  // of the distances

private:
    static constexpr size_t exact_batch = 4;

    // The list is the one thing that comes from memory, and centres of one type lie apart in it.
    static void prefetch_list(const System& system, int32_t i) {
        for (int32_t k = 0; k < system.list.counts[i]; k += 16)
            __builtin_prefetch(system.list.neighbors[i] + k);
    }

    void collect(const System& system, int32_t i) {
        grow(within_, size_t(system.list.counts[i]) + 1);
        int32_t* within = within_.data();
        int count = system.neighbors_within(i, model_.cutoff, within, pick_within_);
        if (shared_cap_.is_exceeded(count, {})) count = shared_cap_.apply(system, i, within, count);

        typename Surroundings<Real>::Distances distances;
        for (Surroundings<Real>& part : parts_)
            part.find(system, i, within, count, distances);
        if (distances.least_squared < coincident_below * coincident_below) system.refuse_coincident(i, within, count);
        least_squared = std::min(least_squared, distances.least_squared);
        for (Surroundings<Real>& part : parts_)
            part.keep(system, i, distances);
        const size_t row = tabulated_.size() + close_.size();
        (distances.is_close ? close_ : tabulated_).push_back({i, row, distances.nearest_squared, distances.in_core, 0});
    }

    void run(const Task& task, const Center<Real>& center, bool exact, BlockAtom* atoms, int count) {
        const Plan<Real>& plan = exact ? center.exact : center.reduced;
        const size_t block = size_t(kernels_.block);
        Real* const panel = fitting_.prepare(plan);

        set_parameters(task.inputs, plan, atoms, count, panel);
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

    void set_parameters(const Inputs& inputs, const Plan<Real>& plan, const BlockAtom* atoms, int count, Real* panel) {
        for (int p = 0; p < info_.n_parameters(); ++p) {
            Real* row = panel + size_t(plan.n_pairs + p) * size_t(kernels_.block);
            std::fill_n(row, kernels_.block, Real(0));
            for (int k = 0; k < count; ++k)
                row[k] = Real((inputs.at(atoms[k].index, p) - model_.parameter_shift[size_t(p)]) *
                              model_.parameter_scale[size_t(p)]);
        }
    }

    // With the pair terms, and the virial.
    void finish(const Task& task, BlockAtom& atom) {
        const double nearest = std::sqrt(atom.nearest_squared);
        const double factor = terms_.apply(task.system, atom.index, nearest, atom.in_core, atom.energy);
        for (Surroundings<Real>& part : parts_) {
            if (factor != 1) part.scale_gradients(atom, factor);
            if (atom.in_core) part.leave_core(task.system, atom);
            if (task.energy.virial) part.add_virial_of(atom, virial_);
        }
    }

    const ModelInfo& info_;
    const FusedModel<Real>& model_;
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
