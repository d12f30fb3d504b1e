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

// Outwards, it carries the rows of the border to the ghosts, [n_atoms - n_centers, width]. Else it brings those back,
// as sums that are to be added to the border. `exchange` is null in a single domain.
struct HaloHook {
    void (*exchange)(void* context, bool outwards, const void* from, void* to, int64_t width, bool is_float32);
    void* context;
    const int64_t* border;  // the centres of which there are ghosts
    int64_t n_border;
};

// As `forward`, or else `reverse`, of a dpaot_exchange, and with its context.
using ExchangeFloats = void (*)(void* context, bool forward, float* rows, int32_t width);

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
