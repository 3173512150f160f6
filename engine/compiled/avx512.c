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
/* These two give y if either is NaN. */
INLINE Floats larger(Floats x, Floats y) { return _mm512_max_ps(x, y); }
INLINE Floats smaller(Floats x, Floats y) { return _mm512_min_ps(x, y); }
INLINE Floats larger_bits(Floats x, Floats y) {
    return (Floats)_mm512_max_epi32((__m512i)x, (__m512i)y);
}
INLINE int32_t largest_bits(Floats x) { return _mm512_reduce_max_epi32((__m512i)x); }

#include "vectors.h"

#include "chains.h"
#include "folds.h"
#include "products.h"

const Kernels avx512_kernels = {"AVX-512", multiply, run_chain, fold_rows, survey};
