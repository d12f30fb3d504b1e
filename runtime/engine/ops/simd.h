// Vectors of the widest kind that the compiler's flags allow, and elementary functions on them.
// Everything here has internal linkage; kernels.h says why.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels.h"

#define DPAOT_INLINE inline __attribute__((always_inline))
#define DPAOT_UNROLL _Pragma("GCC unroll 16")

namespace dpaot {
namespace {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
constexpr int vector_bytes = 16, vector_registers = 32;
#else
constexpr int vector_bytes = 16, vector_registers = 16;
#endif

template <class Real>
struct Simd {
    static constexpr bool single = sizeof(Real) == 4;
    static constexpr int lanes = vector_bytes / sizeof(Real);
    using Integer = std::conditional_t<single, int32_t, int64_t>;
    typedef Real V __attribute__((vector_size(vector_bytes)));
    typedef Integer Bits __attribute__((vector_size(vector_bytes)));
    typedef int32_t Index __attribute__((vector_size(4 * lanes)));

    static DPAOT_INLINE V all(Real value) { return value - V{}; }

    static DPAOT_INLINE V load(const Real* from) {
        V value;
        __builtin_memcpy(&value, from, sizeof value);
        return value;
    }

    static DPAOT_INLINE void store(Real* to, V value) { __builtin_memcpy(to, &value, sizeof value); }
    static DPAOT_INLINE V min(V a, V b) { return a < b ? a : b; }
    static DPAOT_INLINE V max(V a, V b) { return a > b ? a : b; }

    static DPAOT_INLINE V sqrt(V x) {
        V root{};
        for (int l = 0; l < lanes; ++l)
            root[l] = single ? __builtin_sqrtf(float(x[l])) : Real(__builtin_sqrt(x[l]));
        return root;
    }

    static DPAOT_INLINE Real total(V x) {
        Real sum = 0;
        for (int l = 0; l < lanes; ++l)
            sum += x[l];
        return sum;
    }

    // a and b are cut into runs of `size` lanes. The result has their even runs by turns, or their odd ones.
    template <int size, bool odd, size_t... l>
    static DPAOT_INLINE V interleave(V a, V b, std::index_sequence<l...>) {
#if defined(__clang__)
        return __builtin_shufflevector(a, b, ((l & size ? lanes - size : 0) + l + odd * size)...);
#else
        return __builtin_shuffle(a, b, Bits{Integer((l & size ? lanes - size : 0) + l + odd * size)...});
#endif
    }
    template <int size>
    static DPAOT_INLINE V evens(V a, V b) {
        return interleave<size, false>(a, b, std::make_index_sequence<lanes>());
    }
    template <int size>
    static DPAOT_INLINE V odds(V a, V b) {
        return interleave<size, true>(a, b, std::make_index_sequence<lanes>());
    }

    // Lane l of the result is the sum of the lanes of rows[l].
    template <int count = lanes>
    static DPAOT_INLINE V row_sums(const V* rows) {
        if constexpr (count == 1) {
            return rows[0];
        } else {
            const V a = row_sums<count / 2>(rows), b = row_sums<count / 2>(rows + count / 2);
            return evens<count / 2>(a, b) + odds<count / 2>(a, b);
        }
    }

    template <int size = 1>
    static DPAOT_INLINE void transpose(V* rows) {
        DPAOT_UNROLL for (int l = 0; l < lanes; ++l) {
            if (l & size) continue;
            const V a = rows[l], b = rows[l + size];
            rows[l] = evens<size>(a, b);
            rows[l + size] = odds<size>(a, b);
        }
        if constexpr (2 * size < lanes) transpose<2 * size>(rows);
    }

    // A square of lanes x lanes.
    static DPAOT_INLINE void transpose(const Real* from, size_t from_stride, Real* to, size_t to_stride) {
        V rows[lanes];
        DPAOT_UNROLL for (int l = 0; l < lanes; ++l) rows[l] = load(from + l * from_stride);
        transpose(rows);
        DPAOT_UNROLL for (int l = 0; l < lanes; ++l) store(to + l * to_stride, rows[l]);
    }

    // log(2) in two parts, of which the first times a whole number is exact.
    static constexpr Real ln2_high = Real(0.693359375), ln2_low = Real(-2.1219444005469058277e-4);
    static constexpr Real log2_e = Real(1.4426950408889634);

    // 2^n times a Taylor series. Clamping x keeps denormal numbers, which are slow, out of the nets.
    // A NaN stays a NaN.
    static DPAOT_INLINE V exp(V x) {
        constexpr int fraction_bits = single ? 23 : 52, degree = single ? 7 : 13;
        constexpr Real rounder = Real(1.5) * (Integer(1) << fraction_bits);
        x = min(all(40), max(all(-40), x));
        const V shifted = x * log2_e + rounder, n = shifted - rounder;
        const V rest = x - n * ln2_high - n * ln2_low;
        constexpr Real last = [] {
            double inverse_factorial = 1;
            for (int k = 2; k <= degree; ++k)
                inverse_factorial /= k;
            return Real(inverse_factorial);
        }();
        V series = all(last);
        double coefficient = last;
        DPAOT_UNROLL for (int k = degree; k > 0; --k) {
            coefficient *= k;
            series = series * rest + (k <= 2 ? Real(1) : Real(coefficient));
        }
        const Bits exponent = Bits(shifted) - Bits(all(rounder)) + (single ? 127 : 1023);
        return series * V(exponent << fraction_bits);
    }

    // exp(x) = power (even + odd) / (even - odd), by a Pade approximant. A function that divides anyway gets
    // that quotient for free, and so needs half the terms of `exp`.
    struct Quotient {
        V power, even, odd;
    };

    static DPAOT_INLINE Quotient exp_quotient(V x) {
        constexpr int fraction_bits = single ? 23 : 52;
        constexpr Real rounder = Real(1.5) * (Integer(1) << fraction_bits) + (single ? 127 : 1023);
        x = min(all(40), max(all(-40), x));
        const V shifted = x * log2_e + rounder, n = shifted - rounder;
        const V rest = x - n * ln2_high - n * ln2_low, square = rest * rest;
        typedef std::make_unsigned_t<Integer> Unsigned __attribute__((vector_size(vector_bytes)));
        const V power = V(Unsigned(shifted) << fraction_bits);
        if constexpr (single) {
            return {power, 120 + 12 * square, rest * (60 + square)};
        } else {
            return {power, 665280 + square * (75600 + square * (840 + square)),
                    rest * (332640 + square * (10080 + square * 42))};
        }
    }

    static DPAOT_INLINE V sigmoid(V x) {
        const Quotient e = exp_quotient(x);
        const V above = e.power * (e.even + e.odd);
        return above / (above + (e.even - e.odd));
    }

    static DPAOT_INLINE V tanh(V x) {
        const Quotient e = exp_quotient(x + x);
        const V less = e.power - 1, more = e.power + 1;
        return (less * e.even + more * e.odd) / (more * e.even + less * e.odd);
    }

    // log(1 + x) = 2 atanh(x / (2 + x)), for x from 0 to 1.
    static DPAOT_INLINE V log1p(V x) {
        const V z = x / (2 + x);
        V series{};
        for (int k = single ? 15 : 35; k > 0; k -= 2)
            series = series * z * z + Real(2) / Real(k);
        return series * z;
    }

    template <Activation kind>
    static DPAOT_INLINE V activate(V x, Real threshold, V& slope) {
        const V zero{}, one = all(1);
        if constexpr (kind == Activation::tanh) {
            const V y = tanh(x);
            slope = 1 - y * y;
            return y;
        } else if constexpr (kind == Activation::gelu) {
            constexpr Real scale = Real(2 * 0.7978845608028654), cubic = Real(0.044715);
            const V s = sigmoid(scale * x * (1 + cubic * x * x));
            slope = s + x * s * (1 - s) * scale * (1 + 3 * cubic * x * x);
            return x * s;
        } else if constexpr (kind == Activation::relu) {
            slope = x > 0 ? one : zero;
            return x * slope;
        } else if constexpr (kind == Activation::relu6) {
            slope = (x > 0) & (x < 6) ? one : zero;
            return min(all(6), max(zero, x));
        } else if constexpr (kind == Activation::softplus) {
            slope = x > 20 ? one : sigmoid(x);
            return x > 20 ? x : max(zero, x) + log1p(exp(min(x, -x)));
        } else if constexpr (kind == Activation::sigmoid) {
            const V s = sigmoid(x);
            slope = s * (1 - s);
            return s;
        } else if constexpr (kind == Activation::silu) {
            const V s = sigmoid(x);
            slope = s * (1 + x * (1 - s));
            return x * s;
        } else if constexpr (kind == Activation::silut) {
            V low_slope;
            const V low = activate<Activation::silu>(min(all(threshold), x), 0, low_slope);
            const V rise = tanh(low_slope * max(zero, x - threshold));
            slope = low_slope * (1 - rise * rise);
            return low + rise;
        } else {
            slope = one;
            return x;
        }
    }
};

// Calls body with the activation as a compile-time constant.
template <int code = 0, class Body>
DPAOT_INLINE void with_activation(Activation kind, Body body) {
    if constexpr (code < int(Activation::count)) {
        if (int(kind) == code) return body(std::integral_constant<Activation, Activation(code)>());
        with_activation<code + 1>(kind, body);
    }
}

// Calls body with a count from 1 to `most` as a compile-time constant.
template <int most, class Body>
DPAOT_INLINE void with_count(int count, Body body) {
    if constexpr (most > 1) {
        if (count < most) return with_count<most - 1>(count, body);
    }
    body(std::integral_constant<int, most>());
}

}  // namespace
}  // namespace dpaot
