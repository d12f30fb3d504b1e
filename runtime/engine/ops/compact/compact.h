// The arithmetic of DPA-4C's fused program, as plain data and function pointers.
//
// An atom's *sums* are [scalars, round_up(channels, width_step)], then [harmonics, width_step] for the degrees from 1
// on, and then one more run of width_step for the `Mass` entries. Harmonic l^2 + k is P_l(z) for k = 0, and for
// k = 2 m - 1 and 2 m the m-th derivative of P_l times the real and the imaginary part of (x + i y)^m.
#pragma once

#include <cstdint>

namespace dpaot {

template <class Real>
struct Edges;

constexpr int lowest_degree = 2, highest_degree = 4;
constexpr int most_modes = 16;

// The squares of n0 and n1, the inverses of n0 and n1, and the number 1.
enum Mass { square_0, square_1, inverse_0, inverse_1, unity };

// The channels of an edge are gamma g(r) + beta + U q(r). A chunk is one vector of them.
template <class Real>
struct Curves {
    Real inverse_cutoff;
    Real density, bend;  // a distance lies at density r / (r + bend), counted in pieces
    int pieces, modes, degree;
    int widths[highest_degree + 1];  // the channels of each degree
    int chunks, mode_chunks;         // of g and of q
    int scalars;                     // where the harmonics begin among the sums
    const Real* table;               // [pieces, chunks + mode_chunks, table_terms, lanes]
    const Real* film;                // [pairs of types, chunks, 2 + modes, lanes]: gamma, beta and U
};

template <class Real>
struct Term {
    int32_t left, right;  // rows
    Real factor;
};

// The first rows of a panel are the sums. Each further row is a sum of terms of earlier ones, and so is each feature.
template <class Real>
struct Polynomials {
    int n_sums, n_rows, n_features;
    const int32_t* starts;  // [n_rows - n_sums + n_features + 1] in `terms`
    const Term<Real>* terms;
};

template <class Real>
struct EdgePasses {
    // Adds to the sums of one atom. `Edges::table` is the pair of types.
    void (*sums)(const Curves<Real>&, const Edges<Real>&, Real* sums);
    void (*gradients)(const Curves<Real>&, const Edges<Real>&, const Real* d_sums);
};

template <class Real>
struct CompactKernels {
    EdgePasses<Real> (*passes_for)(const Curves<Real>&);

    // For a whole block: sums [block, n_sums], and panels.
    void (*features)(const Polynomials<Real>&, const Real* sums, Real* rows, Real* features);
    void (*feature_gradients)(const Polynomials<Real>&, const Real* rows, const Real* d_features, Real* d_rows,
                              Real* d_sums);
};

}  // namespace dpaot
