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
/* The low four bits of each lane as a number, less `zero`. */
INLINE Floats nibble_less(__m256i x, Floats zero) {
    return _mm256_cvtepi32_ps(x & _mm256_set1_epi32(15)) - zero;
}
INLINE Floats even_lanes(Floats x, Floats y) {
    return (Floats)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(x, y, 0x88), 0xD8);
}
INLINE Floats multiply_add(Floats x, Floats y, Floats z) { return _mm256_fmadd_ps(x, y, z); }
INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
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
#include "folds.h"
#include "products.h"

const Kernels avx2_kernels = {"AVX2", multiply, run_chain, fold_rows, survey};
