// Picks the neighbours within a cutoff from a list that has a skin.
#pragma once

#if defined(__AVX512F__)
#include <immintrin.h>
#endif

#include "simd.h"

namespace dpaot {
namespace {

#if defined(__AVX512F__)

// Eight candidates at a time. Gathers are slow, so each position is loaded whole, and their squares are transposed.
int pick_within(const Candidates& list, int32_t* found) {
    const auto position = [&](int32_t j) { return _mm256_maskz_loadu_pd(0b0111, list.positions + 3 * size_t(j)); };
    const auto of_two = [](__m256d a, __m256d b) {
        return _mm512_maskz_insertf64x4(0xff, _mm512_castpd256_pd512(a), b, 1);
    };
    const __m512d center = of_two(position(list.center), position(list.center)), limit = _mm512_set1_pd(list.limit);
    using S = Simd<double>;
    int count = 0;
    for (int first = 0; first < list.count; first += 8) {
        const auto used = __mmask8(list.count - first < 8 ? (1 << (list.count - first)) - 1 : 0xff);
        const __m256i atoms = _mm256_maskz_loadu_epi32(used, list.entries + first) & _mm256_set1_epi32(list.mask);
        if (_mm256_cmpge_epu32_mask(atoms, _mm256_set1_epi32(list.n_atoms))) return -1;
        alignas(32) int32_t j[8];
        _mm256_store_si256(reinterpret_cast<__m256i*>(j), atoms);
        asm("" : "+m"(j));  // loads are cheaper than extracting each lane
        S::V squares[4];
        DPAOT_UNROLL for (int k = 0; k < 4; ++k) {
            const S::V vec = of_two(position(j[k]), position(j[k + 4])) - center;
            squares[k] = vec * vec;
        }
        const __mmask8 inside = _mm512_mask_cmp_pd_mask(used, S::row_sums<4>(squares), limit, _CMP_LE_OQ);
        const int n_inside = __builtin_popcount(inside);
        _mm256_mask_storeu_epi32(found + count, __mmask8((1 << n_inside) - 1),
                                 _mm256_maskz_compress_epi32(inside, atoms));
        count += n_inside;
    }
    return count;
}

#else

constexpr PickWithin pick_within = nullptr;

#endif

}  // namespace
}  // namespace dpaot
