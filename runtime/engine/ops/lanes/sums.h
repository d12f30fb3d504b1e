// Sums that are given term by term.
#pragma once

#include "vectors.h"

namespace dpaot::lanes {
namespace {

template <class Real>
struct SumKernels : Vectors<Real> {
    using S = Vectors<Real>;
    using S::lanes;
    using S::load;
    using S::store;
    using S::tile_size;
    using typename S::V;

    static constexpr int any = -1;
    static constexpr int most_linear = 3, most_quadratic = 2;  // for these, uniform sums have code of their own

    // Four chains of additions hide some of their delay.
    static void of_singles(const Sum<Real>& op, Real* rows) {
        const Term<Real>* term = op.terms;
        const int32_t *counts = op.counts, *out = op.out;
        const auto add_up = [&](int count, auto value) __attribute__((always_inline)) {
            V chains[4] = {};
            for (; count >= 4; count -= 4, term += 4) {
                __builtin_prefetch(term + 128);
                DPAOT_UNROLL for (int k = 0; k < 4; ++k) chains[k] += value(term[k]);
            }
            DPAOT_UNROLL for (int k = 0; k < 3; ++k) {
                if (k < count) chains[k] += value(*term++);
            }
            return (chains[0] + chains[1]) + (chains[2] + chains[3]);
        };
        for (int n = op.count; n > 0; --n, counts += 2, ++out) {
            const V linear = add_up(counts[0], [&](const Term<Real>& t) { return t.factor * load(rows + t.a); });
            const V quadratic =
                add_up(counts[1], [&](const Term<Real>& t) { return t.factor * load(rows + t.a) * load(rows + t.b); });
            store(rows + *out, linear + quadratic);
        }
    }

    template <bool over_slots, int n_linear, int n_quadratic>
    static void of_tiles(const Sum<Real>& op, const Workspace<Real>& work) {
        Real* const rows = work.rows;
        const int32_t first_tile = work.first_tile;
        const size_t end = S::span_end(op.form, work);
        for (size_t shift = 0; shift < end; shift += tile_size) {
            const auto add = [&](V(&sum)[tile_slots], int32_t row, auto term) __attribute__((always_inline)) {
                // The kinds of the rows follow a pattern, so this branch is foreseen.
                if (row >= first_tile) {
                    DPAOT_UNROLL for (int s = 0; s < tile_slots; ++s) sum[s] +=
                        term(s) * load(rows + shift + row + s * lanes);
                } else {
                    const V single = load(rows + row);
                    DPAOT_UNROLL for (int s = 0; s < tile_slots; ++s) sum[s] += term(s) * single;
                }
            };
            const Term<Real>* term = op.terms;
            const int32_t *counts = op.counts, *out = op.out;
            const Mask<Real>* mask = work.mask + shift;
            for (int n = op.count; n > 0; --n, counts += 2, ++out) {
                V sum[tile_slots] = {};
                const int linear = n_linear == any ? counts[0] : n_linear;
                const int quadratic = n_quadratic == any ? counts[1] : n_quadratic;
                for (int k = 0; k < linear; ++k, ++term)
                    add(sum, term->a, [factor = S::all(term->factor)](int) { return factor; });
                for (int k = 0; k < quadratic; ++k, ++term) {
                    if (term->b >= first_tile) {
                        const Real* b = rows + shift + term->b;
                        add(sum, term->a, [b, factor = term->factor](int s) { return factor * load(b + s * lanes); });
                    } else {
                        add(sum, term->a, [factor = term->factor * load(rows + term->b)](int) { return factor; });
                    }
                }
                Real* y = rows + *out;
                if constexpr (over_slots) {
                    DPAOT_UNROLL for (int s = 0; s < tile_slots; ++s) sum[s] = S::masked(sum[s], mask + s * lanes);
                    store(y, load(y) + ((sum[0] + sum[1]) + (sum[2] + sum[3])));
                } else {
                    DPAOT_UNROLL for (int s = 0; s < tile_slots; ++s) store(y + shift + s * lanes, sum[s]);
                }
            }
        }
    }

    static void sum(const Sum<Real>& op, const Workspace<Real>& work) {
        if (op.form == Form::singles) return of_singles(op, work.rows);
        with_flag(op.form == Form::over_slots, [&](auto over_slots) {
            if (!op.is_uniform || op.counts[0] > most_linear || op.counts[1] > most_quadratic)
                return of_tiles<over_slots, any, any>(op, work);
            with_count<most_linear + 1>(op.counts[0] + 1, [&](auto linear) {
                with_count<most_quadratic + 1>(op.counts[1] + 1, [&](auto quadratic) {
                    of_tiles<decltype(over_slots)::value, decltype(linear)::value - 1, quadratic - 1>(op, work);
                });
            });
        });
    }

    static void maximum(const Maximum& op, const Workspace<Real>& work) {
        for (int n = 0; n < op.count; ++n) {
            V top = load(work.rows + op.out[n]);
            for (size_t at = 0; at < S::span_end(Form::tiles, work); at += lanes)
                top = S::load_mask(work.mask + at) ? S::max(top, load(work.rows + op.in[n] + at)) : top;
            store(work.rows + op.out[n], top);
        }
    }
};

}  // namespace
}  // namespace dpaot::lanes
