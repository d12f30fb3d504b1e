// What passes between the engine and the bridge to libtorch. The bridge is compiled on first use, against
// the user's torch, and loaded only for programs that need it.
#pragma once

#include <cstdint>

namespace dpaot {

// Atoms, centres first, and edges sorted by centre.
struct EdgeArrays {
    int64_t n_atoms, n_centers, n_edges, n_parameters;
    const int64_t *types, *center, *neighbor;
    const double *vec, *parameters;
    // The halo: rows [n_centers, width] to [n_atoms, width] if outwards, else back. Null in a single domain.
    void (*exchange)(void* context, bool outwards, const double* from, double* to, int64_t width);
    void* context;
};

// For the edges that the model kept. Valid until the next run.
struct EdgeResults {
    int64_t n_edges;
    const int64_t *center, *neighbor;
    const double *vec, *gradient;  // no gradient for a tensor model
    const double* rows;            // the energy or the tensor of each centre
    const char* warning;  // empty if there is none
};

// Only C types cross this boundary, and no exception does: the two sides may use different C++ ABIs.
// The functions return null, or a message.
struct TorchBridge {
    const char* torch_version;
    const char* (*open)(const char* package_path, const char* prepare, int64_t prepare_size, int threads, void** handle);
    const char* (*run)(void* handle, const EdgeArrays* input, EdgeResults* output);
    void (*close)(void* handle);
};

}  // namespace dpaot
