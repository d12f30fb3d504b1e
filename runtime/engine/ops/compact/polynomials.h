// From DPA-4C's sums to the inputs of its net, and back. Atoms lie in the lanes, and the polynomials are data.
#pragma once

#include "../net_kernels.h"

namespace dpaot {
namespace {

template <class Real>
struct PolynomialKernels : Simd<Real> {
    using S = Simd<Real>;
    using S::lanes;
    using S::load;
    using S::store;
    using typename S::V;

    static constexpr int vectors = NetKernels<Real>::block_vectors;
    static constexpr size_t block = NetKernels<Real>::block;
    static constexpr Real lone_square = 0.25;  // of each mass, for an atom without neighbours

    static void features(const Polynomials<Real>& of, const Real* sums, Real* rows, Real* features) {
        const size_t n_sums = size_t(of.n_sums);
        for (size_t atom = 0; atom < block; atom += lanes) {
            for (size_t row = 0; row < n_sums; row += lanes)
                S::transpose(sums + atom * n_sums + row, n_sums, rows + row * block + atom, block);
            Real* masses = rows + (n_sums - width_step) * block + atom;
            for (size_t k = 0; k < 2; ++k) {
                const V square = load(masses + (square_0 + k) * block) + lone_square;
                store(masses + (square_0 + k) * block, square);
                store(masses + (inverse_0 + k) * block, 1 / S::sqrt(square));
            }
            store(masses + unity * block, S::all(1));
        }
        const int n_further = of.n_rows - of.n_sums;
        for (int k = 0; k < n_further + of.n_features; ++k) {
            V total[vectors] = {};
            for (const Term<Real>*term = of.terms + of.starts[k], *end = of.terms + of.starts[k + 1]; term < end;
                 ++term) {
                const Real *left = rows + term->left * block, *right = rows + term->right * block;
                DPAOT_UNROLL for (int v = 0; v < vectors; ++v) {
                    total[v] += term->factor * load(left + v * lanes) * load(right + v * lanes);
                }
            }
            Real* target = k < n_further ? rows + (n_sums + k) * block : features + (k - n_further) * block;
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) store(target + v * lanes, total[v]);
        }
    }

    static void feature_gradients(const Polynomials<Real>& of, const Real* rows, const Real* d_features, Real* d_rows,
                                  Real* d_sums) {
        const size_t n_sums = size_t(of.n_sums);
        const int n_further = of.n_rows - of.n_sums;
        __builtin_memset(d_rows, 0, size_t(of.n_rows) * block * sizeof(Real));
        for (int k = n_further + of.n_features; k-- > 0;) {
            const Real* source = k < n_further ? d_rows + (n_sums + k) * block : d_features + (k - n_further) * block;
            V d[vectors];
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) d[v] = load(source + v * lanes);
            for (int at = of.starts[k], end = of.starts[k + 1]; at < end; ++at) {
                const Term<Real> term = of.terms[at];
                DPAOT_UNROLL for (int v = 0; v < vectors; ++v) {
                    const size_t left = term.left * block + v * lanes, right = term.right * block + v * lanes;
                    const V scaled = term.factor * d[v];
                    store(d_rows + left, load(d_rows + left) + scaled * load(rows + right));
                    store(d_rows + right, load(d_rows + right) + scaled * load(rows + left));
                }
            }
        }
        for (size_t atom = 0; atom < block; atom += lanes) {
            const size_t masses = (n_sums - width_step) * block + atom;
            for (size_t k = 0; k < 2; ++k) {
                const size_t square = masses + (square_0 + k) * block, inverse = masses + (inverse_0 + k) * block;
                const V n = load(rows + inverse);
                store(d_rows + square, load(d_rows + square) - Real(0.5) * n * n * n * load(d_rows + inverse));
            }
            for (size_t row = 0; row < n_sums; row += lanes)
                S::transpose(d_rows + row * block + atom, block, d_sums + atom * n_sums + row, n_sums);
        }
    }
};

}  // namespace
}  // namespace dpaot
