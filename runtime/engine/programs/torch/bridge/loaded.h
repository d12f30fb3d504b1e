// An AOTInductor package with its scripted `prepare` or companion, or a torchscript program, loaded in libtorch.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "../bridge.h"

namespace dpaot {

using at::Tensor;
using Tensors = c10::Dict<std::string, Tensor>;
using Edges = std::vector<Tensor>;  // the arguments of `prepare`: types, center, neighbor, vec and parameters

class LoadedProgram {
public:
    explicit LoadedProgram(const Sources& sources)
        : device(at::Device(sources.device).is_cpu() ? at::kCPU : at::Device(sources.device)) {
        std::istringstream names(sources.returned);
        for (std::string name; std::getline(names, name);)
            names_.push_back(name);

        const c10::DeviceGuard guard(device);
        std::istringstream script(std::string(sources.script, size_t(sources.script_size)));
        prepare_ = torch::jit::load(script, device);
        if (sources.package_path) {
            package_.emplace(sources.package_path, "model", false, 1, device.index());
            if (prepare_.hasattr("hasty")) unchecked_prepare_ = prepare_.attr("hasty").toModule();
        } else {
            program_ = prepare_.attr("program").toModule();
            prepare_ = prepare_.attr("prepare").toModule();
        }
    }

    // See Program::run. A program for a GPU also returns `forces` and `virial_terms`.
    Tensors run(const Edges& edges) {
        if (unchecked_prepare_) {
            const Tensors returned = run_after(*unchecked_prepare_, edges);
            if (!returned.at("needs_checks").is_nonzero()) return returned;
        }
        return run_after(prepare_, edges);
    }

    // A fused package takes the list itself. These call its companion: see export/targets/fused/gpu/companion.py.
    bool takes_list() const { return prepare_.find_method("of_list").has_value(); }

    std::vector<Tensor> of_list(const std::vector<Tensor>& neighbors) {
        return prepare_.run_method("of_list", neighbors).toTensorVector();
    }

    std::vector<Tensor> run_package(std::vector<Tensor> inputs) {
        for (Tensor& input : inputs)
            input = input.contiguous();
        return package_->run(inputs);
    }

    Tensors rows(const std::vector<Tensor>& outputs, bool atomic) {
        return prepare_.run_method("rows", outputs, atomic).to<Tensors>();
    }

    Tensors complete(const std::vector<Tensor>& outputs, bool atomic, const std::vector<Tensor>& neighbors,
                     const Tensor& positions, const Tensor& parameters, double& shortest) {
        const auto found = prepare_.run_method("complete", outputs, atomic, neighbors, positions, parameters).toTuple();
        shortest = found->elements()[1].toDouble();
        warn(found->elements()[2].toStringRef());
        return found->elements()[0].to<Tensors>();
    }

    const at::Device device;
    std::string warnings;  // a line for each since it was cleared

private:
    void warn(const std::string& lines) {
        if (!lines.empty()) warnings += lines + '\n';
    }

    Tensors run_after(torch::jit::Module& prepare, const Edges& edges) {
        const auto prepared = prepare.forward({edges.begin(), edges.end()}).toTuple();
        const auto arrays = prepared->elements()[0].toGenericDict();
        warn(prepared->elements()[1].toStringRef());

        std::vector<Tensor> inputs;
        for (const auto& entry : arrays)
            inputs.push_back(entry.value().toTensor().contiguous());
        const std::vector<Tensor> outputs =
            package_ ? package_->run(inputs) : program_.forward({inputs}).toTensorVector();

        Tensors returned;
        for (size_t k = 0; k < outputs.size(); ++k)
            returned.insert(names_.at(k), outputs[k]);
        for (const char* name : {"center", "neighbor", "vec"})
            if (returned.contains("gradient")) returned.insert(name, arrays.at(name).toTensor());
        return returned;
    }

    std::vector<std::string> names_;
    std::optional<torch::inductor::AOTIModelPackageLoader> package_;
    torch::jit::Module prepare_, program_;
    // A fused package of the first release takes edges. It first skips the checks of `prepare`, and then says whether
    // they are needed.
    std::optional<torch::jit::Module> unchecked_prepare_;
};

}  // namespace dpaot
