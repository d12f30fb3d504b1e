// Functions of one row, with their slopes. A NaN stays a NaN.
#pragma once

#include "vectors.h"

namespace dpaot::lanes {
namespace {

template <class Real>
struct FunctionKernels : Vectors<Real> {
    using S = Vectors<Real>;
    using S::all;
    using S::lanes;
    using S::ln2_high;
    using S::ln2_low;
    using S::load;
    using S::log2_e;
    using S::max;
    using S::min;
    using S::single;
    using S::store;
    using typename S::Integer;
    using typename S::V;

    static constexpr int fraction_bits = single ? 23 : 52, exponent_bias = single ? 127 : 1023;
    static constexpr Real rounder = Real(1.5) * (Integer(1) << fraction_bits);  // adding it rounds to an integer

    static constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

    // The sum of x^k / (first + k stride)! for k up to `degree`.
    template <int degree, int first, int stride>
    static DPAOT_INLINE V series(V x) {
        constexpr Real coefficient = Real(inverse_factorial(first));
        if constexpr (degree == 0) {
            return all(coefficient);
        } else {
            return series<degree - 1, first + stride, stride>(x) * x + coefficient;
        }
    }

    // e^x = power (1 + rest), where `power` is one of 2.
    struct Exponential {
        V power, rest;
    };

    static DPAOT_INLINE Exponential exponential(V x) {
        constexpr Real bound = single ? 87 : 708;
        x = S::clamp(x, -bound, bound);
        const V shifted = x * log2_e + (rounder + exponent_bias), n = shifted - (rounder + exponent_bias);
        const V r = x - n * ln2_high - n * ln2_low;
        return {power_of_two(shifted), r * series<single ? 6 : 12, 1, 1>(r)};
    }

    // e^(scale x) of several vectors, for activations. They saturate before the error of 1e-7 grows with x.
    template <int n>
    static DPAOT_INLINE void quick_exponentials(const V (&x)[n], Real scale, Exponential (&e)[n]) {
        if constexpr (!single) {
            DPAOT_UNROLL for (int k = 0; k < n; ++k) e[k] = exponential(x[k] * scale);
            return;
        }
        // Of (2^f - 1) / f, fitted for the least relative error of 2^f.
        constexpr double terms[] = {0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272};
        V f[n];
        DPAOT_UNROLL for (int k = 0; k < n; ++k) {
            f[k] = S::clamp(x[k] * (scale * log2_e), -126, 126);
            S::keep_in_order(f[k]);
        }
        DPAOT_UNROLL for (int k = 0; k < n; ++k) {
            const V shifted = f[k] + (rounder + exponent_bias);
            f[k] -= shifted - (rounder + exponent_bias);
            e[k] = {power_of_two(shifted), all(Real(terms[4]))};
            S::keep_in_order(f[k]);
        }
        DPAOT_UNROLL for (int degree = 3; degree >= 0; --degree) {
            DPAOT_UNROLL for (int k = 0; k < n; ++k) {
                e[k].rest = e[k].rest * f[k] + Real(terms[degree]);
                S::keep_in_order(e[k].rest);
            }
        }
        DPAOT_UNROLL for (int k = 0; k < n; ++k) e[k].rest *= f[k];
    }

    // The exponent is in the lowest bits.
    static DPAOT_INLINE V power_of_two(V shifted) { return V(Unsigned(shifted) << fraction_bits); }
    typedef std::make_unsigned_t<Integer> Unsigned __attribute__((vector_size(vector_bytes)));

    static DPAOT_INLINE V exp(V x) {
        const auto [power, rest] = exponential(x);
        return power * rest + power;
    }

#if defined(__AVX512F__)
    // AVX-512 splits off the fraction of an exponent in one step, and scales by the rest in another, with no bounds.
    template <int n>
    static DPAOT_INLINE void scaled_sigmoids(const V (&x)[n], V (&y)[n]) {
        // Of 2^f from 0 to 1, fitted for the least relative error.
        constexpr double terms[] = {1, 0.693151312, 0.24016445, 0.0557999139, 0.00901702925, 0.00186713057};
        V exponent[n], f[n];
        DPAOT_UNROLL for (int k = 0; k < n; ++k) {
            exponent[k] = x[k] * -log2_e;
            f[k] = _mm512_reduce_ps(exponent[k], _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
            y[k] = all(Real(terms[5]));
            S::keep_in_order(f[k]);
        }
        DPAOT_UNROLL for (int degree = 4; degree >= 0; --degree) {
            DPAOT_UNROLL for (int k = 0; k < n; ++k) {
                y[k] = y[k] * f[k] + Real(terms[degree]);
                S::keep_in_order(y[k]);
            }
        }
        DPAOT_UNROLL for (int k = 0; k < n; ++k) {
            y[k] = 1 / (1 + V(_mm512_maskz_scalef_ps(0xffff, y[k], exponent[k])));
            S::keep_in_order(y[k]);
        }
    }
#endif

    template <int n>
    static DPAOT_INLINE void sigmoids(const V (&x)[n], V (&y)[n]) {
#if defined(__AVX512F__)
        if constexpr (single) return scaled_sigmoids(x, y);
#endif
        Exponential e[n];
        quick_exponentials(x, -1, e);
        DPAOT_UNROLL for (int k = 0; k < n; ++k) {
            y[k] = 1 / (e[k].power * e[k].rest + (e[k].power + 1));
            S::keep_in_order(y[k]);
        }
    }

    // This form keeps its digits near 0.
    template <int n>
    static DPAOT_INLINE void tanhs(const V (&x)[n], V (&y)[n]) {
        Exponential e[n];
        quick_exponentials(x, 2, e);
        DPAOT_UNROLL for (int k = 0; k < n; ++k) {
            const V less_one = e[k].power * e[k].rest + (e[k].power - 1);
            y[k] = less_one / (less_one + 2);
            S::keep_in_order(y[k]);
        }
    }

    static DPAOT_INLINE V sigmoid(V x) {
        V y[1];
        sigmoids({x}, y);
        return y[0];
    }

    // x = 2^n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
    static DPAOT_INLINE V log(V x) {
        const Unsigned exponent = Unsigned(x * Real(1.4142135623730951)) >> fraction_bits;
        const V n = V(Unsigned(all(rounder)) + exponent) - (rounder + exponent_bias);
        const V m = V(Unsigned(x) - ((exponent - exponent_bias) << fraction_bits));
        const V z = (m - 1) / (m + 1);
        V sum{};
        DPAOT_UNROLL for (int k = single ? 9 : 21; k > 0; k -= 2) sum = sum * (z * z) + Real(2) / Real(k);
        const V finite = n * ln2_high + (n * ln2_low + sum * z);
        return x > 0 ? finite + (x - x) : (x == 0 ? all(-__builtin_inff()) : all(__builtin_nanf("")));
    }

    static DPAOT_INLINE V sin(V x, V& cosine) {
        const V shifted = x * Real(0.3183098861837907) + rounder, n = shifted - rounder;
        const V r = x - n * Real(3.140625) - n * Real(9.67502593994140625e-4) - n * Real(1.5099579909783764e-7);
        const Unsigned sign = Unsigned(shifted) << (8 * sizeof(Real) - 1);
        cosine = V(Unsigned(series<single ? 6 : 11, 0, 2>(-r * r)) ^ sign);
        return V(Unsigned(r * series<single ? 6 : 11, 1, 2>(-r * r)) ^ sign);
    }

    static DPAOT_INLINE V floor(V x) {
        constexpr Real whole = Real(Integer(1) << fraction_bits);  // from there on, every number is an integer
        const V shift = x < 0 ? all(-whole) : all(whole), nearest = (x + shift) - shift;
        return max(x, -x) < whole ? (nearest > x ? nearest - 1 : nearest) : x;
    }

    // `squashed` is tanh x for a tanh, and the sigmoid of x for the curves that are made of one.
    template <Curve curve>
    static DPAOT_INLINE V value(V x, V squashed, Real first, Real second, V& slope) {
        const V zero{}, one = all(1);
        slope = zero;
        if constexpr (curve == Curve::exp) {
            return slope = exp(x);
        } else if constexpr (curve == Curve::log) {
            slope = 1 / x;
            return log(x);
        } else if constexpr (curve == Curve::sqrt) {
            const V y = S::sqrt(x);
            slope = Real(0.5) / y;
            return y;
        } else if constexpr (curve == Curve::rsqrt) {
            const V y = 1 / S::sqrt(x);
            slope = Real(-0.5) * y * y * y;
            return y;
        } else if constexpr (curve == Curve::reciprocal) {
            const V y = 1 / x;
            slope = -y * y;
            return y;
        } else if constexpr (curve == Curve::sin) {
            return sin(x, slope);
        } else if constexpr (curve == Curve::tanh) {
            slope = 1 - squashed * squashed;
            return squashed;
        } else if constexpr (curve == Curve::sigmoid) {
            slope = squashed - squashed * squashed;
            return squashed;
        } else if constexpr (curve == Curve::silu || curve == Curve::silut) {  // `bend` finishes silut
            const V y = x * squashed;
            slope = squashed + y * (1 - squashed);
            return y;
        } else if constexpr (curve == Curve::gelu) {
            constexpr Real scale = Real(2 * 0.7978845608028654), cubic = Real(0.044715);
            const V s = sigmoid(scale * x * (1 + cubic * x * x));
            slope = s + x * s * (1 - s) * scale * (1 + 3 * cubic * x * x);
            return x * s;
        } else if constexpr (curve == Curve::softplus) {
            slope = x > first ? one : squashed;
            return x > first ? x : max(zero, x) + S::log1p(exp(min(-x, x)));
        } else if constexpr (curve == Curve::relu) {
            slope = (x > first) & (x < second) ? one : zero;
            return min(all(second), max(all(first), x));
        } else if constexpr (curve == Curve::clamp) {
            slope = (x >= first) & (x <= second) ? one : zero;
            return min(all(second), max(all(first), x));
        } else if constexpr (curve == Curve::floor) {
            return floor(x);
        } else if constexpr (curve == Curve::step) {
            return x > 0 ? one : zero;
        } else {
            return x;
        }
    }

    // From its threshold on, silut is a tanh. Few values get there.
    static __attribute__((noinline)) void bend(V x, Real threshold, Real* y, Real* slope) {
        V start_slope, rise[1];
        const V start = value<Curve::silu>(all(threshold), sigmoid(all(threshold)), 0, 0, start_slope);
        tanhs({start_slope * (x - threshold)}, rise);
        store(y, x >= threshold ? start + rise[0] : load(y));
        if (slope) store(slope, x >= threshold ? start_slope * (1 - rise[0] * rise[0]) : load(slope));
    }

    // On `count` rows from the one at `n`. A result may take the place of its input.
    template <Curve curve, int count, int slots, bool has_slopes>
    static DPAOT_INLINE void apply_to(const Function<Real>& op, int n, Real* rows) {
        constexpr int size = count * slots;
        const auto at = [&](const int32_t* offsets, int k) {
            return rows + offsets[n + k / slots] + k % slots * lanes;
        };
        V x[size], squashed[size] = {};
        DPAOT_UNROLL for (int k = 0; k < size; ++k) x[k] = load(at(op.in, k));
        if constexpr (curve == Curve::tanh) tanhs(x, squashed);
        if constexpr (curve == Curve::sigmoid || curve == Curve::silu || curve == Curve::silut ||
                      curve == Curve::softplus)
            sigmoids(x, squashed);

        V largest = x[0];
        DPAOT_UNROLL for (int k = 0; k < size; ++k) {
            V slope;
            store(at(op.out, k), value<curve>(x[k], squashed[k], op.first, op.second, slope));
            if constexpr (has_slopes) store(at(op.slopes, k), slope);
            if constexpr (curve == Curve::silut) largest = max(x[k], largest);
        }
        if (curve == Curve::silut && __builtin_expect(S::any(~(largest < op.first)), 0)) {
            DPAOT_UNROLL for (int k = 0; k < size; ++k) {
                bend(x[k], op.first, at(op.out, k), has_slopes ? at(op.slopes, k) : nullptr);
            }
        }
    }

    template <Curve curve, int slots, bool has_slopes>
    static void apply(const Function<Real>& given, const Workspace<Real>& work) {
        const Function<Real> op = given;  // which no store can change
        constexpr int together = tile_slots / slots;
        for (Real *rows = work.rows, *end = rows + S::span_end(op.form, work); rows < end; rows += S::tile_size) {
            int n = 0;
            for (; n + together <= op.count; n += together)
                apply_to<curve, together, slots, has_slopes>(op, n, rows);
            if constexpr (together > 1) {
                for (; n < op.count; ++n)
                    apply_to<curve, 1, slots, has_slopes>(op, n, rows);
            }
        }
    }

    template <int code = 0>
    static void function(const Function<Real>& op, const Workspace<Real>& work) {
        if constexpr (code < int(Curve::count)) {
            if (int(op.curve) != code) return function<code + 1>(op, work);
            with_slots(op.form, [&](auto slots) {
                (op.slopes ? apply<Curve(code), slots, true> : apply<Curve(code), slots, false>)(op, work);
            });
        }
    }
};

}  // namespace
}  // namespace dpaot::lanes
