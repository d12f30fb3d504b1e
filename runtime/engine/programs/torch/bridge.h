// What passes between the engine and the bridge to libtorch. The bridge is compiled on first use, against
// the user's torch, and loaded only for programs that need it.
#pragma once

#include <cstdint>

namespace dpaot {

struct Sources {
    const char* package_path;  // null for a torchscript program
    const char* script;        // `prepare`, or the whole torchscript program
    int64_t script_size;
    const char* device;
    int threads;
    int64_t block_edges;  // evaluated at once; 0 for all
    double center_share;
    int64_t (*free_memory)();
};

// Rows [n_centers, width] to [n_atoms, width] if outwards, else back. Null in a single domain.
struct Halo {
    void (*exchange)(void* context, bool outwards, const double* from, double* to, int64_t width);
    void* context;
};

// Atoms, centres first, and edges sorted by centre.
struct EdgeArrays {
    int64_t n_atoms, n_centers, n_edges, n_parameters;
    const int64_t *types, *center, *neighbor;
    const double *vec, *parameters;
};

// A list with a skin. Its entries are rows of the positions, of which several may be images of one atom.
struct ListArrays {
    int64_t n_positions, n_atoms, n_centers, n_entries, n_parameters;
    const int64_t *types, *atom;       // [n_atoms]; [n_positions]
    const int32_t *position, *counts;  // of each centre
    const int32_t* entries;
};

// Valid until the next run. A tensor model has only rows.
struct AtomResults {
    const double *rows, *forces, *virial, *atom_virial;
    const char* warning;       // a line for each
    int64_t centers_that_fit;  // after running out of memory; else -1
};

// Only C types cross this boundary, and no exception does: the two sides may use different C++ ABIs.
// The functions return null, or a message.
struct TorchBridge {
    const char* torch_version;
    const char* (*try_device)(const char* device);
    const char* (*open)(const Sources* sources, void** handle);
    void (*close)(void* handle);
    // The edges of the next run: the caller's, which must stay as they are, or those of a list kept on the device.
    const char* (*set_edges)(void* handle, const EdgeArrays* edges);
    const char* (*set_list)(void* handle, const ListArrays* list);
    const char* (*find_edges)(void* handle, const double* positions, const double* parameters, double cutoff, double* shortest);
    const char* (*run)(void* handle, Halo halo, bool atomic, AtomResults* output);
};

}  // namespace dpaot
