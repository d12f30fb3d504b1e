// What passes between the driver and a program. These are C types, as a program may be in Python or in the bridge to
// libtorch, which may use another C++ ABI.
#pragma once

#include <cstdint>

namespace dpaot {

// Atoms, centres first, and edges sorted by centre.
struct EdgeArrays {
    int64_t n_atoms, n_centers, n_edges, n_parameters;
    const int64_t* types;      // [n_atoms]
    const int64_t* center;     // [n_edges]
    const int64_t* neighbor;   // [n_edges]
    const double* vec;         // [n_edges, 3]
    const double* parameters;  // [n_centers, n_parameters]: the model's inputs, side by side
};

// Carries rows [n_centers, width] to [n_atoms, width] if outwards, and else back. It is null in a single domain.
struct HaloHook {
    void (*exchange)(void* context, bool outwards, const double* from, double* to, int64_t width);
    void* context;
};

// `center` and `neighbor` are int64, and all others float64.
struct NamedArray {
    const char* name;
    const void* values;
    int64_t size;
};

// The arrays stay valid until the program runs again.
struct Returned {
    const NamedArray* arrays;
    int64_t count;
    const char* warnings;  // a line for each
};

}  // namespace dpaot
