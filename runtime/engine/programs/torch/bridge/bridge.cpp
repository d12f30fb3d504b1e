// Runs an AOTInductor package and its scripted `prepare`, or a torchscript program, in libtorch.
#include "../bridge.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <c10/core/InferenceMode.h>
#include <torch/library.h>
#include <torch/version.h>

#include "device_list.h"
#include "heap.h"
#include "threads.h"

namespace dpaot {
namespace {

thread_local HaloHook running{};

// The operators of backends/halo.py.
template <bool outwards>
Tensor halo(const Tensor& rows, const Tensor& like) {
    if (!running.exchange) return at::constant_pad_nd(rows.contiguous(), {0, 0, 0, like.size(0) - rows.size(0)});
    const int64_t n_centers = (outwards ? rows : like).size(0), n_ghosts = std::abs(rows.size(0) - like.size(0));
    const Tensor border = sent(running.border, {running.n_border}, rows.device());
    const Tensor from = (outwards ? rows.index_select(0, border) : rows.slice(0, n_centers)).contiguous().cpu();
    const Tensor to = at::empty({outwards ? n_ghosts : running.n_border, rows.size(1)}, from.options());
    const bool is_float32 = rows.scalar_type() == at::kFloat;
    TORCH_CHECK(is_float32 || rows.scalar_type() == at::kDouble);
    running.exchange(running.context, outwards, from.const_data_ptr(), to.data_ptr(), rows.size(1), is_float32);
    if (outwards) return at::cat({rows, to.to(rows.device())}).contiguous();
    return rows.slice(0, 0, n_centers).index_add(0, border, to.to(rows.device())).contiguous();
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

struct Opened {
    explicit Opened(const Sources& sources)
        : program(sources), threads(sources.threads), free_memory(sources.free_memory) {
        if (sources.device_steps) list.emplace(program, sources.device_steps);
    }

    // Calls `compute`, and keeps its tensors, which are on the host, until the next call.
    template <class Compute>
    Returned fetch(Compute compute) {
        kept.clear();
        arrays.clear();
        program.warnings.clear();
        for (const auto& entry : compute())
            kept[entry.key()] = entry.value().contiguous();
        for (const auto& [name, values] : kept)
            arrays.push_back({name.c_str(), values.const_data_ptr(), values.numel()});
        return {arrays.data(), int64_t(arrays.size()), program.warnings.c_str()};
    }

    LoadedProgram program;
    std::optional<DeviceList> list;
    const int threads;
    int64_t (*const free_memory)();
    std::map<std::string, Tensor> kept;
    std::vector<NamedArray> arrays;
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
const char* with_model(void* handle, HaloHook halo, Body body) {
    running = halo;
    const char* message = guarded([&] {
        Opened& model = *static_cast<Opened*>(handle);
        const ThreadCount threads(model.threads);
        Heap::free_memory = model.free_memory;
        const c10::InferenceMode inference;
        const at::NoTF32Guard whole_float32;  // some containers switch TF32 on
        const c10::DeviceGuard guard(model.program.device);
        const torch::jit::GraphOptimizerEnabledGuard plain(false);  // sizes change at each call, which defeats that
        body(model);
    });
    running = {};
    Heap::free_memory = nullptr;
    return message;
}

const char* try_device(const char* name) {
    return guarded([&] {
        const ThreadCount threads(1);
        const Tensor ones = at::ones({64, 64}, at::Device(name));
        ones.mm(ones).sum().item();
    });
}

const char* open(const Sources* sources, void** handle) {
    Heap::instance();
    return guarded([&] {
        const ThreadCount threads(sources->threads);
        *handle = new Opened(*sources);
    });
}

void close(void* handle) {
    delete static_cast<Opened*>(handle);
    Heap::instance().trim();
}

void release_memory() { Heap::instance().trim(); }

const char* run(void* handle, const EdgeArrays* in, HaloHook halo, Returned* returned) {
    return with_model(handle, halo, [&](Opened& model) {
        const Edges edges{view(in->types, {in->n_atoms}), view(in->center, {in->n_edges}),
                          view(in->neighbor, {in->n_edges}), view(in->vec, {in->n_edges, 3}),
                          view(in->parameters, {in->n_centers, in->n_parameters})};
        *returned = model.fetch([&] { return model.program.run(edges); });
    });
}

const char* set_list(void* handle, const ListArrays* list, bool* is_set) {
    return with_model(handle, {}, [&](Opened& model) { *is_set = model.list->set(*list); });
}

const char* set_positions(void* handle, const double* positions, const double* parameters, double cutoff,
                          double* shortest) {
    return with_model(handle, {},
                      [&](Opened& model) { *shortest = model.list->set_positions(positions, parameters, cutoff); });
}

const char* run_on_device(void* handle, const DeviceRun* order, Returned* returned, double* shortest) {
    return with_model(handle, order->halo, [&](Opened& model) {
        *returned = model.fetch([&] { return model.list->run(*order, *shortest); });
    });
}

}  // namespace
}  // namespace dpaot

extern "C" __attribute__((visibility("default"))) const dpaot::TorchBridge* dpaot_torch_bridge() {
    using namespace dpaot;
    static const TorchBridge bridge{TORCH_VERSION, try_device, dpaot::open,   dpaot::close, release_memory,
                                    run,           set_list,   set_positions, run_on_device};
    return &bridge;
}
