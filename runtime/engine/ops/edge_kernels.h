// From the edges of one atom to its moments, and back. Geometry has edges in the lanes of a vector;
// the tables have channels there.
#pragma once

#include "simd.h"

namespace dpaot {
namespace {

template <class Real>
struct EdgeKernels : Simd<Real> {
    using S = Simd<Real>;
    using S::all;
    using S::lanes;
    using S::load;
    using S::store;
    using typename S::Index;
    using typename S::V;

    static constexpr int chunk_vectors = vector_registers / 8;  // channels whose sums fit in registers
    static constexpr int run_vectors = 128 / lanes;             // edges whose geometry is held at once

    // The environment row is X = [x0, q vec]. Names with d_ are derivatives in r.
    struct Row {
        V r, inverse_r, s, d_s, x0, d_x0, q, d_q;
    };

    struct Geometry : Row {
        V place, d_place;  // from 0 to 1 within the piece
        Index piece;
    };

    static DPAOT_INLINE Row row_of(const Radial<Real>& radial, const Edges<Real>& edges, int first) {
        const V x = load(edges.x + first), y = load(edges.y + first), z = load(edges.z + first);
        const V r = S::sqrt(Real(least_square) + x * x + y * y + z * z);
        const V t = S::min(S::max((radial.cutoff - r) * radial.inverse_ramp, V{}), all(1));
        const V w = t * t * t * (10 + t * (6 * t - 15));
        const V d_w = -30 * radial.inverse_ramp * t * t * (1 - t) * (1 - t);
        Row g;
        g.r = r;
        g.inverse_r = 1 / r;
        const V inverse = radial.protection == 0 ? g.inverse_r : 1 / (r + radial.protection);
        const V s = w * inverse, d_s = (d_w - s) * inverse;
        g.s = s;
        g.d_s = d_s;
        g.x0 = (s - radial.mean) * radial.inverse_std;
        g.d_x0 = d_s * radial.inverse_std;
        g.q = s * inverse * radial.inverse_vector_std;
        g.d_q = (d_s - s * inverse) * inverse * radial.inverse_vector_std;
        return g;
    }

    // dots[1..3] = d_moments[1..3] . G, and dots[0] = the part of dU/dr that comes through x0 and G.
    static DPAOT_INLINE void store_gradients(const Row& g, const V dots[4], const Edges<Real>& edges, int first) {
        const V x = load(edges.x + first), y = load(edges.y + first), z = load(edges.z + first);
        const V radial_part = (dots[0] + g.d_q * (x * dots[1] + y * dots[2] + z * dots[3])) * g.inverse_r;
        store(edges.gx + first, g.q * dots[1] + radial_part * x);
        store(edges.gy + first, g.q * dots[2] + radial_part * y);
        store(edges.gz + first, g.q * dots[3] + radial_part * z);
    }

    static DPAOT_INLINE Geometry geometry(const Radial<Real>& radial, const Tables<Real>& tables,
                                          const Edges<Real>& edges, int first) {
        Geometry g{row_of(radial, edges, first), {}, {}, {}};
        __builtin_memcpy(&g.piece, edges.table + first, sizeof g.piece);
        if (tables.per_edge) {
            g.d_place = all(1);
            return g;
        }
        const auto outer = g.inverse_r < radial.inverse_break;
        const V density = outer ? all(radial.outer_density) : all(radial.inner_density);
        const V start = outer ? all(radial.inverse_cutoff) : all(radial.inverse_break);
        const V position = (g.inverse_r - start) * density + (outer ? V{} : all(Real(radial.outer_pieces)));
        const Index piece = __builtin_convertvector(S::min(S::max(position, V{}), all(Real(radial.pieces - 1))), Index);
        g.place = position - __builtin_convertvector(piece, V);
        g.d_place = -density * g.inverse_r * g.inverse_r;
        g.piece = g.piece * radial.pieces + piece;
        return g;
    }

    struct alignas(64) Run {
        Real row[4][run_vectors * lanes], place[run_vectors * lanes];
        int32_t piece[run_vectors * lanes];

        DPAOT_INLINE void set(int at, const Geometry& g, V scale, const Edges<Real>& edges, int first) {
            store(row[0] + at, scale * g.x0);
            store(row[1] + at, scale * g.q * load(edges.x + first));
            store(row[2] + at, scale * g.q * load(edges.y + first));
            store(row[3] + at, scale * g.q * load(edges.z + first));
            store(place + at, g.place);
            __builtin_memcpy(piece + at, &g.piece, sizeof g.piece);
        }
    };

    static DPAOT_INLINE int at_most(int value, int limit) { return value < limit ? value : limit; }

    template <int vectors>
    static void add_moments(const Run& run, int count, const Real* table, size_t width, Real* moments) {
        V sum[4][vectors];
        DPAOT_UNROLL for (int a = 0; a < 4; ++a) { DPAOT_UNROLL for (int v = 0; v < vectors; ++v) sum[a][v] = V{}; }
        for (int e = 0; e < count; ++e) {
            const Real* c = table + size_t(run.piece[e]) * table_terms * width;
            const V place = all(run.place[e]);
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) {
                V value = load(c + (table_terms - 1) * width + v * lanes);
                DPAOT_UNROLL for (int k = table_terms - 2; k >= 0; --k) {
                    value = value * place + load(c + k * width + v * lanes);
                }
                DPAOT_UNROLL for (int a = 0; a < 4; ++a) sum[a][v] += run.row[a][e] * value;
            }
        }
        DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
            DPAOT_UNROLL for (int v = 0; v < vectors; ++v) {
                Real* target = moments + a * width + v * lanes;
                store(target, load(target) + sum[a][v]);
            }
        }
    }

    static void moments(const Radial<Real>& radial, const Tables<Real>& tables, const Edges<Real>& edges, Real* out) {
        Run run;
        for (int first = 0; first < edges.count; first += run_vectors * lanes) {
            const int count = at_most(edges.count - first, run_vectors * lanes);
            for (int at = 0; at < count; at += lanes)
                run.set(at, geometry(radial, tables, edges, first + at), all(1), edges, first + at);
            for (int channel = 0; channel < tables.width; channel += chunk_vectors * lanes)
                with_count<chunk_vectors>((tables.width - channel) / lanes, [&](auto vectors) {
                    add_moments<vectors>(run, count, tables.coefficients + channel, size_t(tables.width),
                                         out + channel);
                });
        }
    }

    // The `dots` of up to `lanes` edges. The rows of `run` hold X d_place.
    static void find_dots(const Run& run, const Real* d_x0, int at, int count, const Real* table, size_t width,
                          const Real* d_moments, V dots[4]) {
        V partial[4][lanes];
        for (int l = 0; l < count; ++l) {
            const int e = at + l;
            const Real *c = table + size_t(run.piece[e]) * table_terms * width, *weights = d_moments;
            const V place = all(run.place[e]);
            V with_value[4] = {}, with_slope[4] = {};
            for (; weights < d_moments + width; weights += lanes, c += lanes) {
                V slope = load(c + (table_terms - 1) * width);
                V value = slope * place + load(c + (table_terms - 2) * width);
                DPAOT_UNROLL for (int k = table_terms - 3; k >= 0; --k) {
                    slope = slope * place + value;
                    value = value * place + load(c + k * width);
                }
                DPAOT_UNROLL for (int a = 0; a < 4; ++a) {
                    const V weight = load(weights + a * width);
                    with_value[a] += weight * value;
                    with_slope[a] += weight * slope;
                }
            }
            V radial = d_x0[e] * with_value[0];
            DPAOT_UNROLL for (int a = 0; a < 4; ++a) radial += run.row[a][e] * with_slope[a];
            partial[0][l] = radial;
            DPAOT_UNROLL for (int a = 1; a < 4; ++a) partial[a][l] = with_value[a];
        }
        for (int l = count; l < lanes; ++l)
            partial[0][l] = partial[1][l] = partial[2][l] = partial[3][l] = V{};
        DPAOT_UNROLL for (int a = 0; a < 4; ++a) dots[a] = S::row_sums(partial[a]);
    }

    static void gradients(const Radial<Real>& radial, const Tables<Real>& tables, const Edges<Real>& edges,
                          const Real* d_moments) {
        Run run;
        Geometry held[run_vectors];
        alignas(64) Real d_x0[run_vectors * lanes];
        for (int first = 0; first < edges.count; first += run_vectors * lanes) {
            const int count = at_most(edges.count - first, run_vectors * lanes);
            for (int at = 0; at < count; at += lanes) {
                const Geometry& g = held[at / lanes] = geometry(radial, tables, edges, first + at);
                run.set(at, g, g.d_place, edges, first + at);
                store(d_x0 + at, g.d_x0);
            }
            for (int at = 0; at < count; at += lanes) {
                V dots[4];
                find_dots(run, d_x0, at, at_most(count - at, lanes), tables.coefficients, size_t(tables.width),
                          d_moments, dots);
                store_gradients(held[at / lanes], dots, edges, first + at);
            }
        }
    }
};

}  // namespace
}  // namespace dpaot
