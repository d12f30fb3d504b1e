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
    DPAOT_INLINE void locate(int e, Geometry& at) {
        const V x = load(edges_.x + first_ + e), y = load(edges_.y + first_ + e), z = load(edges_.z + first_ + e);
        const V r = S::sqrt(x * x + y * y + z * z), inverse_r = 1 / r, inverse_bent = 1 / (r + curves_.bend);
        const V xi = S::min(r * curves_.inverse_cutoff, all(1)), rest = 1 - xi, cube = rest * rest * rest;
        at.x = x * inverse_r, at.y = y * inverse_r, at.z = z * inverse_r;
        at.inverse_r = inverse_r;
        at.f = cube * rest * (1 + xi * (4 + xi * (10 + xi * (20 + xi * 35))));
        at.f_slope = -280 * curves_.inverse_cutoff * cube * (xi * xi) * (xi * xi);

        const V position = curves_.density * r * inverse_bent;
        const Index piece = __builtin_convertvector(S::min(position, all(Real(curves_.pieces - 1))), Index);
        const Index start = piece * ((curves_.chunks + curves_.mode_chunks) * chunk_size);
        __builtin_memcpy(start_ + e, &start, sizeof start);
        at.place = position - __builtin_convertvector(piece, V);
        at.place_slope = curves_.density * curves_.bend * inverse_bent * inverse_bent;
        store(place_ + e, at.place);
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

    // These take several chunks in step, so that their chains of dependent operations overlap.
    template <int n>
    static DPAOT_INLINE void values_of(const Real* terms, V place, V* values) {
        DPAOT_UNROLL for (int k = table_terms - 1; k >= 0; --k) {
            DPAOT_UNROLL for (int c = 0; c < n; ++c) {
                const V term = load(terms + c * chunk_size + k * lanes);
                values[c] = k == table_terms - 1 ? term : values[c] * place + term;
            }
        }
    }

    template <int n>
    DPAOT_INLINE void slopes_of(const Real* terms, const Real (*weights)[batch], int e, V* slopes) const {
        DPAOT_UNROLL for (int k = 0; k < table_terms; ++k) {
            DPAOT_UNROLL for (int c = 0; c < n; ++c) {
                const V term = weights[k][e] * load(terms + c * chunk_size + k * lanes);
                slopes[c] = k ? slopes[c] + term : term;
            }
        }
    }

    // g becomes gamma g + share beta + U q.
    template <int n>
    DPAOT_INLINE void mix(const Real* film, Real share, const Real* q, V* g) const {
        const int size = has_modes ? film_size_ : 2 * lanes;
        DPAOT_UNROLL for (int c = 0; c < n; ++c) g[c] =
            load(film + c * size) * g[c] + share * load(film + c * size + lanes);
        for (int k = 0; has_modes && k < curves_.modes; ++k) {
            DPAOT_UNROLL for (int c = 0; c < n; ++c) g[c] += load(film + c * size + (2 + k) * lanes) * q[k];
        }
    }

    // a, from the chunk `first` on.
    template <int n>
    DPAOT_INLINE void channels(int e, int first, V* a) const {
        values_of<n>(piece_of(e) + first * chunk_size, all(place_[e]), a);
        mix<n>(film_of(e) + first * film_size_, 1, q_[has_modes ? e : 0], a);
    }

    DPAOT_INLINE void find_modes() {
        for (int e = 0; has_modes && e < count_; ++e)
            for (int c = 0; c < curves_.mode_chunks; ++c) {
                V q;
                values_of<1>(piece_of(e) + (curves_.chunks + c) * chunk_size, all(place_[e]), &q);
                store(q_[e] + c * lanes, q);
            }
    }

    // Where the sums of harmonic m begin. The scalars count as harmonic 0.
    DPAOT_INLINE int row_of(int m) const { return m ? curves_.scalars + (m - 1) * width_step : 0; }

    DPAOT_INLINE void add_sums(Real* sums) {
        alignas(64) Real weights[n_harmonics][batch];
        V squares{}, fourths{};
        for (int e = 0; e < count_; e += lanes) {
            Geometry at;
            locate(e, at);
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

        find_modes();
        for (int chunk = 0; chunk < angular_chunks_; ++chunk)
            add_chunks<1, n_harmonics>(chunk, weights, sums);
        for (int chunk = angular_chunks_; chunk < curves_.chunks; chunk += 4)
            with_count<4>(curves_.chunks - chunk, [&](auto count) { add_chunks<count, 1>(chunk, weights, sums); });
    }

    // As many chunks and harmonics as the registers hold.
    template <int n_chunks, int n_rows>
    DPAOT_INLINE void add_chunks(int chunk, const Real (*weights)[batch], Real* sums) {
        V total[n_chunks][n_rows] = {};
        for (int e = 0; e < count_; ++e) {
            V a[n_chunks];
            channels<n_chunks>(e, chunk, a);
            DPAOT_UNROLL for (int c = 0; c < n_chunks; ++c) {
                DPAOT_UNROLL for (int m = 0; m < n_rows; ++m) total[c][m] += weights[m][e] * a[c];
            }
        }
        DPAOT_UNROLL for (int c = 0; c < n_chunks; ++c) {
            DPAOT_UNROLL for (int m = 0; m < n_rows; ++m) {
                Real* target = sums + row_of(m) + (chunk + c) * lanes;
                store(target, load(target) + total[c][m]);
            }
        }
    }

    // What the way back keeps for each edge, with ' for d/dr.
    struct Slopes {
        V scalars[batch];                  // (f a)' times the gradient of the scalars; its lanes are to be added
        Real weights[table_terms][batch];  // of the terms of a piece, in (f g)'. The first is f'
        Real q[has_modes ? batch : 1][most_modes];  // (f q)'
        Real a[batch][width_step];                  // of the channels that meet a direction
        Real a_slope[batch][width_step];            // (f^2 a)' / f
    };

    DPAOT_INLINE void write_gradients(const Real* d_sums) {
        Slopes slopes;
        Geometry geometry[batch / lanes];
        for (int e = 0; e < count_; e += lanes) {
            Geometry& at = geometry[e / lanes];
            locate(e, at);
            const V steepness = at.f * at.place_slope;
            V power = all(1);
            store(slopes.weights[0] + e, at.f_slope);
            DPAOT_UNROLL for (int k = 1; k < table_terms; ++k) {
                store(slopes.weights[k] + e, power * (at.f_slope * at.place + Real(k) * steepness));
                power *= at.place;
            }
        }
        find_modes();
        for (int e = 0; has_modes && e < count_; ++e)
            for (int c = 0; c < curves_.mode_chunks; ++c) {
                V q;
                slopes_of<1>(piece_of(e) + (curves_.chunks + c) * chunk_size, slopes.weights, e, &q);
                store(slopes.q[e] + c * lanes, q);
            }
        // The spare lanes of the last vector must hold numbers.
        const int n_places = (count_ + lanes - 1) / lanes * lanes;
        for (int e = count_; e < n_places; ++e) {
            slopes.scalars[e] = V{};
            for (int c = 0; c < width_step; c += lanes)
                store(slopes.a[e] + c, V{}), store(slopes.a_slope[e] + c, V{});
        }
        for (int chunk = 0; chunk < angular_chunks_; ++chunk)
            look_up<1, true>(chunk, d_sums, slopes);
        for (int chunk = angular_chunks_; chunk < curves_.chunks; chunk += 4)
            with_count<4>(curves_.chunks - chunk, [&](auto count) { look_up<count, false>(chunk, d_sums, slopes); });
        for (int e = 0; e < count_; e += lanes)
            finish(e, geometry[e / lanes], slopes, d_sums);
    }

    template <int n, bool is_angular>
    DPAOT_INLINE void look_up(int chunk, const Real* d_sums, Slopes& slopes) const {
        V d_scalars[n];
        DPAOT_UNROLL for (int c = 0; c < n; ++c) d_scalars[c] = load(d_sums + (chunk + c) * lanes);
        for (int e = 0; e < count_; ++e) {
            const Real f_slope = slopes.weights[0][e];
            V slope[n];
            slopes_of<n>(piece_of(e) + chunk * chunk_size, slopes.weights, e, slope);
            mix<n>(film_of(e) + chunk * film_size_, f_slope, slopes.q[has_modes ? e : 0], slope);
            V total = chunk ? slopes.scalars[e] : V{};
            DPAOT_UNROLL for (int c = 0; c < n; ++c) total += slope[c] * d_scalars[c];
            if constexpr (is_angular) {
                V a;
                channels<1>(e, chunk, &a);
                store(slopes.a[e] + chunk * lanes, a);
                store(slopes.a_slope[e] + chunk * lanes, slope[0] + f_slope * a);
            }
            slopes.scalars[e] = total;
        }
    }

    DPAOT_INLINE void finish(int e, const Geometry& at, const Slopes& slopes, const Real* d_sums) const {
        alignas(64) Real a[width_step][lanes], a_slope[width_step][lanes];
        for (int c = 0; c < angular_chunks_ * lanes; c += lanes) {
            S::transpose(slopes.a[e] + c, width_step, a[c], lanes);
            S::transpose(slopes.a_slope[e] + c, width_step, a_slope[c], lanes);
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
        const V radial = S::row_sums(slopes.scalars + e) + at.f * (along + of_masses) -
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
    alignas(64) Real q_[has_modes ? batch : 1][most_modes];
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
