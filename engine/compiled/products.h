/* Matrix products. A sum's order depends on the shapes alone, not on lanes or threads.
 *
 * A task copies a block of the right operand into panels, which stay in the second cache. Then it
 * multiplies a few rows of the left at a time with each panel, keeping that tile in registers.
 * Copying is also where float16 is widened, 4 bits are unpacked and a convolution's patches are
 * gathered, so none of these ever exists as a whole. */

#include "row_products.h"

enum {
    TILE_VECTORS = 3,
    PANEL = TILE_VECTORS * LANES, /* Columns. */
    BLOCK_COLUMNS = 384,
    BLOCK_TERMS = 256,
    LINE = BLOCK_TERMS + 16, /* The room for one row's terms. */
    WORK_PER_THREAD = 1 << 19,
};

typedef struct {
    Product *product;
    long rows, columns, row_pieces, column_pieces; /* Of one task, and the tasks of one matrix. */
} Tiling;

/* Memory that will be read next, to be fetched while the arithmetic goes on. */
typedef struct {
    const char *run;
    long at, bytes, stride, runs;
} Lookahead;

INLINE void fetch_a_line(Lookahead *ahead) {
    if (ahead->runs <= 0) return;
    __builtin_prefetch(ahead->run + ahead->at, 0, 2);
    if ((ahead->at += 64) >= ahead->bytes)
        ahead->at = 0, ahead->run += ahead->stride, ahead->runs--;
}

INLINE Lookahead lookahead(const View *matrix, const char *corner, long rows, long columns) {
    long down = matrix->strides[matrix->rank - 2], across = matrix->strides[matrix->rank - 1];
    long width = matrix->is_half ? 2 : 4;
    if (rows <= 0) return (Lookahead){0};
    if (across == width) return (Lookahead){corner, 0, columns * width + 63, down, rows};
    return (Lookahead){corner, 0, rows * width + 63, across, down == width ? columns : 0};
}

/* Writes 8 terms of 8 lines as 8 rows of a panel. */
INLINE void transpose_square(const float *lines, float *panel) {
    __m256 rows[8], pairs[8];
    UNROLLED for (int at = 0; at < 8; at++) {
        const float *from = lines + at % 4 * LINE + at / 4 * 4;
        rows[at] = _mm256_loadu2_m128(from + 4 * LINE, from);
    }
    UNROLLED for (int at = 0; at < 8; at += 2) {
        pairs[at] = _mm256_unpacklo_ps(rows[at], rows[at + 1]);
        pairs[at + 1] = _mm256_unpackhi_ps(rows[at], rows[at + 1]);
    }
    UNROLLED for (int at = 0; at < 8; at += 2) {
        __m256 upper = pairs[at / 4 * 4 + at / 2 % 2], lower = pairs[at / 4 * 4 + at / 2 % 2 + 2];
        _mm256_storeu_ps(panel + at * PANEL, _mm256_shuffle_ps(upper, lower, 0x44));
        _mm256_storeu_ps(panel + (at + 1) * PANEL, _mm256_shuffle_ps(upper, lower, 0xEE));
    }
}

typedef struct {
    long term, terms, column, columns;
} Block;

/* For a right operand that is stored column by column. */
static TARGET void copy_columns(const Product *product, const char *matrix, Block block,
                                float *panels, float *lines) {
    const View *right = &product->right;
    for (long first = 0; first < PIECES(block.columns, LANES) * LANES; first += 8) {
        for (int at = 0; at < 8; at++) {
            long column = block.column + first + at;
            float *line = lines + at * LINE;
            if (first + at >= block.columns) {
                memset(line, 0, LINE * sizeof(float));
            } else if (product->nibbles) {
                unpack_nibbles(product->nibbles, column, block.term, block.terms, line);
            } else {
                long down = right->strides[right->rank - 2];
                const char *top = matrix + column * right->strides[right->rank - 1];
                read_run(line, top + block.term * down, down, block.terms, right->is_half);
            }
        }
        float *panel = panels + first / PANEL * PANEL * BLOCK_TERMS + first % PANEL;
        for (long term = 0; term < block.terms; term += 8)
            transpose_square(lines + term, panel + term * PANEL);
    }
}

/* For one that is stored row by row. A row of patches is in several runs. */
static TARGET void copy_rows(const Product *product, const char *matrix, Block block,
                             float *panels, float *line) {
    const View *right = &product->right;
    int last = right->rank - 1, first_term_axis = product->left.rank - 2;
    int first_column_axis = right->rank == product->left.rank ? last : last - 1;
    long length = right->shape[last], across = right->strides[last];
    long first_run = block.column / length, first_at = block.column % length;
    for (long term = 0; term < block.terms; term++) {
        const char *run = matrix + first_run * right->strides[last - 1] +
                          offset_of(right, first_term_axis, first_column_axis, block.term + term);
        for (long done = 0, at = first_at; done < block.columns; at = 0) {
            long count = MIN(length - at, block.columns - done);
            read_run(line + done, run + at * across, across, count, right->is_half);
            done += count, run += right->strides[last - 1];
        }
        store(line + block.columns, splat(0));
        for (long column = 0; column < block.columns; column += PANEL) {
            float *to = panels + column * BLOCK_TERMS + term * PANEL;
            UNROLLED for (int at = 0; at < PANEL; at += LANES)
                store(to + at, load(line + column + at));
        }
    }
}

typedef struct {
    const float *lines, *panel;
    float *result;
    long terms, rows, columns, result_stride;
    int adds; /* To the sums over earlier terms. */
    Lookahead left, right;
    Floats peak;
} Tile;

INLINE void add_term(Floats sums[TILE_ROWS][TILE_VECTORS], const float *lines, const float *panel,
                     int vectors) {
    Floats weights[TILE_VECTORS];
    UNROLLED for (int at = 0; at < vectors; at++) weights[at] = load(panel + at * LANES);
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        Floats x = splat(lines[row * LINE]);
        UNROLLED for (int at = 0; at < vectors; at++)
            sums[row][at] = multiply_add(x, weights[at], sums[row][at]);
    }
}

INLINE void multiply_tile(Tile *tile, int vectors) {
    Floats sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        UNROLLED for (int at = 0; at < vectors; at++) {
            sums[row][at] = splat(0);
            __builtin_prefetch(tile->result + row * tile->result_stride + at * LANES, 1);
        }
    }
    const float *lines = tile->lines, *panel = tile->panel, *end = lines + tile->terms;
    Lookahead left = tile->left, right = tile->right;
    while (lines + 4 <= end) {
        fetch_a_line(&left), fetch_a_line(&right);
        UNROLLED for (int turn = 0; turn < 4; turn++, lines++, panel += PANEL)
            add_term(sums, lines, panel, vectors);
    }
    for (; lines < end; lines++, panel += PANEL) add_term(sums, lines, panel, vectors);
    tile->left = left, tile->right = right;

    const long rows = tile->rows, columns = tile->columns, stride = tile->result_stride;
    const int adds = tile->adds;
    float *result = tile->result;
    Floats peak = tile->peak;
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        UNROLLED for (int at = 0; at < vectors; at++) {
            if (row >= rows) continue;
            float *to = result + row * stride + at * LANES;
            long count = at < vectors - 1 ? LANES : columns - at * LANES;
            Floats sum = sums[row][at];
            if (adds) sum += count >= LANES ? load(to) : load_first(to, count);
            count >= LANES ? store(to, sum) : store_first(to, sum, count);
            peak = raise_peak(peak, sum);
        }
    }
    tile->peak = peak;
}

/* Each width is compiled apart, so that the sums are in registers. */
static TARGET __attribute__((noinline)) void multiply_any_tile(Tile *tile) {
    if (tile->columns > 2 * LANES) multiply_tile(tile, 3);
    else if (tile->columns > LANES) multiply_tile(tile, 2);
    else multiply_tile(tile, 1);
}

static TARGET void tiles_task(void *job, long index, float *scratch) {
    const Tiling *tiling = job;
    Product *product = tiling->product;
    const View *left = &product->left, *right = &product->right;
    long matrix = index / (tiling->row_pieces * tiling->column_pieces);
    long first_row = index / tiling->column_pieces % tiling->row_pieces * tiling->rows;
    long end_row = MIN(first_row + tiling->rows, product->rows);
    Block block = {.column = index % tiling->column_pieces * tiling->columns};
    block.columns = MIN(tiling->columns, product->columns - block.column);

    int batch_rank = left->rank - 2, is_matrix = !product->nibbles && right->rank == left->rank;
    const char *lefts = left->data + offset_of(left, 0, batch_rank, matrix);
    const char *rights = right->data + offset_of(right, 0, batch_rank, matrix);
    long row_stride = left->strides[batch_rank], term_stride = left->strides[batch_rank + 1];
    long down = right->strides[batch_rank], across = right->strides[batch_rank + 1];
    float *results = product->result + matrix * product->rows * product->columns + block.column;
    float *panels = scratch, *lines = scratch + BLOCK_TERMS * BLOCK_COLUMNS;
    Tile tile = {.lines = lines, .result_stride = product->columns};

    for (; block.term < product->terms; block.term += BLOCK_TERMS) {
        tile.terms = block.terms = MIN(BLOCK_TERMS, product->terms - block.term);
        tile.adds = block.term > 0;
        if (product->nibbles || (is_matrix && labs(down) < labs(across)))
            copy_columns(product, rights, block, panels, lines);
        else
            copy_rows(product, rights, block, panels, lines);
        long next = block.term + BLOCK_TERMS;
        if (is_matrix)
            tile.right = lookahead(right, rights + next * down + block.column * across,
                                   MIN(BLOCK_TERMS, product->terms - next), block.columns);
        for (long row = first_row; row < end_row; row += TILE_ROWS) {
            const char *corner = lefts + row * row_stride + block.term * term_stride;
            tile.rows = MIN(TILE_ROWS, end_row - row);
            for (int at = 0; at < TILE_ROWS; at++) /* Spare rows repeat the last. */
                read_run(lines + at * LINE, corner + MIN(at, tile.rows - 1) * row_stride,
                         term_stride, block.terms, left->is_half);
            tile.left = lookahead(left, corner + TILE_ROWS * row_stride,
                                  MIN(TILE_ROWS, end_row - row - TILE_ROWS), block.terms);
            for (long column = 0; column < block.columns; column += PANEL) {
                tile.panel = panels + column * BLOCK_TERMS;
                tile.result = results + row * product->columns + column;
                tile.columns = block.columns - column;
                multiply_any_tile(&tile);
            }
        }
    }
    int seen = seen_in(tile.peak);
    if (seen) product->seen |= seen;
}

static TARGET void multiply(Product *product, int threads) {
    if (multiply_few_rows(product, threads)) return;
    long work = product->batch * product->rows * product->terms * product->columns;
    threads = MAX(MIN(threads, work / WORK_PER_THREAD), 1);
    long row_pieces = 1, column_pieces = PIECES(product->columns, BLOCK_COLUMNS);
    /* Cuts further until the threads have equal shares, or so many that it does not matter. */
    for (long tasks; (tasks = product->batch * row_pieces * column_pieces) < 8 * threads;) {
        if (tasks % threads == 0) break;
        if (product->rows / row_pieces > product->columns / column_pieces) row_pieces++;
        else column_pieces++;
    }
    Tiling tiling = {.product = product};
    tiling.rows = PIECES(product->rows, row_pieces * TILE_ROWS) * TILE_ROWS;
    tiling.columns = PIECES(product->columns, column_pieces * PANEL) * PANEL;
    tiling.row_pieces = PIECES(product->rows, tiling.rows);
    tiling.column_pieces = PIECES(product->columns, tiling.columns);
    long tasks = product->batch * tiling.row_pieces * tiling.column_pieces;
    product->seen |= run_tasks(tiles_task, &tiling, tasks, threads);
}
