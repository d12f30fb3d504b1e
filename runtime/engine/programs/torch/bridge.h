// What passes between the engine and the bridge to libtorch. The bridge is compiled on first use, against
// the user's torch, and loaded only for programs that need it.
#pragma once

#include "../../driver/arrays.h"

namespace dpaot {

struct Sources {
    const char* package_path;  // null for a torchscript program
    const char* script;        // `prepare`, the companion of a fused package, or the whole torchscript program
    int64_t script_size;
    const char* returned;  // the names of what the program returns, a line for each
    const char* device;
    const char* device_steps;  // the functions of backends/device_steps.py, or null for a program on the host
    int threads;
    int64_t (*free_memory)();
};

// A list with a skin; backends/device_steps.py describes its arrays.
struct ListArrays {
    int64_t n_positions, n_atoms, n_centers, n_parameters;
    const int64_t* types;   // [n_atoms]
    const int64_t* atom;    // [n_positions]
    const int64_t* center;  // [n_centers]
    const int64_t* first;   // [n_centers + 1], or null to have the device search
    const int32_t* entries;
    int64_t first_partner_type;  // or 0

    // For that search.
    const double* positions;
    double reach;
};

struct DeviceRun {
    int64_t n_centers;    // the first so many are evaluated
    int64_t block_edges;  // at once; 0 for all
    bool atomic;          // whether `atom_virial` is wanted
    double center_share;
    HaloHook halo;
};

// Only C types cross this boundary, and no exception does: the two sides may use different C++ ABIs.
// The functions return null, or a message.
struct TorchBridge {
    const char* torch_version;
    const char* (*try_device)(const char* device);
    const char* (*open)(const Sources* sources, void** handle);
    void (*close)(void* handle);
    void (*release_memory)();

    // On the host: Program::run.
    const char* (*run)(void* handle, const EdgeArrays* edges, HaloHook halo, Returned* returned);

    // On a device, which keeps the list and returns rows for the atoms. Its search gives up on crowded atoms.
    // One of the last two functions lowers `shortest` to the least distance, at least if that is suspect.
    const char* (*set_list)(void* handle, const ListArrays* list, bool* is_set);
    const char* (*set_positions)(void* handle, const double* positions, const double* parameters, double cutoff,
                                 double* shortest);
    const char* (*run_on_device)(void* handle, const DeviceRun* run, Returned* returned, double* shortest);
};

}  // namespace dpaot
