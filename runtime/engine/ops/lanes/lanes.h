// The arithmetic of the native program, as plain data and function pointers. Each lane of a vector serves one centre.
//
// lanes.cpp is compiled once per instruction set, under the rule that ../kernels.h gives.
//
// All operands lie in one workspace, and are named by their offsets there. A *single* row is one vector. A *tile* is
// one vector for each of `tile_slots` edges, or pairs of edges. Among tiles, a single row stands for all slots.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace dpaot::lanes {

constexpr int tile_slots = 4;
constexpr int most_lanes = 16;

// All bits are set in the lanes that count. The others may hold anything, NaN included.
template <class Real>
using Mask = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

// Memory that the next tile will need. Long products ask for it bit by bit, as they leave the memory bus idle.
struct Upcoming {
    static constexpr size_t capacity = 2048, bytes = 128;  // of each entry
    const void* addresses[capacity];
    size_t n_added = 0, n_fetched = 0;
};

template <class Real>
struct Workspace {
    Real* rows;
    int32_t first_tile;      // single rows lie before it
    int span;                // a loop with few rows takes several tiles at once, which lie side by side in each row
    const Mask<Real>* mask;  // of those tiles
    bool is_full;            // every lane of the mask is set
    Upcoming* upcoming;
};

enum class Form : int32_t {
    singles,
    tiles,
    over_slots,  // the terms are tiles, and their sum over the slots that count is added to single rows
};

template <class Real>
struct Term {
    int32_t a, b;
    Real factor;
};

// out[n] = the sum of `factor a` over counts[2 n] terms, and of `factor a b` over the next counts[2 n + 1].
template <class Real>
struct Sum {
    Form form;
    int count;
    const int32_t *out, *counts;
    const Term<Real>* terms;
    bool is_uniform;  // all rows have the same counts
};

// out[i, j] = factor times the sum of a[i, k] b[j, k], for a span of 1.
// Each of a and b is all tiles or all single rows.
template <class Real>
struct Product {
    Form form;
    int height, width, depth;
    const int32_t *out, *a, *b;
    Real factor;
};

// out[g] = in[g] weights + bias + the addends. The outputs are padded to whole panels.
template <class Real>
struct Linear {
    Form form;
    int groups, depth, width, panels;
    const int32_t *out, *in;
    const Real* weights;  // [panels, 1 + depth, panel width], with the bias first
    int n_addends;
    const int32_t* addends;  // [groups, panels, n_addends, panel width]; those of a panel are of one kind
};

// In the order of the names in programs/native/reading.cpp.
enum class Curve : int32_t {
    detach,
    exp,
    log,
    sqrt,
    rsqrt,
    reciprocal,
    sin,
    tanh,
    sigmoid,
    silu,
    silut,
    gelu,
    softplus,
    relu,
    clamp,
    floor,
    step,
    count
};

template <class Real>
struct Function {
    Form form;
    Curve curve;
    Real first, second;  // a threshold, or two bounds
    int count;
    const int32_t *out, *slopes, *in;  // slopes may be null
};

// out = the largest of itself and the slots of `in` that count.
struct Maximum {
    int count;
    const int32_t *out, *in;
};

// Rows of the workspace, and their offsets in a store.
struct Copy {
    Form form;
    int count;
    const int32_t *rows, *offsets;
    size_t stride;  // from one tile to the next, in the store
};

// The row for each column of a table. The count is a multiple of the lanes.
struct Columns {
    Form form;
    int count;
    const int32_t* rows;
};

// Its entry (i, j) is the vector at start + down[i] + across[j].
template <class Real>
struct Matrix {
    Real* start;
    const int64_t *down, *across;
};

// out[i, j] = the sum of a[i, k] b[j, k], over the lanes of mask[k] if there is a mask.
template <class Real>
struct StoredProduct {
    int height, width, depth;
    Matrix<Real> out, a, b;
    const Mask<Real>* mask;
    Real* scratch;  // (width + spare_rows) depth vectors
};
constexpr int spare_rows = 12;

template <class Real>
struct Kernels {
    const char* name;
    int lanes;
    int single_panel, tile_panel;  // how many outputs of a Linear are computed together

    void (*sum)(const Sum<Real>&, const Workspace<Real>&);
    void (*product)(const Product<Real>&, const Workspace<Real>&);
    // With `chosen`, only those lanes are written.
    void (*linear)(const Linear<Real>&, const Workspace<Real>&, const Mask<Real>* chosen);
    void (*function)(const Function<Real>&, const Workspace<Real>&);
    void (*maximum)(const Maximum&, const Workspace<Real>&);
    void (*stored_product)(const StoredProduct<Real>&);

    // With a mask, the other lanes become 0.
    void (*load)(const Copy&, const Workspace<Real>&, const Real* store, const Mask<Real>* mask);
    void (*store)(const Copy&, const Workspace<Real>&, Real* store);
    void (*accumulate)(const Copy&, const Workspace<Real>&, Real* store, bool is_first);

    // `lines` has the line of a table for each lane, and for each slot of a tile.
    void (*read_lines)(const Columns&, Real* rows, const Real* const* lines);
    void (*write_lines)(const Columns&, const Real* rows, Real* const* lines, bool adds);
};

struct KernelSet {
    Kernels<float> float32;
    Kernels<double> float64;
};

extern const KernelSet kernels_portable, kernels_avx2, kernels_avx512;

// For the same instruction set as dpaot::choose_kernels.
const KernelSet& choose_kernels();

}  // namespace dpaot::lanes
