/* Reads ggml's quantised weights, 32 at a time. No product here is rounded, so they have the bits
 * that the `gguf` package gives. */

enum { RUN = 32, RUN_VECTORS = RUN / LANES };

INLINE float half_at(const uint8_t *from) { return read_one((const char *)from, 1); }
INLINE __m256i run_at(const uint8_t *from) { return _mm256_loadu_si256((const __m256i *)from); }

/* Of each byte, the `mask` of the bits from `first` on. */
INLINE __m256i bits_of(__m256i bytes, int first, int mask) {
    return _mm256_srli_epi16(bytes, first) & _mm256_set1_epi8(mask);
}

/* The low halves of 16 bytes, and then the high ones. */
INLINE __m256i nibbles_at(const uint8_t *from) {
    __m128i both = _mm_loadu_si128((const __m128i *)from);
    return bits_of(_mm256_set_m128i(_mm_srli_epi16(both, 4), both), 0, 15);
}

/* A byte for each of 32 bits: 16 where it is set. */
INLINE __m256i fifth_bits_at(const uint8_t *from) {
    int32_t bits;
    memcpy(&bits, from, 4);
    const int64_t each = 0x0101010101010101;
    __m256i owners = _mm256_setr_epi64x(0, each, 2 * each, 3 * each);
    __m256i own = _mm256_set1_epi64x(0x8040201008040201);
    __m256i set = _mm256_shuffle_epi8(_mm256_set1_epi32(bits), owners) & own;
    return _mm256_cmpeq_epi8(set, own) & _mm256_set1_epi8(16);
}

INLINE __m256i less(__m256i levels, int zero) {
    return _mm256_sub_epi8(levels, _mm256_set1_epi8(zero));
}

/* The weights from `term` on, a multiple of RUN, in a row of blocks. */
INLINE void read_blocks(int type, const uint8_t *row, long term, Floats weights[RUN_VECTORS]) {
    long run = (unsigned long)term / RUN, part = run % 8;
    const uint8_t *block;
    __m256i levels;
    float scale, later_scale, shift = 0;
    if (type == BF16) {
        __m256i wide[RUN / 8];
        UNROLLED for (int at = 0; at < RUN / 8; at++) {
            __m128i some = _mm_loadu_si128((const __m128i *)(row + 2 * term) + at);
            wide[at] = _mm256_slli_epi32(_mm256_cvtepu16_epi32(some), 16);
        }
        UNROLLED for (int at = 0; at < RUN_VECTORS; at++)
            weights[at] = load((char *)wide + at * sizeof(Floats));
        return;
    } else if (type == Q8_0) {
        block = row + run * 34, scale = later_scale = half_at(block);
    } else if (type == Q4_0) {
        block = row + run * 18, scale = later_scale = half_at(block);
        levels = less(nibbles_at(block + 2), 8);
    } else if (type == Q5_0) {
        block = row + run * 22, scale = later_scale = half_at(block);
        levels = less(nibbles_at(block + 6) | fifth_bits_at(block + 2), 16);
    } else if (type == Q6_K) {
        block = row + run / 8 * 210;
        __m256i low = bits_of(run_at(block + part / 4 * 64 + part % 2 * 32), part % 4 / 2 * 4, 15);
        __m256i high = bits_of(run_at(block + 128 + part / 4 * 32), part % 4 * 2, 3);
        levels = less(low | _mm256_slli_epi16(high, 4), 32);
        const int8_t *scales = (const int8_t *)block + 192 + 2 * part;
        scale = half_at(block + 208) * scales[0], later_scale = half_at(block + 208) * scales[1];
    } else { /* Q4_K and Q5_K, where 12 bytes hold a scale and a minimum of 6 bits for each run. */
        int has_fifth = type == Q5_K;
        block = row + run / 8 * (has_fifth ? 176 : 144);
        const uint8_t *six = block + 4 + part % 4;
        int factor = part < 4 ? six[0] & 63 : (six[8] & 15) | six[0] >> 6 << 4;
        int minimum = part < 4 ? six[4] & 63 : six[8] >> 4 | six[4] >> 6 << 4;
        scale = later_scale = half_at(block) * factor, shift = half_at(block + 2) * minimum;
        levels = bits_of(run_at(block + (has_fifth ? 48 : 16) + part / 2 * 32), part % 2 * 4, 15);
        if (has_fifth) levels |= _mm256_slli_epi16(bits_of(run_at(block + 16), part, 1), 4);
    }
    const char *bytes = type == Q8_0 ? (const char *)block + 2 : (const char *)&levels;
    UNROLLED for (int at = 0; at < RUN_VECTORS; at++) {
        Floats steps = as_floats((Ints)load_signed_bytes(bytes + at * LANES));
        weights[at] = steps * splat(at * LANES < RUN / 2 ? scale : later_scale);
        if (type == Q4_K || type == Q5_K) weights[at] -= splat(shift);
    }
}

/* Calls a function whose first parameter is the type, so that each type is compiled apart. */
#define BY_TYPE(type, function, ...)                                                               \
    ((type) == Q8_0   ? function(Q8_0, __VA_ARGS__)                                                \
     : (type) == Q4_0 ? function(Q4_0, __VA_ARGS__)                                                \
     : (type) == Q5_0 ? function(Q5_0, __VA_ARGS__)                                                \
     : (type) == Q4_K ? function(Q4_K, __VA_ARGS__)                                                \
     : (type) == Q5_K ? function(Q5_K, __VA_ARGS__)                                                \
     : (type) == Q6_K ? function(Q6_K, __VA_ARGS__)                                                \
                      : function(BF16, __VA_ARGS__))

INLINE void write_blocks(int type, const uint8_t *row, long first, long count, float *to) {
    for (long done = 0; done < count; done += RUN) {
        Floats weights[RUN_VECTORS];
        read_blocks(type, row, first + done, weights);
        UNROLLED for (int at = 0; at < RUN_VECTORS; at++)
            store(to + done + at * LANES, weights[at]);
    }
}

static TARGET void unpack_blocks(const Blocks *blocks, long row, long first, long count,
                                 float *to) {
    BY_TYPE(blocks->type, write_blocks, blocks->data + row * blocks->row_bytes, first, count, to);
}

/* Two sums at once, so that neither waits for its last addition. Each has `sum_column`'s order. */
INLINE void sum_two(int type, const float *x, const uint8_t *rows[2], long terms, float sums[2]) {
    Floats parts[2][SUM_VECTORS] = {0};
    for (long term = 0; term < terms; term += RUN)
        UNROLLED for (int which = 0; which < 2; which++) {
            Floats weights[RUN_VECTORS];
            __builtin_prefetch(rows[which] + term * (type == BF16 ? 2 : 1) + 4096, 0, 2);
            read_blocks(type, rows[which], term, weights);
            UNROLLED for (int at = 0; at < RUN_VECTORS; at++) {
                Floats *part = &parts[which][at % SUM_VECTORS];
                *part = multiply_add(load(x + term + at * LANES), weights[at], *part);
            }
        }
    sums[0] = total(parts[0]), sums[1] = total(parts[1]);
}

static TARGET void sum_blocks(const Blocks *blocks, const float *x, long terms, long first,
                              long end, float *result) {
    for (long row = first; row < end; row += 2) {
        long other = MIN(row + 1, end - 1);
        const uint8_t *data = blocks->data;
        const uint8_t *rows[2] = {data + row * blocks->row_bytes, data + other * blocks->row_bytes};
        float sums[2];
        BY_TYPE(blocks->type, sum_two, x, rows, terms, sums);
        result[row] = sums[0], result[other] = sums[1];
    }
}
