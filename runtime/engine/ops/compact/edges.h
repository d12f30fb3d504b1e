// From the edges of an atom to DPA-4C's sums, and back. The geometry has edges in the lanes of a vector, and the
// table has channels there.
#pragma once

#include "../simd.h"

namespace dpaot {
namespace {

template <class Real, int degree, bool has_modes>
class CompactEdges : Simd<Real> {
    using S = Simd<Real>;
    using S::all;
    using S::lanes;
    using S::load;
    using S::store;
    using typename S::Index;
    using typename S::V;

public:
    static void sums(const Curves<Real>& curves, const Edges<Real>& edges, Real* sums) {
        for (int first = 0; first < edges.count; first += batch)
            CompactEdges(curves, edges, first).add_sums(sums);
    }

    static void gradients(const Curves<Real>& curves, const Edges<Real>& edges, const Real* d_sums) {
        for (int first = 0; first < edges.count; first += batch)
            CompactEdges(curves, edges, first).write_gradients(d_sums);
    }

private:
    static constexpr int batch = 128;  // edges whose geometry is kept at a time
    static constexpr int n_harmonics = (degree + 1) * (degree + 1);
    static constexpr int chunk_size = table_terms * lanes;

    DPAOT_INLINE CompactEdges(const Curves<Real>& curves, const Edges<Real>& edges, int first)
        : curves_(curves),
          edges_(edges),
          first_(first),
          count_(edges.count - first < batch ? edges.count - first : batch),
          angular_chunks_((curves.widths[1] + lanes - 1) / lanes),
          film_size_(has_modes ? (2 + curves.modes) * lanes : 2 * lanes) {}

    struct Geometry {
        V x, y, z, inverse_r;  // of the direction
        V f, f_slope;          // the envelope
        V place, place_slope;  // within the piece
    };

    // For a vector of edges. It also notes where they lie in the table.
    DPAOT_INLINE Geometry locate(int e) {
        const V x = load(edges_.x + first_ + e), y = load(edges_.y + first_ + e), z = load(edges_.z + first_ + e);
        const V r = S::sqrt(x * x + y * y + z * z), inverse_r = 1 / r, inverse_bent = 1 / (r + curves_.bend);
        const V xi = S::min(r * curves_.inverse_cutoff, all(1)), rest = 1 - xi, cube = rest * rest * rest;
        const V f = cube * rest * (1 + xi * (4 + xi * (10 + xi * (20 + xi * 35))));
        const V f_slope = -280 * curves_.inverse_cutoff * cube * (xi * xi) * (xi * xi);

        const V position = curves_.density * r * inverse_bent;
        const Index piece = __builtin_convertvector(S::min(position, all(Real(curves_.pieces - 1))), Index);
        const Index start = piece * ((curves_.chunks + curves_.mode_chunks) * chunk_size);
        const V place = position - __builtin_convertvector(piece, V);
        __builtin_memcpy(start_ + e, &start, sizeof start);
        store(place_ + e, place);
        const V place_slope = curves_.density * curves_.bend * inverse_bent * inverse_bent;
        return {x * inverse_r, y * inverse_r, z * inverse_r, inverse_r, f, f_slope, place, place_slope};
    }

    // Harmonics are products of these.
    struct Factors {
        DPAOT_INLINE Factors(V x, V y, V z) {
            cosine[1] = x, sine[1] = y;
            DPAOT_UNROLL for (int m = 2; m <= degree; ++m) {
                cosine[m] = x * cosine[m - 1] - y * sine[m - 1];
                sine[m] = x * sine[m - 1] + y * cosine[m - 1];
            }
            Real diagonal = 1;
            DPAOT_UNROLL for (int m = 0; m <= degree; ++m) {
                legendre[m][m] = all(diagonal);
                diagonal *= Real(2 * m + 1);
                if (m < degree) legendre[m + 1][m] = diagonal * z;
                DPAOT_UNROLL for (int l = m + 2; l <= degree; ++l) {
                    legendre[l][m] = Real(2 * l - 1) / Real(l - m) * z * legendre[l - 1][m] -
                                     Real(l + m - 1) / Real(l - m) * legendre[l - 2][m];
                }
            }
        }

        V cosine[degree + 1], sine[degree + 1];  // of (x + i y)^m
        V legendre[degree + 1][degree + 1];      // [l, m]: the m-th derivative of P_l(z)
    };

    DPAOT_INLINE const Real* piece_of(int e) const { return curves_.table + start_[e]; }

    DPAOT_INLINE const Real* film_of(int e) const {
        return curves_.film + size_t(edges_.table[first_ + e]) * size_t(curves_.chunks * film_size_);
    }

    static DPAOT_INLINE V value_of(const Real* terms, V place) {
        V value = load(terms + (table_terms - 1) * lanes);
        DPAOT_UNROLL for (int k = table_terms - 2; k >= 0; --k) value = value * place + load(terms + k * lanes);
        return value;
    }

    static DPAOT_INLINE V weighted(const Real* terms, const V* weights) {
        V sum = weights[0] * load(terms);
        DPAOT_UNROLL for (int k = 1; k < table_terms; ++k) sum += weights[k] * load(terms + k * lanes);
        return sum;
    }

    // gamma g + shift + U q
    DPAOT_INLINE V mixed(const Real* film, V g, V shift, const Real* q) const {
        V a = load(film) * g + shift;
        if constexpr (has_modes)
            for (int k = 0; k < curves_.modes; ++k)
                a += load(film + (2 + k) * lanes) * q[k];
        return a;
    }

    DPAOT_INLINE V channels(const Real* piece, const Real* film, int chunk, V place, const Real* q) const {
        film += chunk * film_size_;
        return mixed(film, value_of(piece + chunk * chunk_size, place), load(film + lanes), q);
    }

    DPAOT_INLINE void find_modes(const Real* piece, V place, Real* q) const {
        for (int c = 0; c < curves_.mode_chunks; ++c)
            store(q + c * lanes, value_of(piece + (curves_.chunks + c) * chunk_size, place));
    }

    // Where the sums of harmonic m begin. The scalars count as harmonic 0.
    DPAOT_INLINE int row_of(int m) const { return m ? curves_.scalars + (m - 1) * width_step : 0; }

    DPAOT_INLINE void add_sums(Real* sums) {
        alignas(64) Real weights[n_harmonics][batch], q[has_modes ? batch : 1][most_modes];
        V squares{}, fourths{};
        for (int e = 0; e < count_; e += lanes) {
            const Geometry at = locate(e);
            const Factors of(at.x, at.y, at.z);
            const V f2 = at.f * at.f;
            squares += f2;
            fourths += f2 * f2;
            store(weights[0] + e, at.f);
            DPAOT_UNROLL for (int l = 1; l <= degree; ++l) {
                store(weights[l * l] + e, f2 * of.legendre[l][0]);
                DPAOT_UNROLL for (int m = 1; m <= l; ++m) {
                    store(weights[l * l + 2 * m - 1] + e, f2 * of.legendre[l][m] * of.cosine[m]);
                    store(weights[l * l + 2 * m] + e, f2 * of.legendre[l][m] * of.sine[m]);
                }
            }
        }
        Real* masses = sums + row_of(n_harmonics);
        masses[square_0] += S::total(squares);
        masses[square_1] += S::total(fourths);

        for (int e = 0; has_modes && e < count_; ++e)
            find_modes(piece_of(e), all(place_[e]), q[e]);
        for (int chunk = 0; chunk < angular_chunks_; ++chunk)
            add_chunks<1, n_harmonics>(chunk, weights, q, sums);
        for (int chunk = angular_chunks_; chunk < curves_.chunks; chunk += 4)
            with_count<4>(curves_.chunks - chunk, [&](auto count) { add_chunks<count, 1>(chunk, weights, q, sums); });
    }

    // As many chunks and harmonics as the registers hold.
    template <int n_chunks, int n_rows>
    DPAOT_INLINE void add_chunks(int chunk, const Real (*weights)[batch], const Real (*q)[most_modes], Real* sums) {
        V total[n_chunks][n_rows] = {};
        for (int e = 0; e < count_; ++e) {
            const Real *piece = piece_of(e), *film = film_of(e);
            DPAOT_UNROLL for (int c = 0; c < n_chunks; ++c) {
                const V a = channels(piece, film, chunk + c, all(place_[e]), q[has_modes ? e : 0]);
                DPAOT_UNROLL for (int m = 0; m < n_rows; ++m) total[c][m] += weights[m][e] * a;
            }
        }
        DPAOT_UNROLL for (int c = 0; c < n_chunks; ++c) {
            DPAOT_UNROLL for (int m = 0; m < n_rows; ++m) {
                Real* target = sums + row_of(m) + (chunk + c) * lanes;
                store(target, load(target) + total[c][m]);
            }
        }
    }

    // What the table gives for a vector of edges, with ' for d/dr.
    struct Looked {
        V scalars[lanes];                 // by edge: (f a)' times the gradient of the scalars
        Real a[lanes][width_step];        // by edge and channel
        Real a_slope[lanes][width_step];  // (f^2 a)' / f
    };

    DPAOT_INLINE void write_gradients(const Real* d_sums) {
        alignas(64) Real weights[table_terms][batch];  // of the terms of a piece, in (f g)'
        Geometry geometry[batch / lanes];
        for (int e = 0; e < count_; e += lanes) {
            const Geometry at = geometry[e / lanes] = locate(e);
            const V steepness = at.f * at.place_slope;
            V power = all(1);
            store(weights[0] + e, at.f_slope);
            DPAOT_UNROLL for (int k = 1; k < table_terms; ++k) {
                store(weights[k] + e, power * (at.f_slope * at.place + Real(k) * steepness));
                power *= at.place;
            }
        }
        Looked looked[batch / lanes];
        for (int e = 0; e < count_; ++e)
            look_up(e, weights, d_sums, looked[e / lanes]);
        for (int e = count_; e % lanes; ++e) {
            Looked& last = looked[e / lanes];
            last.scalars[e % lanes] = V{};
            __builtin_memset(last.a[e % lanes], 0, sizeof last.a[0]);
            __builtin_memset(last.a_slope[e % lanes], 0, sizeof last.a[0]);
        }
        for (int e = 0; e < count_; e += lanes)
            finish(e, geometry[e / lanes], looked[e / lanes], d_sums);
    }

    DPAOT_INLINE void look_up(int e, const Real (*all_weights)[batch], const Real* d_sums, Looked& looked) const {
        const Real *piece = piece_of(e), *film = film_of(e);
        const V place = all(place_[e]);
        V weights[table_terms];
        DPAOT_UNROLL for (int k = 0; k < table_terms; ++k) weights[k] = all(all_weights[k][e]);
        const V f_slope = weights[0];

        alignas(64) Real q[most_modes], q_slope[most_modes];
        if constexpr (has_modes) {
            find_modes(piece, place, q);
            for (int c = 0; c < curves_.mode_chunks; ++c)
                store(q_slope + c * lanes, weighted(piece + (curves_.chunks + c) * chunk_size, weights));
        }
        const auto slope_of = [&](int chunk) {  // (f a)'
            const Real* own = film + chunk * film_size_;
            return mixed(own, weighted(piece + chunk * chunk_size, weights), f_slope * load(own + lanes), q_slope);
        };
        const unsigned lane = unsigned(e) % lanes;
        V total{};
        int chunk = 0;
        for (; chunk < angular_chunks_; ++chunk) {
            const V slope = slope_of(chunk), a = channels(piece, film, chunk, place, q);
            total += slope * load(d_sums + chunk * lanes);
            store(looked.a[lane] + chunk * lanes, a);
            store(looked.a_slope[lane] + chunk * lanes, slope + f_slope * a);
        }
        for (; chunk < curves_.chunks; ++chunk)
            total += slope_of(chunk) * load(d_sums + chunk * lanes);
        looked.scalars[lane] = total;
    }

    DPAOT_INLINE void finish(int e, const Geometry& at, const Looked& looked, const Real* d_sums) const {
        alignas(64) Real a[width_step][lanes], a_slope[width_step][lanes];
        for (int c = 0; c < angular_chunks_ * lanes; c += lanes) {
            S::transpose(looked.a[0] + c, width_step, a[c], lanes);
            S::transpose(looked.a_slope[0] + c, width_step, a_slope[c], lanes);
        }
        const Factors of(at.x, at.y, at.z);
        V along{}, by_x{}, by_y{}, by_z{};  // the last three are derivatives by the direction
        DPAOT_UNROLL for (int l = 1; l <= degree; ++l) {
            V w[2 * degree + 1] = {}, w_slope[2 * degree + 1] = {};  // what each harmonic is multiplied by
            for (int c = 0; c < curves_.widths[l]; ++c) {
                DPAOT_UNROLL for (int k = 0; k <= 2 * l; ++k) {
                    const Real d = d_sums[row_of(l * l + k) + c];
                    w[k] += d * load(a[c]);
                    w_slope[k] += d * load(a_slope[c]);
                }
            }
            along += w_slope[0] * of.legendre[l][0];
            by_z += w[0] * of.legendre[l][1];
            DPAOT_UNROLL for (int m = 1; m <= l; ++m) {
                const V of_cosine = w[2 * m - 1], of_sine = w[2 * m], factor = Real(m) * of.legendre[l][m];
                along += of.legendre[l][m] * (w_slope[2 * m - 1] * of.cosine[m] + w_slope[2 * m] * of.sine[m]);
                if (m < l) by_z += of.legendre[l][m + 1] * (of_cosine * of.cosine[m] + of_sine * of.sine[m]);
                by_x += factor * (m > 1 ? of_cosine * of.cosine[m - 1] + of_sine * of.sine[m - 1] : of_cosine);
                by_y += factor * (m > 1 ? of_sine * of.cosine[m - 1] - of_cosine * of.sine[m - 1] : of_sine);
            }
        }
        const Real* d_masses = d_sums + row_of(n_harmonics);
        const V f2 = at.f * at.f, across = f2 * at.inverse_r;
        const V of_masses = at.f_slope * (2 * d_masses[square_0] + 4 * d_masses[square_1] * f2);
        const V radial = S::row_sums(looked.scalars) + at.f * (along + of_masses) -
                         across * (by_x * at.x + by_y * at.y + by_z * at.z);
        store(edges_.gx + first_ + e, radial * at.x + across * by_x);
        store(edges_.gy + first_ + e, radial * at.y + across * by_y);
        store(edges_.gz + first_ + e, radial * at.z + across * by_z);
    }

    const Curves<Real> curves_;
    const Edges<Real> edges_;
    const int first_, count_, angular_chunks_, film_size_;
    alignas(64) int32_t start_[batch];  // of each edge's piece in the table
    alignas(64) Real place_[batch];
};

// The kernels for these curves.
template <class Real, int degree = lowest_degree>
EdgePasses<Real> compact_edges_for(const Curves<Real>& curves) {
    if constexpr (degree < highest_degree) {
        if (curves.degree > degree) return compact_edges_for<Real, degree + 1>(curves);
    }
    using Plain = CompactEdges<Real, degree, false>;
    using WithModes = CompactEdges<Real, degree, true>;
    return curves.modes ? EdgePasses<Real>{WithModes::sums, WithModes::gradients}
                        : EdgePasses<Real>{Plain::sums, Plain::gradients};
}

}  // namespace
}  // namespace dpaot
