// Runs an AOTInductor package and its scripted `prepare` in libtorch.
#include "torch_bridge.h"

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/library.h>
#include <torch/version.h>

#include <sstream>

namespace dpaot {
namespace {

struct Loaded {
    torch::inductor::AOTIModelPackageLoader package;
    torch::jit::Module prepare;
    int threads;
    std::vector<at::Tensor> inputs, outputs;
    std::string warning;

    Loaded(const char* path, std::istream& script, int threads)
        : package(path), prepare(torch::jit::load(script)), threads(threads) {}
};

thread_local const EdgeArrays* running = nullptr;

// The operators of runtime/halo.py.
template <bool outwards>
at::Tensor halo(const at::Tensor& rows, const at::Tensor& like) {
    if (!running || !running->exchange)
        return at::constant_pad_nd(rows.contiguous(), {0, 0, 0, like.size(0) - rows.size(0)});
    const at::Tensor from = rows.to(at::kDouble).contiguous();
    const at::Tensor to = at::empty({like.size(0), rows.size(1)}, at::kDouble);
    running->exchange(running->context, outwards, from.const_data_ptr<double>(), to.data_ptr<double>(), rows.size(1));
    return to.to(rows.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(dpaot, library) {
    if (!c10::Dispatcher::singleton().findSchema({"dpaot::halo", ""})) {  // LAMMPS may be running inside Python
        library.def("halo(Tensor rows, Tensor like) -> Tensor");
        library.def("halo_reverse(Tensor rows, Tensor like) -> Tensor");
    }
    library.impl("halo", torch::dispatch(c10::DispatchKey::CPU, halo<true>));
    library.impl("halo_reverse", torch::dispatch(c10::DispatchKey::CPU, halo<false>));
}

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

at::Tensor view(const void* data, at::IntArrayRef shape, at::ScalarType dtype) {
    return at::from_blob(const_cast<void*>(data), shape, dtype);
}

const char* open(const char* path, const char* prepare, int64_t size, int threads, void** handle) {
    return guarded([&] {
        std::istringstream script(std::string(prepare, size_t(size)));
        *handle = new Loaded(path, script, threads);
    });
}

const char* run(void* handle, const EdgeArrays* in, EdgeResults* out) {
    running = in;
    const char* message = guarded([&] {
        Loaded& model = *static_cast<Loaded*>(handle);
        if (at::get_num_threads() != model.threads) at::set_num_threads(model.threads);
        const c10::InferenceMode inference;
        const torch::jit::GraphOptimizerEnabledGuard plain(false);  // index work gains nothing from profiling runs
        const auto prepared = model.prepare
                                  .forward({view(in->types, {in->n_atoms}, at::kLong),
                                            view(in->center, {in->n_edges}, at::kLong),
                                            view(in->neighbor, {in->n_edges}, at::kLong),
                                            view(in->vec, {in->n_edges, 3}, at::kDouble),
                                            view(in->parameters, {in->n_centers, in->n_parameters}, at::kDouble)})
                                  .toTuple();
        model.inputs.clear();
        for (const auto& entry : prepared->elements()[0].toGenericDict())
            model.inputs.push_back(entry.value().toTensor().contiguous());
        model.warning = prepared->elements()[1].toStringRef();
        model.outputs = model.package.run(model.inputs);
        for (at::Tensor& output : model.outputs) output = output.contiguous();
        *out = {model.inputs[1].size(0),
                model.inputs[1].const_data_ptr<int64_t>(),
                model.inputs[2].const_data_ptr<int64_t>(),
                model.inputs[3].const_data_ptr<double>(),
                model.outputs.size() > 1 ? model.outputs[1].const_data_ptr<double>() : nullptr,
                model.outputs[0].const_data_ptr<double>(),
                model.warning.c_str()};
    });
    running = nullptr;
    return message;
}

void close(void* handle) { delete static_cast<Loaded*>(handle); }

}  // namespace
}  // namespace dpaot

extern "C" __attribute__((visibility("default"))) const dpaot::TorchBridge* dpaot_torch_bridge() {
    static const dpaot::TorchBridge bridge{TORCH_VERSION, dpaot::open, dpaot::run, dpaot::close};
    return &bridge;
}
