// From the far edges of one atom to its moments, and back, with edges in the lanes of a vector.
// The edges are summed for each term of the series, so the channels are visited once for all of them.
#pragma once

#include "edge_kernels.h"

namespace dpaot {
namespace {

template <class Real>
struct SeriesKernels : Simd<Real> {
    using S = Simd<Real>;
    using Edge = EdgeKernels<Real>;
    using Row = typename Edge::Row;
    using S::all;
    using S::lanes;
    using S::load;
    using S::store;
    using typename S::V;

    static constexpr int chunk_vectors = 3;         // whose four sums fit in registers
    static constexpr int run_vectors = 64 / lanes;  // edges whose geometry is held at once

    // Spare lanes may hold any edge, so y is kept where the series cannot overflow.
    static DPAOT_INLINE V variable(const Series<Real>& series, const Row& g) {
        return S::min(S::max(series.per_s * g.s + series.per_r * g.r + series.offset, all(-2)), all(2));
    }

    static DPAOT_INLINE V lane_numbers() {
        V numbers{};
        DPAOT_UNROLL for (int l = 0; l < lanes; ++l) numbers[l] = Real(l);
        return numbers;
    }

    // out[4, vectors] += in[4, depth] matrix[depth, vectors], where in[a, k] lies at a * a_stride + k * k_stride.
    template <int vectors>
    static DPAOT_INLINE void add_chunk(const Real* in, size_t a_stride, size_t k_stride, int depth, const Real* matrix,
                                       size_t width, Real* out) {
        V sum[4][vectors];
        DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) sum[a][v] = load(out + a * width + v * lanes);
        }
        for (int k = 0; k < depth; ++k, in += k_stride, matrix += width) {
            V row[vectors];
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) row[v] = load(matrix + v * lanes);
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
                DPAOT_UNROLL for (int v = 0; v < vectors; ++v) sum[a][v] += in[a * a_stride] * row[v];
            }
        }
        DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) store(out + a * width + v * lanes, sum[a][v]);
        }
    }

    // The same for the first `columns` of rows that are `width` long, in whole vectors.
    template <int most>
    static DPAOT_INLINE void add_product(const Real* in, size_t a_stride, size_t k_stride, int depth,
                                         const Real* matrix, int columns, size_t width, Real* out) {
        for (int first = 0; first < columns; first += most * lanes)
            with_count<most>((columns - first + lanes - 1) / lanes, [&](auto vectors) {
                add_chunk<vectors>(in, a_stride, k_stride, depth, matrix + first, width, out + first);
            });
    }

    struct Terms {
        V X[4], y;
    };

    // sums[k, a] += X[a] T_k(y), lane by lane.
    template <int vectors>
    static DPAOT_INLINE void add_terms(const Terms* edges, int terms, V* sums) {
        V X[vectors][4], twice_y[vectors], before[vectors], T[vectors];
        DPAOT_UNROLL for (int v = 0; v < vectors; ++v) {
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) X[v][a] = edges[v].X[a];
            before[v] = edges[v].y;  // T_-1 = T_1
            twice_y[v] = 2 * edges[v].y;
            T[v] = all(1);
        }
        _Pragma("GCC unroll 2") for (int k = 0; k < terms; ++k, sums += 4) {
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
                V sum = sums[a];
                DPAOT_UNROLL for (int v = 0; v < vectors; ++v) sum += X[v][a] * T[v];
                sums[a] = sum;
            }
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) {
                const V next = twice_y[v] * T[v] - before[v];
                before[v] = T[v];
                T[v] = next;
            }
        }
    }

    static void moments(const Radial<Real>& radial, const Series<Real>& series, const Edges<Real>& edges, Real* out) {
        constexpr int together = vector_registers / 8;
        const int n_sums = (4 * series.terms + lanes - 1) / lanes * lanes;
        V sums[4 * most_series_terms];
        for (int k = 0; k < n_sums; ++k)
            sums[k] = V{};
        for (int first = 0; first < edges.count;) {
            Terms held[run_vectors];
            int count = 0;
            for (; count < run_vectors && first < edges.count; ++count, first += lanes) {
                const Row g = Edge::row_of(radial, edges, first);
                const auto used = lane_numbers() < Real(edges.count - first);
                const V x0 = used ? g.x0 : V{}, q = used ? g.q : V{};
                held[count] = {{x0, q * load(edges.x + first), q * load(edges.y + first), q * load(edges.z + first)},
                               variable(series, g)};
            }
            for (int v = 0; v < count; v += together)
                with_count<together>(count - v,
                                     [&](auto vectors) { add_terms<vectors>(held + v, series.terms, sums); });
        }
        alignas(64) Real totals[4 * most_series_terms];
        for (int k = 0; k < n_sums; k += lanes)
            store(totals + k, S::row_sums(sums + k));
        add_product<chunk_vectors>(totals, 1, 4, series.terms, series.forward, series.width, size_t(series.width), out);
    }

    // For each row of `weights` [4, most_series_terms], the series at y and half its slope.
    static DPAOT_INLINE void evaluate(const Real* weights, int terms, V y, V value[4], V half_slope[4]) {
        const V twice_y = 2 * y;
        V before = all(1), T = y, half_before{}, half = all(Real(0.5));
        DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
            value[a] = all(weights[a * most_series_terms]);
            half_slope[a] = V{};
        }
        _Pragma("GCC unroll 2") for (int k = 1; k < terms; ++k) {
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
                const Real weight = weights[a * most_series_terms + k];
                value[a] += weight * T;
                half_slope[a] += weight * half;
            }
            const V next = twice_y * T - before, half_next = twice_y * half + (T - half_before);
            before = T, T = next;
            half_before = half, half = half_next;
        }
    }

    static void gradients(const Radial<Real>& radial, const Series<Real>& series, const Edges<Real>& edges,
                          const Real* d_moments) {
        alignas(64) Real weights[4 * most_series_terms];
        DPAOT_UNROLL for (int k = 0; k < 4 * most_series_terms; k += lanes) store(weights + k, V{});
        constexpr int most = chunk_vectors * lanes <= most_series_terms ? chunk_vectors : most_series_terms / lanes;
        add_product<most>(d_moments, size_t(series.width), 1, series.width, series.backward, series.terms,
                          most_series_terms, weights);
        for (int first = 0; first < edges.count; first += run_vectors * lanes) {
            const int count = Edge::at_most(edges.count - first, run_vectors * lanes);
            Row held[run_vectors];  // in a loop of their own, the roots and quotients overlap
            for (int at = 0; at < count; at += lanes)
                held[at / lanes] = Edge::row_of(radial, edges, first + at);
            for (int at = 0; at < count; at += lanes) {
                const Row& g = held[at / lanes];
                const int e = first + at;
                V dots[4], half_slope[4];
                evaluate(weights, series.terms, variable(series, g), dots, half_slope);
                const V along = load(edges.x + e) * half_slope[1] + load(edges.y + e) * half_slope[2] +
                                load(edges.z + e) * half_slope[3];
                const V d_y = series.per_s * g.d_s + series.per_r;
                dots[0] = g.d_x0 * dots[0] + 2 * d_y * (g.x0 * half_slope[0] + g.q * along);
                Edge::store_gradients(g, dots, edges, e);
            }
        }
    }
};

}  // namespace
}  // namespace dpaot
