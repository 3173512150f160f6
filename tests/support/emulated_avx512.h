/* Included first, it lets avx512.c run on AVX2: each instruction in plain C, as Intel gives it. */

#define _GNU_SOURCE 1
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define target(features) target("avx2,fma,f16c")
#define __builtin_cpu_supports(feature) 1

typedef union {
    __m512 ps;
    __m512i epi;
    __m256 halves[2];
    __m128i quarters[4];
    float f[16];
    int32_t i[16];
    int16_t s16[32];
    int8_t s8[64];
    uint8_t u8[64];
} Wide;

/* A vector of the given type, each of whose fields is a formula in n, a, b and c. */
#define EACH(type, field, formula, ...)                                                            \
    ({                                                                                             \
        Wide given[3] = {__VA_ARGS__}, a = given[0], b = given[1], c = given[2], made;             \
        for (int n = 0; n < sizeof(made.field) / sizeof(made.field[0]); n++)                       \
            made.field[n] = formula;                                                               \
        made.type;                                                                                 \
    })
#define F(x) {.ps = (x)}
#define I(x) {.epi = (x)}
#define Q(x) {.quarters = {(x)}}
#define ANY(x) {.f = {(x)}}

/* Within each quarter, the elements of one half of a and of b by turns. */
#define UNPACK(field, each, half, x, y)                                                            \
    EACH(epi, field, (n % 2 ? b : a).field[n / each * each + half * each / 2 + n % each / 2],      \
         I(x), I(y))
#define DOT4(at) a.i[at] + (uint32_t)(PAIR(4 * at) + PAIR(4 * at + 2))
#define PAIR(at) b.u8[at] * c.s8[at] + b.u8[at + 1] * c.s8[at + 1]

#undef _mm512_setr_ps
#undef _mm512_setr_epi32
#define _mm512_setr_ps(...) ((Wide){.f = {__VA_ARGS__}}).ps
#define _mm512_setr_epi32(...) ((Wide){.i = {__VA_ARGS__}}).epi
#define _mm512_set1_ps(x) EACH(ps, f, a.f[0], ANY(x))
#define _mm512_set1_epi32(x) EACH(epi, i, x)
#define _mm512_loadu_ps(from) ({ Wide read; memcpy(&read, from, 64); read.ps; })
#define _mm512_storeu_ps(to, x) memcpy(to, &(Wide)F(x), 64)
#define _mm512_maskz_loadu_ps(mask, from) EACH(ps, i, (mask) >> n & 1 ? ((int32_t *)from)[n] : 0)
#define _mm512_mask_storeu_ps(to, mask, x) memcpy(to, &(Wide)F(x), 4 * __builtin_popcount(mask))
#define _mm512_cvtph_ps(x) EACH(ps, halves, _mm256_cvtph_ps(a.quarters[n]), {.halves = {(__m256)x}})
#define _mm512_cvtps_ph(x, how)                                                                    \
    (__m256i) EACH(halves[0], quarters, _mm256_cvtps_ph(a.halves[n % 2], how), F(x))
#define _mm512_cvtepu8_epi32(x) EACH(epi, i, a.u8[n], Q(x))
#define _mm512_cvtepi8_epi32(x) EACH(epi, i, a.s8[n], Q(x))
#define _mm512_cvtepi32_epi8(x) EACH(quarters[0], u8, a.i[n % 16], I(x))
#define _mm512_permutexvar_ps(at, x) EACH(ps, i, b.i[a.i[n] & 15], I(at), F(x))
#define _mm512_permutexvar_epi32(at, x) EACH(epi, i, b.i[a.i[n] & 15], I(at), I(x))
#define _mm512_permutex2var_ps(x, at, y)                                                           \
    EACH(ps, i, (b.i[n] & 16 ? c : a).i[b.i[n] & 15], F(x), I(at), F(y))
#define _mm512_fmadd_ps(x, y, z)                                                                   \
    EACH(ps, halves, _mm256_fmadd_ps(a.halves[n], b.halves[n], c.halves[n]), F(x), F(y), F(z))
#define _mm512_sqrt_ps(x) EACH(ps, halves, _mm256_sqrt_ps(a.halves[n]), F(x))
#define _mm512_roundscale_ps(x, how) EACH(ps, halves, _mm256_round_ps(a.halves[n], how), F(x))
#define _mm512_max_ps(x, y) EACH(ps, halves, _mm256_max_ps(a.halves[n], b.halves[n]), F(x), F(y))
#define _mm512_min_ps(x, y) EACH(ps, halves, _mm256_min_ps(a.halves[n], b.halves[n]), F(x), F(y))
#define _mm512_max_epi32(x, y) EACH(epi, i, a.i[n] > b.i[n] ? a.i[n] : b.i[n], I(x), I(y))
#define _mm512_reduce_max_epi32(x)                                                                 \
    EACH(i[15], i, n && made.i[n - 1] > a.i[n] ? made.i[n - 1] : a.i[n], I(x))
#define _mm512_unpacklo_epi8(x, y) UNPACK(u8, 16, 0, x, y)
#define _mm512_unpackhi_epi8(x, y) UNPACK(u8, 16, 1, x, y)
#define _mm512_unpacklo_epi16(x, y) UNPACK(s16, 8, 0, x, y)
#define _mm512_unpackhi_epi16(x, y) UNPACK(s16, 8, 1, x, y)
#define _mm512_dpbusd_epi32(sums, x, y) EACH(epi, i, DOT4(n), I(sums), I(x), I(y))
