/* Products with one row, as in a decode step. Each weight is used once, so nothing is copied. */

#include <stdlib.h>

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

INLINE float zero_of(const Nibbles *nibbles, long block) {
    return nibbles->zeros[nibbles->has_one_zero ? 0 : block];
}

/* The row has been sorted to match: for each 16 bytes, the low nibbles' terms, then the high. */
INLINE float sum_nibbles(const float *row, const Nibbles *nibbles, long column, long block_bytes) {
    Floats sums[SUM_VECTORS] = {0};
    long block = column * nibbles->blocks, end = block + nibbles->blocks;
    const uint8_t *bytes = nibbles->levels + block * block_bytes;
    const float *zeros = nibbles->zeros + (nibbles->has_one_zero ? 0 : block);
    for (; block < end; block++, zeros += !nibbles->has_one_zero) {
        Floats zero = splat(*zeros), scale = splat(nibbles->scales[block]);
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

/* Writes some weights of a column. `first` is a multiple of 32, and so is the room at `to`. */
INLINE void unpack_nibbles(const Nibbles *nibbles, long column, long first, long count, float *to) {
    const uint8_t *bytes = nibbles->levels + column * nibbles->blocks * nibbles->block_bytes;
    for (long at = first / 2; 2 * at < first + count; at += 16, to += 32) {
        long block = column * nibbles->blocks + at / nibbles->block_bytes;
        __m128i both = _mm_loadu_si128((const __m128i *)(bytes + at)), mask = _mm_set1_epi8(15);
        __m128i low = both & mask, high = _mm_srli_epi16(both, 4) & mask;
        __m128i in_order[2] = {_mm_unpacklo_epi8(low, high), _mm_unpackhi_epi8(low, high)};
        UNROLLED for (int part = 0; part < 32; part += LANES) {
            Floats levels = as_floats((Ints)load_bytes((char *)in_order + part));
            store(to + part, (levels - zero_of(nibbles, block)) * nibbles->scales[block]);
        }
    }
}

static TARGET void columns_task(void *any, long index, float *scratch) {
    const RowProduct *job = any;
    const Product *product = job->product;
    long end = MIN((index + 1) * TASK_COLUMNS, product->columns);
    for (long column = index * TASK_COLUMNS; column < end; column++) {
        const char *weights = product->right.data + column * product->right.strides[1];
        float *sum = job->result + column;
        const Nibbles *nibbles = product->nibbles;
        /* The usual size of a block is compiled apart. */
        if (nibbles && nibbles->block_bytes == 16) *sum = sum_nibbles(job->row, nibbles, column, 16);
        else if (nibbles) *sum = sum_nibbles(job->row, nibbles, column, nibbles->block_bytes);
        else if (product->right.is_half) *sum = sum_column(job->row, weights, product->terms, 1);
        else *sum = sum_column(job->row, weights, product->terms, 0);
    }
}

/* Reads a row of the left operand, in the order in which the weights want it. `to` holds zeros. */
INLINE void read_row(const Product *product, long row, float *to) {
    const View *left = &product->left;
    const char *from = left->data + row * left->strides[0];
    for (long term = 0; term < product->terms; term++) {
        long at = product->nibbles ? term / 32 * 32 + term % 2 * 16 + term % 32 / 2 : term;
        to[at] = read_one(from + term * left->strides[1], left->is_half);
    }
}

/* Gives 0, having done nothing, if the product is not of this kind. */
static TARGET int multiply_few_rows(Product *product, int threads) {
    const View *right = &product->right;
    const Nibbles *nibbles = product->nibbles;
    long width = right->is_half ? 2 : 4, columns = product->columns;
    if (product->rows > (nibbles ? FEW_ROWS : 1) || (!nibbles && right->rank != 2)) return 0;
    int by_columns = nibbles || right->strides[0] == width;
    if (!by_columns && right->strides[1] != width) return 0;

    long room = nibbles ? 2 * nibbles->blocks * nibbles->block_bytes : product->terms + SUMS;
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
