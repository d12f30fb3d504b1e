// From edges to the results of atoms, in libtorch. runtime/torch_backend.py and blocks.py do the same in Python.
#pragma once

#include <ATen/ops/_unique.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "../bridge.h"

namespace dpaot {

using at::Tensor;

// The arguments of `prepare`.
struct EdgeTensors {
    Tensor types, center, neighbor, vec, parameters;

    int64_t n_centers() const { return parameters.size(0); }

    // The centres from `first` to `end` and their edges. `atoms` gets the old number of each atom of the block.
    EdgeTensors block(int64_t first, int64_t end, Tensor& atoms) const {
        const auto start_of = [&](int64_t atom) { return at::searchsorted(center, atom).item<int64_t>(); };
        const auto cut = [from = start_of(first), to = start_of(end)](const Tensor& edges) { return edges.slice(0, from, to); };
        const Tensor j = cut(neighbor), inside = j.ge(first).logical_and(j.lt(end));
        const Tensor ghosts = std::get<0>(at::_unique(j.masked_select(inside.logical_not()))).msort();
        atoms = at::cat({at::arange(first, end, j.options()), ghosts});
        return {types.index_select(0, atoms), cut(center).sub(first),
                at::where(inside, j.sub(first), at::searchsorted(ghosts, j).add(end - first)), cut(vec),
                parameters.slice(0, first, end)};
    }
};

class Evaluator {
public:
    // The energy or tensor of each centre; for an energy, forces [A, 3] and the virial; and if asked, [A, 9] virials.
    using Rows = std::vector<Tensor>;

    explicit Evaluator(const Sources& sources)
        : device(at::Device(sources.device).is_cpu() ? at::kCPU : at::Device(sources.device)),
          block_edges_(sources.block_edges),
          center_share_(sources.center_share) {
        const c10::DeviceGuard guard(device);
        std::istringstream script(std::string(sources.script, size_t(sources.script_size)));
        prepare_ = torch::jit::load(script, device);
        if (sources.package_path) {
            package_.emplace(sources.package_path, "model", false, 1, device.index());
            if (prepare_.hasattr("hasty")) hasty_ = prepare_.attr("hasty").toModule();
        } else {
            program_ = prepare_.attr("program").toModule();
            prepare_ = prepare_.attr("prepare").toModule();
        }
    }

    Rows in_blocks(const EdgeTensors& edges, bool atomic) {
        const int64_t n_edges = edges.center.size(0), count = block_edges_ ? (n_edges + block_edges_ - 1) / block_edges_ : 1;
        if (count < 2) return at_once(edges, atomic);
        Rows total;
        for (int64_t k = 1, first = 0; k <= count; ++k) {
            const int64_t end = k == count ? edges.n_centers() : edges.center[k * n_edges / count].item<int64_t>();
            Tensor atoms;
            const Rows rows = at_once(edges.block(first, end, atoms), atomic);
            for (size_t r = 0; r < rows.size(); ++r) {
                std::vector<int64_t> shape = rows[r].sizes().vec();
                if (r != 2) shape[0] = r ? edges.types.size(0) : edges.n_centers();
                if (k == 1) total.push_back(rows[r].new_zeros(shape));
                r == 2 ? total[r].add_(rows[r]) : total[r].index_add_(0, atoms.slice(0, 0, rows[r].size(0)), rows[r]);
            }
            first = end;
        }
        return total;
    }

    Rows at_once(const EdgeTensors& edges, bool atomic) {
        const torch::jit::GraphOptimizerEnabledGuard plain(false);  // sizes change at each call, which defeats that
        Rows inputs, outputs;
        const auto run_after = [&](torch::jit::Module& prepare) {
            inputs.clear(), outputs.clear();
            const auto prepared = prepare.forward({edges.types, edges.center, edges.neighbor, edges.vec, edges.parameters}).toTuple();
            for (const auto& entry : prepared->elements()[0].toGenericDict()) inputs.push_back(entry.value().toTensor().contiguous());
            if (const std::string& lines = prepared->elements()[1].toStringRef(); !lines.empty()) warning += lines + '\n';
            outputs = package_ ? package_->run(inputs) : program_.forward({inputs}).toTensorVector();
        };
        if (hasty_) run_after(*hasty_);
        if (!hasty_ || outputs.back().is_nonzero()) run_after(prepare_);
        if (outputs.size() == 1) return outputs;

        const Tensor &center = inputs[1], &neighbor = inputs[2], &vec = inputs[3], &g = outputs[1];
        const auto sums = [&](const Tensor& terms, double to_center, double to_neighbor) {
            const auto by = [&](const Tensor& atom) {
                return terms.new_zeros({edges.types.size(0), terms.size(1)}).scatter_add_(0, atom.unsqueeze(1).expand_as(terms), terms);
            };
            return Tensor(by(center).mul_(to_center).add_(by(neighbor), to_neighbor));
        };
        const bool assembled = outputs.size() > 2;  // by a program for a GPU
        Rows rows{outputs[0], assembled ? outputs[2] : sums(g, 1, -1), assembled ? outputs[3].sum(0) : g.t().mm(vec).neg()};
        if (atomic) rows.push_back(sums(g.unsqueeze(2).mul(vec.unsqueeze(1)).flatten(1), -center_share_, center_share_ - 1));
        return rows;
    }

    const at::Device device;
    std::string warning;  // a line for each since it was cleared

private:
    const int64_t block_edges_;
    const double center_share_;
    std::optional<torch::inductor::AOTIModelPackageLoader> package_;
    torch::jit::Module prepare_, program_;
    std::optional<torch::jit::Module> hasty_;  // of `fused`, whose last output says if the whole `prepare` was needed
};

}  // namespace dpaot
