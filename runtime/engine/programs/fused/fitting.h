// Runs the fitting net on a block of atoms: through the factors of its layers where they fit, and else in whole.
#pragma once

#include <algorithm>

#include "tables.h"

namespace dpaot {

// The panels of one way through a net and back.
template <class Real>
class NetPass {
public:
    explicit NetPass(const Kernels<Real>& kernels) : kernels_(kernels), misfit_(size_t(kernels.block)) {}

    void make_room(const Plan<Real>& plan) {
        const size_t block = size_t(kernels_.block);
        if (slopes_.size() < plan.layers.size()) slopes_.resize(plan.layers.size());
        for (size_t l = 0; l < plan.layers.size(); ++l) {
            const Layer<Real> layer = plan.layers[l].view();
            grow(panels_[input_of(l)], size_t(round_up(layer.inputs, tile_outputs)) * block);
            grow(panels_[input_of(l + 1)], size_t(round_up(layer.outputs, tile_outputs)) * block);
            grow(slopes_[l], size_t(layer.outputs) * block);
            if (plan.layers[l].factors) grow(scratch_, size_t(layer.outputs + sketch_rows + tile_outputs) * block);
        }
    }

    // The net's inputs, and after `backward` their gradients.
    Real* inputs() { return panels_[0].data(); }

    // Returns the energies. With `factored`, it gives up and returns null once the factors fit no atom.
    const Real* forward(const Plan<Real>& plan, int count, bool factored) {
        std::fill(misfit_.begin(), misfit_.end(), Real(0));
        for (size_t l = 0; l < plan.layers.size(); ++l) {
            const PackedLayer<Real>& layer = plan.layers[l];
            Real *in = panels_[input_of(l)].data(), *out = panels_[input_of(l + 1)].data();
            if (!factored || !layer.factors) {
                kernels_.layer(layer.view(), vectors_of(count), in, out, slopes_[l].data());
                continue;
            }
            kernels_.factored_layer(layer.view(), layer.factors->view(), vectors_of(count), in, out, slopes_[l].data(),
                                    scratch_.data(), misfit_.data());
            int k = 0;
            while (k < count && !fits(plan, k))
                ++k;
            if (k == count) return nullptr;
        }
        return panels_[input_of(plan.layers.size())].data();
    }

    // False for a NaN.
    bool fits(const Plan<Real>& plan, int atom) const { return misfit_[size_t(atom)] <= *plan.most_misfit; }

    void backward(const Plan<Real>& plan, int count, bool factored) {
        std::fill_n(panels_[input_of(plan.layers.size())].begin(), kernels_.block, Real(1));
        for (size_t l = plan.layers.size(); l-- > 0;) {
            const PackedLayer<Real>& layer = plan.layers[l];
            Real *d_in = panels_[input_of(l)].data(), *d_out = panels_[input_of(l + 1)].data();
            if (factored && layer.factors) {
                kernels_.factored_gradient(layer.view(), layer.factors->view(), vectors_of(count), d_out,
                                           slopes_[l].data(), scratch_.data(), d_in);
            } else {
                kernels_.layer_gradient(layer.view(), vectors_of(count), d_out, slopes_[l].data(), d_in);
            }
        }
    }

private:
    // Only slopes are needed on the way back, so hidden layers take turns in two panels.
    static size_t input_of(size_t layer) { return layer == 0 ? 0 : 1 + layer % 2; }

    int vectors_of(int count) const { return (count + kernels_.lanes - 1) / kernels_.lanes; }

    const Kernels<Real>& kernels_;
    Array<Real> panels_[3], scratch_, misfit_;
    std::vector<Array<Real>> slopes_;
};

// Which way an atom goes depends on that atom alone, so its results do not depend on the rest of its block.
template <class Real>
class Fitting {
public:
    explicit Fitting(const Kernels<Real>& kernels)
        : block_(size_t(kernels.block)), all_(kernels), misfits_(kernels), energies_(block_) {}

    // Returns the panel for the net's inputs.
    Real* prepare(const Plan<Real>& plan) {
        all_.make_room(plan);
        return all_.inputs();
    }

    const Real* energies(const Plan<Real>& plan, int count) { return all_.forward(plan, count, false); }

    // Also replaces the inputs by their gradients.
    const Real* energies_and_gradients(const Plan<Real>& plan, int count) {
        const Real* found = plan.most_misfit ? all_.forward(plan, count, true) : nullptr;
        const bool factored = found != nullptr;
        std::copy_n(factored ? found : energies(plan, count), count, energies_.begin());

        columns_.clear();
        for (int k = 0; factored && k < count; ++k)
            if (!all_.fits(plan, k)) columns_.push_back(size_t(k));
        if (!columns_.empty()) run_misfits(plan);

        all_.backward(plan, count, factored);
        for (size_t k = 0; k < columns_.size(); ++k)
            copy_column(plan, misfits_.inputs() + k, all_.inputs() + columns_[k]);
        return energies_.data();
    }

private:
    void run_misfits(const Plan<Real>& plan) {
        misfits_.make_room(plan);
        // Spare lanes would otherwise feed their own gradients back in, call after call, down to slow denormals.
        std::fill_n(misfits_.inputs(), n_inputs(plan) * block_, Real(0));
        for (size_t k = 0; k < columns_.size(); ++k)
            copy_column(plan, all_.inputs() + columns_[k], misfits_.inputs() + k);
        const Real* found = misfits_.forward(plan, int(columns_.size()), false);
        for (size_t k = 0; k < columns_.size(); ++k)
            energies_[columns_[k]] = found[k];
        misfits_.backward(plan, int(columns_.size()), false);
    }

    static size_t n_inputs(const Plan<Real>& plan) { return size_t(plan.layers[0].view().inputs); }

    void copy_column(const Plan<Real>& plan, const Real* from, Real* to) const {
        for (size_t at = 0, end = n_inputs(plan) * block_; at < end; at += block_)
            to[at] = from[at];
    }

    const size_t block_;
    NetPass<Real> all_, misfits_;
    Array<Real> energies_;
    std::vector<size_t> columns_;  // of the atoms that the factors do not fit
};

}  // namespace dpaot
