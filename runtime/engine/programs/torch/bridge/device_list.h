// A neighbour list on a device, and the steps from positions to the rows of atoms.
#pragma once

#include <ATen/ops/from_blob.h>
#include <torch/jit.h>

#include <cmath>

#include "loaded.h"

namespace dpaot {

template <class T>
Tensor view(const T* data, at::IntArrayRef shape) {
    return at::from_blob(const_cast<T*>(data), shape, c10::CppTypeToScalarType<T>::value);
}

// A copy. From ordinary memory the driver has taken the values when this returns, so the host need not wait.
template <class T>
Tensor sent(const T* data, at::IntArrayRef shape, at::Device device) {
    return view(data, shape).to(device, c10::CppTypeToScalarType<T>::value, true, true);
}

// On the host, after one wait.
inline Tensors fetched(const Tensors& tensors, at::Device device) {
    Tensors copies;
    for (const auto& entry : tensors)
        copies.insert(entry.key(), entry.value().contiguous().to(at::kCPU, true));
    if (!device.is_cpu()) c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
    return copies;
}

class DeviceList {
public:
    // `steps` is the text of Python's own functions, which TorchScript compiles.
    DeviceList(LoadedProgram& program, const char* steps)
        : program_(program), device_(program.device), steps_(torch::jit::compile(steps)) {}

    bool set(const ListArrays& list) {
        sizes_ = list;
        neighbors_ = listed_ = edges_ = {};
        const Tensor types = sent(list.types, {list.n_atoms}, device_);
        const Tensor atom = sent(list.atom, {list.n_positions}, device_);
        const Tensor center = sent(list.center, {list.n_centers}, device_);
        if (list.first) {
            const Tensor first = sent(list.first, {list.n_centers + 1}, device_);
            neighbors_ = {types, atom, center, first, sent(list.entries, {list.first[list.n_centers]}, device_)};
        } else {
            const Tensor positions = sent(list.positions, {list.n_positions, 3}, device_);
            neighbors_ = steps_->run_method("searched_list", types, atom, center, positions, list.reach, most_tries)
                             .toTensorVector();
        }
        if (program_.takes_list() && !neighbors_.empty()) listed_ = program_.of_list(neighbors_);
        return !neighbors_.empty();
    }

    // Returns the shortest distance, if the program takes edges.
    double set_positions(const double* positions, const double* parameters, double cutoff) {
        positions_ = sent(positions, {sizes_.n_positions, 3}, device_);
        parameters_ = sent(parameters, {sizes_.n_centers, sizes_.n_parameters}, device_);
        if (program_.takes_list()) return HUGE_VAL;
        edges_.clear();
        const auto pair =
            steps_->run_method("edges_within", neighbors_, positions_, parameters_, cutoff, sizes_.first_partner_type)
                .toTuple();
        edges_ = pair->elements()[0].toTensorVector();
        return pair->elements()[1].toDouble();
    }

    // On the host. It sets `shortest` if it finds centres that the package of a list has left out.
    Tensors run(const DeviceRun& order, double& shortest) {
        return program_.takes_list() ? from_list(order, shortest) : fetched(from_edges(order), device_);
    }

private:
    static constexpr int64_t most_tries = 6000;  // for one centre. Matter has 5,000 with a cutoff of 14 A

    struct Block {
        Tensor atoms;
        Edges edges;
    };

    Tensors from_list(const DeviceRun& order, double& shortest) {
        std::vector<Tensor> neighbors = neighbors_, listed = listed_;
        const Tensor parameters = parameters_.slice(0, 0, order.n_centers);
        if (order.n_centers < sizes_.n_centers) {
            neighbors = steps_->run_method("first_centers", neighbors_, order.n_centers).toTensorVector();
            listed = program_.of_list(neighbors);
        }
        const auto inputs = steps_->run_method("package_inputs", listed, positions_, parameters, order.atomic);
        const std::vector<Tensor> outputs = program_.run_package(inputs.toTensorVector());
        const Tensors rows = fetched(program_.rows(outputs, order.atomic), device_);
        if (!rows.at("n_flagged").is_nonzero()) return rows;
        return fetched(program_.complete(outputs, order.atomic, neighbors, positions_, parameters, shortest), device_);
    }

    Tensors from_edges(const DeviceRun& order) {
        const auto rows_of = [&](const Edges& edges) {
            const int64_t n_atoms = edges.front().size(0);
            return steps_->run_method("atom_rows", program_.run(edges), n_atoms, order.atomic, order.center_share)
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

    Block block(int64_t first, int64_t end) {
        const auto pair = steps_->run_method("block", edges_, first, end).toTuple();
        return {pair->elements()[0].toTensor(), pair->elements()[1].toTensorVector()};
    }

    LoadedProgram& program_;
    const at::Device device_;
    const std::shared_ptr<torch::jit::CompilationUnit> steps_;
    ListArrays sizes_{};
    std::vector<Tensor> neighbors_;  // see backends/device_steps.py
    std::vector<Tensor> listed_;     // what a companion has made of them
    Tensor positions_, parameters_;
    Edges edges_;
};

}  // namespace dpaot
