/* The kernels on vectors of 16 floats. */

#include "kernels.h"

#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx2,fma,f16c")))
#define INLINE static inline __attribute__((always_inline)) TARGET

enum { LANES = 16, TILE_ROWS = 8 };
typedef __m512 Floats;
typedef __m512i Integers;

INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
INLINE Floats load(const void *from) { return _mm512_loadu_ps(from); }
INLINE void store(void *to, Floats x) { _mm512_storeu_ps(to, x); }
INLINE Floats load_first(const void *from, int count) {
    return _mm512_maskz_loadu_ps((1 << count) - 1, from);
}
INLINE void store_first(void *to, Floats x, int count) {
    _mm512_mask_storeu_ps(to, (1 << count) - 1, x);
}
INLINE Floats load_halves(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE void store_halves(void *to, Floats x) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
INLINE __m512i load_bytes(const void *from) { return _mm512_cvtepu8_epi32(_mm_loadu_si128(from)); }
INLINE __m512i load_signed_bytes(const void *from) {
    return _mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}
/* The low byte of each lane. */
INLINE void store_bytes(void *to, __m512i x) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8(x)); }
/* The low four bits of each lane as a number, less `zero`. */
INLINE Floats nibble_less(__m512i x, Floats zero) {
    Floats levels = _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    return _mm512_permutexvar_ps(x, levels - zero);
}
INLINE Floats even_lanes(Floats x, Floats y) {
    __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    return _mm512_permutex2var_ps(x, even, y);
}
INLINE Floats multiply_add(Floats x, Floats y, Floats z) { return _mm512_fmadd_ps(x, y, z); }
INLINE Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }
INLINE Floats round_to_even(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }
/* These two give y if either is NaN. */
INLINE Floats larger(Floats x, Floats y) { return _mm512_max_ps(x, y); }
INLINE Floats smaller(Floats x, Floats y) { return _mm512_min_ps(x, y); }
INLINE Floats larger_bits(Floats x, Floats y) {
    return (Floats)_mm512_max_epi32((__m512i)x, (__m512i)y);
}
INLINE int32_t largest_bits(Floats x) { return _mm512_reduce_max_epi32((__m512i)x); }

#include "vectors.h"

#include "chains.h"
#include "depthwise.h"
#include "folds.h"
#include "products.h"

/* Only the integer products need VNNI. Where it is missing, the module takes AVX2's. */
#undef TARGET
#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni,avx2,fma,f16c")))

/* A word is four terms of 8 bits. */
enum { DEPTH = 4, ONES = 0x01010101, LEVEL_VECTORS = 4 };

INLINE Integers splat_word(uint32_t x) { return _mm512_set1_epi32(x); }
INLINE Integers add_products(Integers sums, Integers left, Integers right) {
    return _mm512_dpbusd_epi32(sums, left, right);
}
INLINE Integers unsigned_words(const char *from, int flip) {
    return (Integers)load(from) ^ splat_word(flip * (uint32_t)ONES);
}
INLINE Integers signed_run(const char *from, int flip) { return unsigned_words(from, flip); }
INLINE void signed_words(const char *rows[DEPTH], long at, int flip, Integers *words) {
    /* Unpacking stays within each quarter of a vector, so the columns are dealt out first. */
    Integers dealt = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    Integers x[DEPTH];
    UNROLLED for (int row = 0; row < DEPTH; row++)
        x[row] = _mm512_permutexvar_epi32(dealt, unsigned_words(rows[row] + at, flip));
    Integers low[2] = {_mm512_unpacklo_epi8(x[0], x[1]), _mm512_unpacklo_epi8(x[2], x[3])};
    Integers high[2] = {_mm512_unpackhi_epi8(x[0], x[1]), _mm512_unpackhi_epi8(x[2], x[3])};
    words[0] = _mm512_unpacklo_epi16(low[0], low[1]);
    words[1] = _mm512_unpackhi_epi16(low[0], low[1]);
    words[2] = _mm512_unpacklo_epi16(high[0], high[1]);
    words[3] = _mm512_unpackhi_epi16(high[0], high[1]);
}

#include "levels.h"

const Kernels avx512_kernels = {
    "AVX-512", multiply, multiply_levels, run_chain, fold_rows, survey, unpack_blocks,
    convolve_depthwise,
};
