// Runs an AOTInductor package and its scripted `prepare`, or a torchscript program, in libtorch.
#include "torch_bridge.h"

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/repeat_interleave.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/library.h>
#include <torch/version.h>

#include <sstream>

namespace dpaot {
namespace {

using at::Tensor;

thread_local Halo running{};

// The operators of runtime/halo.py.
template <bool outwards>
Tensor halo(const Tensor& rows, const Tensor& like) {
    if (!running.exchange) return at::constant_pad_nd(rows.contiguous(), {0, 0, 0, like.size(0) - rows.size(0)});
    const Tensor from = rows.to(at::kCPU, at::kDouble).contiguous();
    const Tensor to = at::empty({like.size(0), rows.size(1)}, at::kDouble);
    running.exchange(running.context, outwards, from.const_data_ptr<double>(), to.data_ptr<double>(), rows.size(1));
    return to.to(rows.device(), rows.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(dpaot, library) {
    if (!c10::Dispatcher::singleton().findSchema({"dpaot::halo", ""})) {  // LAMMPS may be running inside Python
        library.def("halo(Tensor rows, Tensor like) -> Tensor");
        library.def("halo_reverse(Tensor rows, Tensor like) -> Tensor");
    }
    for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
        library.impl("halo", torch::dispatch(key, halo<true>));
        library.impl("halo_reverse", torch::dispatch(key, halo<false>));
    }
}

struct Loaded {
    explicit Loaded(const Sources& sources) : device(sources.device), threads(sources.threads) {
        if (device.is_cpu()) device = at::kCPU;
        const c10::DeviceGuard guard(device);
        std::istringstream script(std::string(sources.script, size_t(sources.script_size)));
        prepare = torch::jit::load(script, device);
        if (sources.package_path) {
            package.emplace(sources.package_path, "model", false, 1, device.index());
        } else {
            program = prepare.attr("program").toModule();
            prepare = prepare.attr("prepare").toModule();
        }
    }

    // From the arguments of `prepare` to `inputs` and `outputs`.
    void evaluate(std::vector<c10::IValue> edges) {
        const torch::jit::GraphOptimizerEnabledGuard plain(false);  // sizes change at each call, which defeats that
        inputs.clear();
        outputs.clear();
        const auto prepared = prepare.forward(std::move(edges)).toTuple();
        for (const auto& entry : prepared->elements()[0].toGenericDict()) inputs.push_back(entry.value().toTensor().contiguous());
        warning = prepared->elements()[1].toStringRef();
        outputs = package ? package->run(inputs) : program.forward({inputs}).toTensorVector();
    }

    // Valid until the next evaluation.
    const double* on_host(const Tensor& values) { return outputs.emplace_back(values.cpu().contiguous()).const_data_ptr<double>(); }

    at::Device device;
    int threads;
    std::optional<torch::inductor::AOTIModelPackageLoader> package;
    torch::jit::Module prepare, program;
    std::vector<Tensor> inputs, outputs;
    std::string warning;

    ListArrays sizes{};
    Tensor types, atom, center, from, to;  // the last three for each entry of the list
    std::vector<c10::IValue> edges;
};

template <class Body>
const char* guarded(Body body) {
    static thread_local std::string message;
    try {
        body();
        return nullptr;
    } catch (const c10::Error& error) {
        message = error.what_without_backtrace();
    } catch (const std::exception& error) {
        message = error.what();
    }
    return message.c_str();
}

template <class Body>
const char* with_model(void* handle, Halo halo, Body body) {
    running = halo;
    const char* message = guarded([&] {
        Loaded& model = *static_cast<Loaded*>(handle);
        if (at::get_num_threads() != model.threads) at::set_num_threads(model.threads);
        const c10::InferenceMode inference;
        const c10::DeviceGuard guard(model.device);
        body(model);
    });
    running = {};
    return message;
}

template <class T>
Tensor view(const T* data, at::IntArrayRef shape) {
    return at::from_blob(const_cast<T*>(data), shape, c10::CppTypeToScalarType<T>::value);
}

template <class T>
Tensor sent(const Loaded& model, const T* data, at::IntArrayRef shape) {
    return view(data, shape).to(model.device, c10::CppTypeToScalarType<T>::value, false, true);
}

const char* try_device(const char* name) {
    return guarded([&] {
        const Tensor ones = at::ones({64, 64}, at::Device(name));
        ones.mm(ones).sum().item();
    });
}

const char* open(const Sources* sources, void** handle) {
    return guarded([&] { *handle = new Loaded(*sources); });
}

void close(void* handle) { delete static_cast<Loaded*>(handle); }

const char* run(void* handle, const EdgeArrays* in, Halo halo, EdgeResults* out) {
    return with_model(handle, halo, [&](Loaded& model) {
        model.evaluate({view(in->types, {in->n_atoms}), view(in->center, {in->n_edges}), view(in->neighbor, {in->n_edges}),
                        view(in->vec, {in->n_edges, 3}), view(in->parameters, {in->n_centers, in->n_parameters})});
        *out = {model.inputs[1].size(0),
                model.inputs[1].const_data_ptr<int64_t>(),
                model.inputs[2].const_data_ptr<int64_t>(),
                model.inputs[3].const_data_ptr<double>(),
                model.outputs.size() > 1 ? model.on_host(model.outputs[1]) : nullptr,
                model.on_host(model.outputs[0]),
                model.warning.c_str()};
    });
}

const char* set_list(void* handle, const ListArrays* list) {
    return with_model(handle, {}, [&](Loaded& model) {
        model.sizes = *list;
        model.types = sent(model, list->types, {list->n_atoms});
        model.atom = sent(model, list->atom, {list->n_positions});
        model.center = at::repeat_interleave(sent(model, list->counts, {list->n_centers}).to(at::kLong));
        model.from = sent(model, list->position, {list->n_centers}).index_select(0, model.center);
        model.to = sent(model, list->entries, {list->n_entries});
    });
}

const char* find_edges(void* handle, const double* positions, const double* parameters, double cutoff, double* shortest) {
    return with_model(handle, {}, [&](Loaded& model) {
        const Tensor x = sent(model, positions, {model.sizes.n_positions, 3});
        const Tensor vec = x.index_select(0, model.to).sub_(x.index_select(0, model.from));
        const Tensor r = at::linalg_vector_norm(vec, 2, 1), kept = r.le(cutoff).nonzero().select(1, 0);
        *shortest = r.numel() ? r.min().item<double>() : cutoff;
        model.edges = {model.types, model.center.index_select(0, kept), model.atom.index_select(0, model.to.index_select(0, kept)),
                       vec.index_select(0, kept), sent(model, parameters, {model.sizes.n_centers, model.sizes.n_parameters})};
    });
}

const char* run_resident(void* handle, Halo halo, bool atomic, double center_share, AtomResults* out) {
    return with_model(handle, halo, [&](Loaded& model) {
        model.evaluate(std::move(model.edges));
        const std::vector<Tensor> outputs = model.outputs;
        *out = {model.on_host(outputs[0]), nullptr, nullptr, nullptr, model.warning.c_str()};
        if (outputs.size() == 1) return;
        const Tensor &center = model.inputs[1], &neighbor = model.inputs[2], &vec = model.inputs[3], &g = outputs[1];
        const auto sums = [&](const Tensor& rows, double to_center, double to_neighbor) {
            const Tensor total = rows.new_zeros({model.sizes.n_atoms, rows.size(1)});
            return Tensor(total.index_add_(0, center, rows, to_center).index_add_(0, neighbor, rows, to_neighbor));
        };
        const bool assembled = outputs.size() > 2;  // by a program for a GPU
        out->forces = model.on_host(assembled ? outputs[2] : sums(g, 1, -1));
        out->virial = model.on_host(assembled ? outputs[3].sum(0) : g.t().mm(vec).neg());
        if (!atomic) return;
        out->atom_virial = model.on_host(sums(g.unsqueeze(2).mul(vec.unsqueeze(1)).flatten(1), -center_share, center_share - 1));
    });
}

}  // namespace
}  // namespace dpaot

extern "C" __attribute__((visibility("default"))) const dpaot::TorchBridge* dpaot_torch_bridge() {
    using namespace dpaot;
    static const TorchBridge bridge{TORCH_VERSION, try_device, dpaot::open, dpaot::close, run, set_list, find_edges, run_resident};
    return &bridge;
}
