/* Products with one row, as in a decode step. Each weight is used once, so nothing is copied. */

#include <stdlib.h>

#include "blocks.h"

enum {
    BAND_TERMS = 64,
    BAND_COLUMNS = 4096,
    TASK_COLUMNS = 64,
    FEW_ROWS = 4,
};

typedef struct {
    Product *product;
    const float *row;
    float *result;
} RowProduct;

/* Weights stored row by row: sums a band of them, into that band's own row of the result. */
INLINE void sum_band(const RowProduct *job, long index, int is_half) {
    const Product *product = job->product;
    long pieces = PIECES(product->columns, BAND_COLUMNS), band = index / pieces;
    long first = index % pieces * BAND_COLUMNS, count = MIN(BAND_COLUMNS, product->columns - first);
    long down = product->right.strides[0], end = MIN((band + 1) * BAND_TERMS, product->terms);
    float *sums = job->result + band * PIECES(product->columns, SUMS) * SUMS + first;
    memset(sums, 0, PIECES(count, SUMS) * SUMS * sizeof(float));
    for (long term = band * BAND_TERMS; term < end; term += 8) {
        const char *weights = product->right.data + term * down + first * (is_half ? 2 : 4);
        const float *x = job->row + term;
        long at = 0;
        for (; term + 8 <= end && at + LANES <= count; at += LANES) {
            Floats sum = load(sums + at);
            UNROLLED for (int row = 0; row < 8; row++) {
                const char *from = weights + row * down;
                __builtin_prefetch(from + 8 * down + at * (is_half ? 2 : 4), 0, 2);
                sum = multiply_add(splat(x[row]), read_vector(from, at, LANES, is_half), sum);
            }
            store(sums + at, sum);
        }
        for (; at < count; at += LANES)
            for (int row = 0; row < MIN(8, end - term); row++) {
                Floats some = read_vector(weights + row * down, at, count - at, is_half);
                store(sums + at, multiply_add(splat(x[row]), some, load(sums + at)));
            }
    }
}

static TARGET void band_task(void *job, long index, float *scratch) {
    ((RowProduct *)job)->product->right.is_half ? sum_band(job, index, 1) : sum_band(job, index, 0);
}

/* Weights stored column by column. */
INLINE float sum_column(const float *row, const char *weights, long terms, int is_half) {
    Floats sums[SUM_VECTORS] = {0};
    for (long term = 0; term < terms; term += SUMS) {
        __builtin_prefetch(weights + term * (is_half ? 2 : 4) + 4096, 0, 2);
        UNROLLED for (int part = 0; part < SUM_VECTORS; part++) {
            long at = term + part * LANES;
            Floats some = read_vector(weights, at, terms - at, is_half);
            sums[part] = multiply_add(load(row + at), some, sums[part]);
        }
    }
    return total(sums);
}

INLINE float zero_of(const Packed *packed, long block) {
    return packed->zeros[packed->has_one_zero ? 0 : block];
}

/* The row has been sorted to match: for each 16 bytes, the low nibbles' terms, then the high. */
INLINE float sum_nibbles(const float *row, const Packed *packed, long column, long block_bytes) {
    Floats sums[SUM_VECTORS] = {0};
    long block = column * packed->blocks, end = block + packed->blocks;
    const uint8_t *bytes = packed->levels + block * block_bytes;
    const float *zeros = packed->zeros + (packed->has_one_zero ? 0 : block);
    for (; block < end; block++, zeros += !packed->has_one_zero) {
        Floats zero = splat(*zeros), scale = splat(packed->scales[block]);
        __builtin_prefetch(bytes + 2048);
        for (long at = 0; at < block_bytes; at += SUMS, bytes += SUMS, row += 2 * SUMS) {
            UNROLLED for (int part = 0; part < SUM_VECTORS; part++) {
                Integers levels = load_bytes(bytes + part * LANES);
                Floats low = nibble_less(levels, zero);
                Floats high = nibble_less((Integers)((Ints)levels >> 4), zero);
                const float *x = row + part * LANES;
                Floats pair = multiply_add(low, load(x), high * load(x + SUMS));
                sums[part] = multiply_add(pair, scale, sums[part]);
            }
        }
    }
    return total(sums);
}

INLINE float sum_bytes(const float *row, const Packed *packed, long column) {
    Floats sums[SUM_VECTORS] = {0};
    long block = column * packed->blocks, end = block + packed->blocks;
    const uint8_t *bytes = packed->levels + block * packed->block_bytes;
    for (; block < end; block++) {
        Floats zero = splat(zero_of(packed, block)), own[SUM_VECTORS] = {0};
        __builtin_prefetch(bytes + 2048);
        for (long at = 0; at < packed->block_bytes; at += SUMS, bytes += SUMS, row += SUMS)
            UNROLLED for (int part = 0; part < SUM_VECTORS; part++) {
                Floats steps = as_floats((Ints)load_bytes(bytes + part * LANES)) - zero;
                own[part] = multiply_add(steps, load(row + part * LANES), own[part]);
            }
        UNROLLED for (int part = 0; part < SUM_VECTORS; part++)
            sums[part] = multiply_add(own[part], splat(packed->scales[block]), sums[part]);
    }
    return total(sums);
}

/* Writes some weights of a column. `first` is a multiple of 32, and so is the room at `to`. */
INLINE void unpack_weights(const Packed *packed, long column, long first, long count, float *to) {
    const uint8_t *bytes = packed->levels + column * packed->blocks * packed->block_bytes;
    int per_byte = 8 / packed->bits;
    long at = first / per_byte, block = column * packed->blocks + at / packed->block_bytes;
    for (long done = 0, in_block = at % packed->block_bytes; done < count; at += 16) {
        __m128i both = _mm_loadu_si128((const __m128i *)(bytes + at)), mask = _mm_set1_epi8(15);
        __m128i low = both & mask, high = _mm_srli_epi16(both, 4) & mask;
        __m128i in_order[2] = {_mm_unpacklo_epi8(low, high), _mm_unpackhi_epi8(low, high)};
        if (per_byte == 1) in_order[0] = both;
        Floats zero = splat(zero_of(packed, block)), scale = splat(packed->scales[block]);
        UNROLLED for (int part = 0; part < 32; part += LANES) {
            if (part >= 16 * per_byte) break;
            Floats levels = as_floats((Ints)load_bytes((char *)in_order + part));
            store(to + done + part, (levels - zero) * scale);
        }
        done += 16 * per_byte;
        if ((in_block += 16) == packed->block_bytes) in_block = 0, block++;
    }
}

static TARGET void columns_task(void *any, long index, float *scratch) {
    const RowProduct *job = any;
    const Product *product = job->product;
    long end = MIN((index + 1) * TASK_COLUMNS, product->columns);
    if (product->blocks) {
        long first = index * TASK_COLUMNS;
        sum_blocks(product->blocks, job->row, product->terms, first, end, job->result);
        return;
    }
    for (long column = index * TASK_COLUMNS; column < end; column++) {
        const char *weights = product->right.data + column * product->right.strides[1];
        float *sum = job->result + column;
        const Packed *packed = product->packed;
        if (packed && packed->bits == 8) *sum = sum_bytes(job->row, packed, column);
        else if (packed && packed->block_bytes == 16) /* The usual size is compiled apart. */
            *sum = sum_nibbles(job->row, packed, column, 16);
        else if (packed) *sum = sum_nibbles(job->row, packed, column, packed->block_bytes);
        else if (product->right.is_half) *sum = sum_column(job->row, weights, product->terms, 1);
        else *sum = sum_column(job->row, weights, product->terms, 0);
    }
}

/* Reads a row of the left operand, in the order in which the weights want it. `to` holds zeros. */
INLINE void read_row(const Product *product, long row, float *to) {
    const View *left = &product->left;
    const char *from = left->data + row * left->strides[0];
    int is_sorted = product->packed && product->packed->bits == 4;
    if (!is_sorted && left->strides[1] == sizeof(float) && !left->is_half) {
        memcpy(to, from, product->terms * sizeof(float));
        return;
    }
    for (long term = 0; term < product->terms; term++) {
        long at = is_sorted ? term / 32 * 32 + term % 2 * 16 + term % 32 / 2 : term;
        to[at] = read_one(from + term * left->strides[1], left->is_half);
    }
}

/* Gives 0, having done nothing, if the product is not of this kind. */
static TARGET int multiply_few_rows(Product *product, int threads) {
    const View *right = &product->right;
    const Packed *packed = product->packed;
    long width = right->is_half ? 2 : 4, columns = product->columns;
    int is_quantised = packed || product->blocks;
    if (product->rows > (packed ? FEW_ROWS : 1) || (!is_quantised && right->rank != 2)) return 0;
    int by_columns = is_quantised || right->strides[0] == width;
    if (!by_columns && right->strides[1] != width) return 0;

    long room = packed ? 2 * packed->blocks * packed->block_bytes : product->terms + SUMS;
    long bands = by_columns ? 0 : PIECES(product->terms, BAND_TERMS);
    long band_length = PIECES(columns, SUMS) * SUMS;
    room = PIECES(room, SUMS) * SUMS; /* So that no vector lies across two cache lines. */
    float *row = aligned_alloc(64, (room + bands * band_length) * sizeof(float));
    if (!row) return product->seen |= OUT_OF_MEMORY;
    memset(row, 0, room * sizeof(float));
    for (long number = 0; number < product->rows; number++) {
        read_row(product, number, row);
        float *result = product->result + number * columns, *sums = row + room;
        RowProduct job = {product, row, by_columns ? result : sums};
        if (by_columns) {
            product->seen |= run_tasks(columns_task, &job, PIECES(columns, TASK_COLUMNS), threads);
            continue;
        }
        product->seen |= run_tasks(band_task, &job, bands * PIECES(columns, BAND_COLUMNS), threads);
        for (long at = 0; at < columns; at += LANES) {
            Floats sum = load(sums + at);
            for (long band = 1; band < bands; band++) sum += load(sums + band * band_length + at);
            store_first(result + at, sum, MIN(LANES, columns - at));
        }
    }
    free(row);
    product->seen |= survey((char *)product->result, product->rows * columns, 0);
    return 1;
}
