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
    using S::load;
    using S::max;
    using S::min;
    using S::single;
    using S::store;
    using typename S::Bits;
    using typename S::Integer;
    using typename S::V;

    static constexpr int fraction_bits = single ? 23 : 52, exponent_bias = single ? 127 : 1023;
    static constexpr Real rounder = Real(1.5) * (Integer(1) << fraction_bits);  // adding it rounds to an integer
    static constexpr Real log2_e = Real(1.4426950408889634);
    static constexpr Real ln2_high = Real(0.693359375), ln2_low = Real(-2.1219444005469058277e-4);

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
        x = min(all(bound), max(all(-bound), x));
        const V shifted = x * log2_e + (rounder + exponent_bias), n = shifted - (rounder + exponent_bias);
        const V r = x - n * ln2_high - n * ln2_low;
        return {power_of_two(shifted), r * series<single ? 6 : 12, 1, 1>(r)};
    }

    // e^(scale x), for activations, which saturate before the error of 1e-7 grows with x.
    static DPAOT_INLINE Exponential quick_exponential(V x, Real scale) {
        if constexpr (!single) return exponential(x * scale);
        const V t = min(all(60), max(all(-60), x * (scale * log2_e)));
        const V shifted = t + (rounder + exponent_bias), f = t - (shifted - (rounder + exponent_bias));
        // Of (2^f - 1) / f, fitted for the least relative error of 2^f.
        constexpr double terms[] = {0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272};
        V quotient = all(Real(terms[4]));
        DPAOT_UNROLL for (int k = 3; k >= 0; --k) quotient = quotient * f + Real(terms[k]);
        return {power_of_two(shifted), f * quotient};
    }

    // The exponent is in the lowest bits.
    static DPAOT_INLINE V power_of_two(V shifted) { return V(Unsigned(shifted) << fraction_bits); }
    typedef std::make_unsigned_t<Integer> Unsigned __attribute__((vector_size(vector_bytes)));

    static DPAOT_INLINE V exp(V x) {
        const auto [power, rest] = exponential(x);
        return power * rest + power;
    }

    static DPAOT_INLINE V sigmoid(V x) {
        const auto [power, rest] = quick_exponential(x, -1);
        return 1 / (power * rest + (power + 1));
    }

    // This form keeps its digits near 0.
    static DPAOT_INLINE V tanh(V x) {
        const auto [power, rest] = quick_exponential(x, 2);
        const V less_one = power * rest + (power - 1);
        return less_one / (less_one + 2);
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

    template <Curve curve>
    static DPAOT_INLINE V value(V x, Real first, Real second, V& slope) {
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
            const V y = tanh(x);
            slope = 1 - y * y;
            return y;
        } else if constexpr (curve == Curve::sigmoid) {
            const V s = sigmoid(x);
            slope = s - s * s;
            return s;
        } else if constexpr (curve == Curve::silu || curve == Curve::silut) {  // `bend` finishes silut
            const V s = sigmoid(x), y = x * s;
            slope = (s + y) - y * s;
            return y;
        } else if constexpr (curve == Curve::gelu) {
            constexpr Real scale = Real(2 * 0.7978845608028654), cubic = Real(0.044715);
            const V s = sigmoid(scale * x * (1 + cubic * x * x));
            slope = s + x * s * (1 - s) * scale * (1 + 3 * cubic * x * x);
            return x * s;
        } else if constexpr (curve == Curve::softplus) {
            slope = x > first ? one : sigmoid(x);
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

    // Above its threshold, silut goes on as a tanh. Few values get there, so they have a pass of their own.
    static __attribute__((noinline)) void bend(const Function<Real>& op, Real* rows, int slots) {
        V start_slope;
        const V start = value<Curve::silu>(all(op.first), 0, 0, start_slope);
        for (int n = 0; n < op.count; ++n)
            for (Real* at = rows; at < rows + slots * lanes; at += lanes) {
                const V x = load(at + op.in[n]), rise = tanh(start_slope * (x - op.first));
                const Bits is_high = x >= op.first;
                store(at + op.out[n], is_high ? start + rise : load(at + op.out[n]));
                if (op.slopes)
                    store(at + op.slopes[n], is_high ? start_slope * (1 - rise * rise) : load(at + op.slopes[n]));
            }
    }

    template <Curve curve, int slots, bool has_slopes>
    static void apply(const Function<Real>& given, Real* rows) {
        const Function<Real> op = given;  // which no store can change
        V largest = all(-__builtin_inff());
        for (int n = 0; n < op.count; ++n) {
            const Real* in = rows + op.in[n];
            V y[slots], slope[slots];
            DPAOT_UNROLL for (int s = 0; s < slots; ++s) {
                const V x = load(in + s * lanes);
                if constexpr (curve == Curve::silut) largest = max(x, largest);
                y[s] = value<curve>(x, op.first, op.second, slope[s]);
            }
            Real *out = rows + op.out[n], *slopes = has_slopes ? rows + op.slopes[n] : nullptr;
            DPAOT_UNROLL for (int s = 0; s < slots; ++s) {
                store(out + s * lanes, y[s]);
                if constexpr (has_slopes) store(slopes + s * lanes, slope[s]);
            }
        }
        if constexpr (curve == Curve::silut) {
            for (int l = 0; l < lanes; ++l)
                if (largest[l] >= op.first) return bend(op, rows, slots);
        }
    }

    template <int code = 0>
    static void function(const Function<Real>& op, Real* rows) {
        if constexpr (code < int(Curve::count)) {
            if (int(op.curve) != code) return function<code + 1>(op, rows);
            with_slots(op.form, [&](auto slots) {
                (op.slopes ? apply<Curve(code), slots, true> : apply<Curve(code), slots, false>)(op, rows);
            });
        }
    }

    static void maximum(const Maximum& op, const Workspace<Real>& work) {
        for (int n = 0; n < op.count; ++n) {
            V top = load(work.rows + op.out[n]);
            for (int s = 0; s < tile_slots; ++s)
                top = S::load_mask(work.mask + s * lanes) ? max(top, load(work.rows + op.in[n] + s * lanes)) : top;
            store(work.rows + op.out[n], top);
        }
    }
};

}  // namespace
}  // namespace dpaot::lanes
