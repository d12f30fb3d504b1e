// The arithmetic of the fused program, as plain data and function pointers.
//
// kernels.cpp is compiled once per instruction set. It must not instantiate library code that has
// external linkage: the linker could then hand an AVX-512 copy to the rest of the engine.
//
// A *panel* holds one value for each atom of a block in every row: [rows, Kernels::block].
#pragma once

#include <cstddef>
#include <cstdint>

#include "candidates.h"
#include "compact/compact.h"

namespace dpaot {

constexpr int table_terms = 6;   // quintic pieces
constexpr int width_step = 16;   // channel counts are multiples of the widest vector
constexpr int tile_outputs = 6;  // outputs of a layer that are computed together
constexpr int most_series_terms = 32;
constexpr double least_square = 1e-30;  // added to that of a distance, as a zero spin gives an edge of no length
constexpr int sketch_rows = 12;         // random projections of what a layer's factors leave out

// In the order of ACTIVATION_CODES in export/targets/fused/layout.py.
enum class Activation : int32_t { linear, tanh, gelu, relu, relu6, softplus, sigmoid, silu, silut, count };

// The environment row of one centre type, and where a distance falls in its tables.
template <class Real>
struct Radial {
    Real cutoff, inverse_ramp, protection;  // ramp = cutoff - rcut_smth
    Real mean, inverse_std, inverse_vector_std;
    // Pieces are uniform in 1/r, from the cutoff to a break and again from there to the tables' reach.
    Real inverse_cutoff, inverse_break, outer_density, inner_density;
    int32_t outer_pieces, pieces;
};

// The edges of one atom. All arrays may be read, and gradients written, a whole vector past `count`.
template <class Real>
struct Edges {
    int count;
    const Real *x, *y, *z;
    const int32_t* table;  // which table serves each edge
    Real *gx, *gy, *gz;    // dU/dvec
};

template <class Real>
struct Tables {
    const Real* coefficients;  // [tables, pieces, table_terms, width]
    int width;
    bool per_edge;  // each table is a single piece: the value and slope at its edge's own distance
};

// The far edges to one type of neighbour need no table: G is one Chebyshev series in y, which runs from -1 to 1.
template <class Real>
struct Series {
    Real per_s, per_r, offset;  // y = per_s s + per_r r + offset, where s = w / (r + protection)
    int terms, width;
    const Real* forward;   // [terms, width]
    const Real* backward;  // [width, most_series_terms]
};

template <class Real>
struct Matrix {
    int inputs, outputs;
    const Real* forward;   // [outputs / tile, inputs, tile]
    const Real* backward;  // [inputs / tile, outputs, tile]
};

template <class Real>
struct Layer : Matrix<Real> {
    const Real *bias, *step;
    Activation activation;
    Real threshold;  // of silut
    bool skip;
};

// A matrix of low rank: some of the layer's outputs come from its inputs, and the others are mixed from those.
template <class Real>
struct Factors {
    Matrix<Real> left;     // from the inputs to the `rank` leading outputs
    Matrix<Real> mix;      // from those to the others
    const Real* sketch;    // [sketch_rows / tile, inputs, tile]
    const Real* center;    // [sketch_rows] the sketch of the mean input
    const int32_t* order;  // [outputs] where each lies in the layer
    const Real* bias;      // [outputs] in that order
};

template <class Real>
struct Kernels {
    const char* name;
    int lanes, block;

    // moments[4, width] += sum over edges of X (x) G.
    void (*moments)(const Radial<Real>&, const Tables<Real>&, const Edges<Real>&, Real* moments);
    void (*edge_gradients)(const Radial<Real>&, const Tables<Real>&, const Edges<Real>&, const Real* d_moments);
    void (*series_moments)(const Radial<Real>&, const Series<Real>&, const Edges<Real>&, Real* moments);
    void (*series_gradients)(const Radial<Real>&, const Series<Real>&, const Edges<Real>&, const Real* d_moments);

    // For `lanes` atoms: moments[lanes, 4, width] become channels[4, width, lanes], and each pair (i, j)
    // gives the panel row sum_a channels[a, i] channels[a, j].
    void (*features)(const Real* moments, int width, const int32_t* pairs, int n_pairs, Real* channels, Real* panel);
    void (*feature_gradients)(const Real* channels, int width, const int32_t* pairs, int n_pairs, const Real* d_panel,
                              Real* scratch, Real* d_moments);

    // On the first `vectors * lanes` columns of panels. `slope` passes from one to the other.
    void (*layer)(const Layer<Real>&, int vectors, const Real* in, Real* out, Real* slope);
    void (*layer_gradient)(const Layer<Real>&, int vectors, const Real* d_out, Real* slope, Real* d_in);

    // The same through factors. The squares of the sketch are added to `misfit`.
    void (*factored_layer)(const Layer<Real>&, const Factors<Real>&, int vectors, const Real* in, Real* out,
                           Real* slope, Real* scratch, Real* misfit);
    void (*factored_gradient)(const Layer<Real>&, const Factors<Real>&, int vectors, const Real* d_out, Real* slope,
                              Real* scratch, Real* d_in);

    // In place, on whole vectors.
    void (*activate)(Activation, Real threshold, int count, Real* values, Real* slopes);

    CompactKernels<Real> compact;
};

struct KernelSet {
    PickWithin pick_within;  // null where a plain loop is as fast
    Kernels<float> float32;
    Kernels<double> float64;
};

extern const KernelSet kernels_portable, kernels_avx2, kernels_avx512;

// The widest instruction set that this processor has, or the one that DPAOT_ISA names.
const KernelSet& choose_kernels();

}  // namespace dpaot
