/* The kernels on vectors of 8 floats. They give the same bits as those on 16. */

#include "kernels.h"

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define INLINE static inline __attribute__((always_inline)) TARGET

enum { LANES = 8, TILE_ROWS = 4 };
typedef __m256 Floats;
typedef __m256i Integers;

INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
INLINE Floats load(const void *from) { return _mm256_loadu_ps(from); }
INLINE void store(void *to, Floats x) { _mm256_storeu_ps(to, x); }
INLINE Floats load_first(const void *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}
INLINE void store_first(void *to, Floats x, int count) {
    _mm256_maskstore_ps(to, first_lanes(count), x);
}
INLINE Floats load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE void store_halves(void *to, Floats x) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
INLINE __m256i load_bytes(const void *from) { return _mm256_cvtepu8_epi32(_mm_loadl_epi64(from)); }
INLINE __m256i load_signed_bytes(const void *from) {
    return _mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}
/* The low byte of each lane. */
INLINE void store_bytes(void *to, __m256i x) {
    x = _mm256_shuffle_epi8(x, _mm256_set1_epi32(0x0C080400));
    __m128i low = _mm256_castsi256_si128(x), high = _mm256_extracti128_si256(x, 1);
    _mm_storel_epi64(to, _mm_unpacklo_epi32(low, high));
}
/* The low four bits of each lane as a number, less `zero`. */
INLINE Floats nibble_less(__m256i x, Floats zero) {
    return _mm256_cvtepi32_ps(x & _mm256_set1_epi32(15)) - zero;
}
INLINE Floats even_lanes(Floats x, Floats y) {
    return (Floats)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(x, y, 0x88), 0xD8);
}
INLINE Floats multiply_add(Floats x, Floats y, Floats z) { return _mm256_fmadd_ps(x, y, z); }
INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
INLINE Floats round_to_even(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
/* These two give y if either is NaN. */
INLINE Floats larger(Floats x, Floats y) { return _mm256_max_ps(x, y); }
INLINE Floats smaller(Floats x, Floats y) { return _mm256_min_ps(x, y); }
INLINE Floats larger_bits(Floats x, Floats y) {
    return (Floats)_mm256_max_epi32((__m256i)x, (__m256i)y);
}
INLINE int32_t largest_bits(Floats x) {
    x = larger_bits(x, _mm256_permute2f128_ps(x, x, 1));
    x = larger_bits(x, _mm256_permute_ps(x, 0x4E));
    return _mm256_extract_epi32((__m256i)larger_bits(x, _mm256_permute_ps(x, 0xB1)), 0);
}

#include "vectors.h"

#include "chains.h"
#include "depthwise.h"
#include "folds.h"
#include "products.h"

/* A word is two terms of 16 bits. The instruction that takes bytes would saturate. */
enum { DEPTH = 2, ONES = 0x00010001, LEVEL_VECTORS = 2 };

INLINE Integers splat_word(uint32_t x) { return _mm256_set1_epi32(x); }
INLINE Integers add_products(Integers sums, Integers left, Integers right) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(left, right));
}
INLINE __m128i flipped(const void *from, int flip) {
    return _mm_loadu_si128(from) ^ _mm_set1_epi8(flip);
}
/* Terms that follow each other. */
INLINE Integers unsigned_words(const char *from, int flip) {
    return _mm256_cvtepu8_epi16(flipped(from, flip));
}
INLINE Integers signed_run(const char *from, int flip) {
    return _mm256_cvtepi8_epi16(flipped(from, flip));
}
/* For a panel's columns from `at` on, a term from each row. */
INLINE void signed_words(const char *rows[DEPTH], long at, int flip, Integers *words) {
    __m128i first = flipped(rows[0] + at, flip), second = flipped(rows[1] + at, flip);
    words[0] = _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(first, second));
    words[1] = _mm256_cvtepi8_epi16(_mm_unpackhi_epi8(first, second));
}

#include "levels.h"

const Kernels avx2_kernels = {
    "AVX2", multiply, multiply_levels, run_chain, fold_rows, survey, unpack_blocks,
    convolve_depthwise,
};
