// Runs an AOTInductor package and its scripted `prepare`, or a torchscript program, in libtorch.
#include "../bridge.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/repeat_interleave.h>
#include <c10/core/InferenceMode.h>
#include <torch/library.h>
#include <torch/version.h>

#include <cmath>

#include "loaded.h"
#include "heap.h"
#include "threads.h"

namespace dpaot {
namespace {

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

struct Loaded : Evaluator {
    explicit Loaded(const Sources& sources) : Evaluator(sources), threads(sources.threads), free_memory(sources.free_memory) {}

    const int threads;
    int64_t (*const free_memory)();
    EdgeTensors edges;
    Rows results;  // on the host

    ListArrays sizes{};
    Tensor types, atom, center, from, to;  // the last three for each entry of the list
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
        const ThreadCount threads(model.threads);
        Heap::free_memory = model.free_memory;
        const c10::InferenceMode inference;
        const at::NoTF32Guard whole_float32;  // some containers switch TF32 on
        const c10::DeviceGuard guard(model.device);
        body(model);
    });
    running = {};
    Heap::free_memory = nullptr;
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
        const ThreadCount threads(1);
        const Tensor ones = at::ones({64, 64}, at::Device(name));
        ones.mm(ones).sum().item();
    });
}

const char* open(const Sources* sources, void** handle) {
    Heap::instance();
    return guarded([&] {
        const ThreadCount threads(sources->threads);
        *handle = new Loaded(*sources);
    });
}

void close(void* handle) {
    delete static_cast<Loaded*>(handle);
    Heap::instance().trim();
}

const char* set_edges(void* handle, const EdgeArrays* in) {
    return with_model(handle, {}, [&](Loaded& model) {
        model.edges = {view(in->types, {in->n_atoms}), view(in->center, {in->n_edges}), view(in->neighbor, {in->n_edges}),
                       view(in->vec, {in->n_edges, 3}), view(in->parameters, {in->n_centers, in->n_parameters})};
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
        *shortest = r.numel() ? r.min().item<double>() : HUGE_VAL;
        model.edges = {model.types, model.center.index_select(0, kept), model.atom.index_select(0, model.to.index_select(0, kept)),
                       vec.index_select(0, kept), sent(model, parameters, {model.sizes.n_centers, model.sizes.n_parameters})};
    });
}

// A compiled package does not pass on why it failed.
bool may_be_memory(const std::string& message) {
    for (const char* words : {"bad_alloc", "allocate memory", "out of memory", "API call failed"})
        if (message.find(words) != message.npos) return true;
    return false;
}

// By trial, without the other domains. -1 if not even one centre runs, as then memory is not the cause.
int64_t centers_that_fit(void* handle) {
    int64_t fit = 0, fail = static_cast<Loaded*>(handle)->edges.n_centers();
    while (fail - fit > std::max<int64_t>(fit / 4, 1)) {
        const int64_t trial = (fit + fail) / 2;
        Tensor atoms;
        Heap::instance().trim();
        (with_model(handle, {}, [&](Loaded& model) { model.at_once(model.edges.block(0, trial, atoms), false); }) ? fail : fit) = trial;
    }
    Heap::instance().trim();
    return fit ? fit : -1;
}

const char* run(void* handle, Halo halo, bool atomic, AtomResults* out) {
    *out = {nullptr, nullptr, nullptr, nullptr, "", -1};
    const char* failure = with_model(handle, halo, [&](Loaded& model) {
        model.results.clear();
        model.warning.clear();
        const double* found[4] = {};
        for (const Tensor& rows : model.in_blocks(model.edges, atomic)) {
            model.results.push_back(rows.cpu().contiguous());
            found[model.results.size() - 1] = model.results.back().const_data_ptr<double>();
        }
        *out = {found[0], found[1], found[2], found[3], model.warning.c_str(), -1};
    });
    if (!failure || !may_be_memory(failure)) return failure;
    static thread_local std::string message;  // the trials would overwrite it
    message = failure;
    out->centers_that_fit = centers_that_fit(handle);
    return message.c_str();
}

}  // namespace
}  // namespace dpaot

extern "C" __attribute__((visibility("default"))) const dpaot::TorchBridge* dpaot_torch_bridge() {
    using namespace dpaot;
    static const TorchBridge bridge{TORCH_VERSION, try_device, dpaot::open, dpaot::close, set_edges, set_list, find_edges, run};
    return &bridge;
}
