// What the kernels of lanes.h share.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "../simd.h"
#include "lanes.h"

namespace dpaot::lanes {
namespace {

template <class Real>
struct Vectors : Simd<Real> {
    using S = Simd<Real>;
    using S::lanes;
    using typename S::Bits;
    using typename S::V;

    static constexpr size_t tile_size = tile_slots * lanes;

    // The end of the span in a row of that form, in steps of `tile_size`.
    static DPAOT_INLINE size_t span_end(Form form, const Workspace<Real>& work) {
        return form == Form::singles ? 1 : size_t(work.span) * tile_size;
    }

    static DPAOT_INLINE Bits load_mask(const Mask<Real>* from) {
        Bits mask;
        __builtin_memcpy(&mask, from, sizeof mask);
        return mask;
    }

    static DPAOT_INLINE V masked(V value, const Mask<Real>* mask) { return V(Bits(value) & load_mask(mask)); }

    // Otherwise the compiler loads it again for each use, and the loads become the limit.
    static DPAOT_INLINE void keep_in_register([[maybe_unused]] V& value) {
#if defined(__AVX2__)
        asm("" : "+v"(value));
#endif
    }

    // The processor looks ahead too little to overlap long chains of arithmetic, so kernels advance several in turn.
    // This keeps the compiler from undoing that.
    static DPAOT_INLINE void keep_in_order([[maybe_unused]] V& value) {
#if defined(__AVX2__)
        asm volatile("" : "+v"(value));
#endif
    }

    // With constant bounds, the compiler would compare and blend. A NaN stays a NaN.
    static DPAOT_INLINE V clamp(V x, Real low, Real high) {
        V lowest = S::all(low), highest = S::all(high);
        keep_in_register(lowest);
        keep_in_register(highest);
        return S::min(highest, S::max(lowest, x));
    }

    static DPAOT_INLINE bool any(Bits mask) {
#if defined(__AVX512F__)
        return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)) != 0;
#elif defined(__AVX2__)
        return _mm256_movemask_ps(__m256(mask)) != 0;
#else
        Mask<Real> found = 0;
        for (int l = 0; l < lanes; ++l)
            found |= mask[l];
        return found != 0;
#endif
    }

    // From one slot of a row to the next.
    static DPAOT_INLINE size_t step_of(int32_t row, int32_t first_tile) { return row >= first_tile ? lanes : 0; }
};

// Calls body with the number of vectors in a row of that form, as a compile-time constant.
template <class Body>
DPAOT_INLINE void with_slots(Form form, Body body) {
    if (form == Form::singles) return body(std::integral_constant<int, 1>());
    body(std::integral_constant<int, tile_slots>());
}

template <class Body>
DPAOT_INLINE void with_flag(bool flag, Body body) {
    if (flag) return body(std::true_type());
    body(std::false_type());
}

}  // namespace
}  // namespace dpaot::lanes
