// A neighbour list on a device, and the steps from its edges to the rows of atoms.
#pragma once

#include <ATen/ops/from_blob.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/repeat_interleave.h>
#include <torch/jit.h>

#include <cmath>

#include "loaded.h"

namespace dpaot {

template <class T>
Tensor view(const T* data, at::IntArrayRef shape) {
    return at::from_blob(const_cast<T*>(data), shape, c10::CppTypeToScalarType<T>::value);
}

class DeviceList {
public:
    // `steps` is the text of Python's own functions, which TorchScript compiles.
    DeviceList(at::Device device, const char* steps) : device_(device), steps_(torch::jit::compile(steps)) {}

    void set(const ListArrays& list) {
        sizes_ = list;
        types_ = sent(list.types, {list.n_atoms});
        atom_ = sent(list.atom, {list.n_positions});
        center_ = at::repeat_interleave(sent(list.counts, {list.n_centers}).to(at::kLong));
        from_ = sent(list.position, {list.n_centers}).to(at::kInt).index_select(0, center_);
        to_ = sent(list.entries, {list.n_entries});
    }

    // Returns the shortest distance.
    double find_edges(const double* positions, const double* parameters, double cutoff) {
        const Tensor x = sent(positions, {sizes_.n_positions, 3});
        const Tensor vec = x.index_select(0, to_).sub_(x.index_select(0, from_));
        const Tensor r = at::linalg_vector_norm(vec, 2, 1);
        const Tensor kept = r.le(cutoff).nonzero().select(1, 0);
        edges_ = {types_, center_.index_select(0, kept), atom_.index_select(0, to_.index_select(0, kept)),
                  vec.index_select(0, kept), sent(parameters, {sizes_.n_centers, sizes_.n_parameters})};
        return r.numel() ? r.min().item<double>() : HUGE_VAL;
    }

    Tensors run(LoadedProgram& program, const DeviceRun& order) {
        const auto rows_of = [&](const Edges& edges) {
            const int64_t n_atoms = edges.front().size(0);
            return steps_->run_method("atom_rows", program.run(edges), n_atoms, order.atomic, order.center_share)
                .to<Tensors>();
        };
        if (order.n_centers < sizes_.n_centers) return rows_of(block(0, order.n_centers).edges);
        const std::vector<int64_t> bounds = steps_->run_method("block_bounds", edges_, order.block_edges).toIntVector();
        if (bounds.size() == 2) return rows_of(edges_);

        Tensors totals;
        for (size_t k = 1; k < bounds.size(); ++k) {
            const Block part = block(bounds[k - 1], bounds[k]);
            steps_->run_method("add_rows", totals, rows_of(part.edges), part.atoms, sizes_.n_atoms);
        }
        return totals;
    }

private:
    struct Block {
        Tensor atoms;
        Edges edges;
    };

    Block block(int64_t first, int64_t end) {
        const auto pair = steps_->run_method("block", edges_, first, end).toTuple();
        return {pair->elements()[0].toTensor(), pair->elements()[1].toTensorVector()};
    }

    template <class T>
    Tensor sent(const T* data, at::IntArrayRef shape) const {
        return view(data, shape).to(device_, c10::CppTypeToScalarType<T>::value, false, true);
    }

    const at::Device device_;
    const std::shared_ptr<torch::jit::CompilationUnit> steps_;
    ListArrays sizes_{};
    Tensor types_, atom_;
    Tensor center_, from_, to_;  // for each entry of the list
    Edges edges_;
};

}  // namespace dpaot
