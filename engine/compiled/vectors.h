/* What all kernels share, written once for any number of lanes. */

#include <string.h>

#define UNROLLED _Pragma("GCC unroll 16")

typedef int32_t Ints __attribute__((vector_size(sizeof(Floats))));

enum { MAGNITUDE_BITS = 0x7FFFFFFF, INFINITY_BITS = 0x7F800000 };

INLINE Floats as_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & MAGNITUDE_BITS); }
INLINE Floats with_sign_of(Floats x, Floats size) {
    return (Floats)(((Ints)x & ~MAGNITUDE_BITS) | (Ints)magnitude(size));
}
INLINE Floats choose(Ints condition, Floats yes, Floats no) {
    return (Floats)((condition & (Ints)yes) | (~condition & (Ints)no));
}

/* As integers, magnitudes sort with infinity above all numbers, and NaN above that. */
INLINE Floats raise_peak(Floats peak, Floats x) { return larger_bits(peak, magnitude(x)); }
INLINE int seen_in(Floats peak) {
    int32_t bits = largest_bits(peak);
    return bits > INFINITY_BITS ? HAS_NAN : bits == INFINITY_BITS ? HAS_INF : 0;
}

/* A long sum is taken in so many interleaved parts, whatever LANES is. */
enum { SUMS = 16, SUM_VECTORS = SUMS / LANES };

INLINE float total(const Floats parts[SUM_VECTORS]) {
    __m256 halves[2];
    memcpy(halves, parts, sizeof(halves));
    __m256 eight = halves[0] + halves[1];
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

INLINE float read_one(const char *from, int is_half) {
    uint16_t half;
    float single;
    if (is_half) return memcpy(&half, from, 2), _cvtsh_ss(half);
    return memcpy(&single, from, 4), single;
}

/* Element `at` and those after it, of which `count` exist. The other lanes are 0. */
INLINE Floats read_vector(const char *from, long at, long count, int is_half) {
    if (count >= LANES) return is_half ? load_halves(from + 2 * at) : load(from + 4 * at);
    if (count <= 0) return splat(0);
    if (!is_half) return load_first(from + 4 * at, count);
    uint16_t halves[LANES] = {0};
    memcpy(halves, from + 2 * at, 2 * count);
    return load_halves(halves);
}

/* The same for elements that are `stride` bytes apart. */
INLINE Floats read_spaced(const char *from, long stride, long count, int is_half) {
    if (stride == (is_half ? 2 : 4)) return read_vector(from, 0, count, is_half);
    if (stride == 8 && !is_half) { /* A window that moves by 2. */
        long reach = 2 * MIN(count, LANES) - 1;
        Floats first = read_vector(from, 0, reach, 0);
        return even_lanes(first, read_vector(from, LANES, reach - LANES, 0));
    }
    float some[LANES] = {0};
    for (long at = 0; at < MIN(count, LANES); at++, from += stride)
        some[at] = read_one(from, is_half);
    return load(some);
}

/* Copies elements as float32. It may write up to a vector past the last. */
INLINE void read_run(float *to, const char *from, long stride, long count, int is_half) {
    long at = 0;
    if (stride == 0)
        for (Floats same = splat(read_one(from, is_half)); at < count; at += LANES)
            store(to + at, same);
    else if (stride == 2 && is_half)
        for (; at + LANES <= count; at += LANES) store(to + at, load_halves(from + 2 * at));
    else if (stride == 4 && !is_half)
        for (; at + LANES <= count; at += LANES) {
            store(to + at, load(from + 4 * at));
            __asm__(""); /* Or the loop would become a call of memcpy, which is slow to start. */
        }
    for (; at < count; at += LANES)
        store(to + at, read_spaced(from + at * stride, stride, count - at, is_half));
}

/* Where an element is, given its number in row order over the axes from `first` to before `end`. */
INLINE long offset_of(const View *view, int first, int end, long number) {
    long offset = 0;
    for (int axis = end - 1; axis > first; axis--) {
        offset += number % view->shape[axis] * view->strides[axis];
        number /= view->shape[axis];
    }
    return end > first ? offset + number * view->strides[first] : 0;
}

static TARGET int survey(const char *data, long size, int is_half) {
    Floats peak = splat(0);
    for (long at = 0; at < size; at += LANES)
        peak = raise_peak(peak, read_vector(data, at, size - at, is_half));
    return seen_in(peak);
}
