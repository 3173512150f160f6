/* Matrix products. A sum's order depends on the shapes alone, not on lanes or threads.
 *
 * A task copies a block of the right operand into panels, which stay in the second cache. Then it
 * multiplies a few rows of the left at a time with each panel, keeping that tile in registers.
 * Copying is also where float16 is widened, packed weights are unpacked and a convolution's patches
 * are gathered, so none of these ever exists as a whole. */

#include "row_products.h"

enum {
    TILE_VECTORS = 3,
    PANEL = TILE_VECTORS * LANES, /* Columns. */
    BLOCK_COLUMNS = 192,
    BLOCK_TERMS = 256,
    LINE = BLOCK_TERMS + 16, /* The room for one row's terms. */
    WORK_PER_TASK = 1 << 19,
    TASKS_PER_THREAD = 2,
    TERMS_PER_FETCH = 8,
    LINES_PER_FETCH = 6, /* At most, as more would hold up the arithmetic. */
    BAND = 8,            /* Terms that are copied together. */
};

/* A part of one matrix product. */
typedef struct {
    const char *left, *right; /* The corners of the whole matrices. */
    float *result;
    long matrix, row, rows, term, terms, column, columns;
} Block;

typedef struct {
    Product *product;
    /* Meanwhile it fetches what the next block begins with. Gives what it saw in the sums. */
    int (*multiply_block)(const Product *, Block, Block next, float *scratch);
    long row_unit, column_unit, block_terms;
    long row_pieces, column_pieces; /* The tasks of one matrix. */
} Tiling;

/* Memory that will be read next, to be fetched while the arithmetic goes on. */
typedef struct {
    const char *run;
    long at, bytes, stride, runs;
    long rate; /* Cache lines at a time. */
} Lookahead;

INLINE void fetch_some(Lookahead *ahead) {
    for (long line = 0; line < ahead->rate; line++) {
        __builtin_prefetch(ahead->run + ahead->at, 0, 2);
        if ((ahead->at += 64) < ahead->bytes) continue;
        ahead->at = 0, ahead->run += ahead->stride;
        if (!--ahead->runs) ahead->rate = 0;
    }
}

/* A rectangle of a matrix, to be fetched in so many turns. */
INLINE Lookahead lookahead(const View *view, const char *matrix, long row, long rows, long column,
                           long columns, long turns) {
    long down = view->strides[view->rank - 2], across = view->strides[view->rank - 1];
    long width = view->width;
    if (rows <= 0 || (across != width && down != width)) return (Lookahead){0};
    Lookahead ahead = {matrix + row * down + column * across, 0, columns * width, down, rows};
    if (across != width) ahead.bytes = rows * width, ahead.stride = across, ahead.runs = columns;
    ahead.bytes += (uintptr_t)ahead.run % 64;
    long lines = PIECES(ahead.bytes, 64) * ahead.runs;
    ahead.rate = MIN(PIECES(lines, MAX(turns, 1)), LINES_PER_FETCH);
    return ahead;
}

/* Writes 8 terms of 8 lines as 8 rows of a panel, which has that width. */
INLINE void transpose_square(const float *lines, float *panel, int width) {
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
        _mm256_storeu_ps(panel + at * width, _mm256_shuffle_ps(upper, lower, 0x44));
        _mm256_storeu_ps(panel + (at + 1) * width, _mm256_shuffle_ps(upper, lower, 0xEE));
    }
}

/* For a right operand that is stored column by column. */
static TARGET void copy_columns(const Product *product, Block block, float *panels, float *lines) {
    const View *right = &product->right;
    for (long first = 0; first < PIECES(block.columns, LANES) * LANES; first += 8) {
        for (int at = 0; at < 8; at++) {
            long column = block.column + first + at;
            float *line = lines + at * LINE;
            if (first + at >= block.columns) {
                memset(line, 0, LINE * sizeof(float));
            } else if (product->blocks) {
                unpack_blocks(product->blocks, column, block.term, block.terms, line);
            } else if (product->packed) {
                unpack_weights(product->packed, column, block.term, block.terms, line);
            } else {
                long down = right->strides[right->rank - 2];
                const char *top = block.right + column * right->strides[right->rank - 1];
                read_run(line, top + block.term * down, down, block.terms, right->is_half);
            }
        }
        float *panel = panels + first / PANEL * PANEL * BLOCK_TERMS + first % PANEL;
        for (long term = 0; term < block.terms; term += 8)
            transpose_square(lines + term, panel + term * PANEL, PANEL);
    }
}

/* Copies the same few elements of each term, to lanes from `lane` on. Lane 0 clears the rest. */
INLINE void copy_lanes(float *to, int lane, const char *const *terms, int term_count, long offset,
                       long stride, long count, int is_half) {
    for (int term = 0; term < term_count; term++, to += PANEL) {
        Floats some = read_spaced(terms[term] + offset, stride, count, is_half);
        lane ? store_first(to + lane, some, count) : store(to, some);
    }
}

/* For one that is stored row by row. A row of patches is in several runs. */
static TARGET void copy_rows(const Product *product, Block block, float *panels) {
    const View *right = &product->right;
    int last = right->rank - 1, first_term_axis = product->left.rank - 2, is_half = right->is_half;
    int first_column_axis = right->rank == product->left.rank ? last : last - 1;
    long length = right->shape[last], across = right->strides[last];
    const char *terms[BLOCK_TERMS];
    for (long term = 0; term < block.terms; term++)
        terms[term] = block.right + block.column / length * right->strides[last - 1] +
                      offset_of(right, first_term_axis, first_column_axis, block.term + term);
    for (long term = 0; term < block.terms; term += BAND) {
        long run = 0, at = block.column % length, band = MIN(BAND, block.terms - term);
        for (long column = 0, count; column < block.columns; column += count) {
            int lane = column % LANES;
            count = MIN(MIN(LANES - lane, length - at), block.columns - column);
            float *to = panels + column / PANEL * PANEL * BLOCK_TERMS + term * PANEL;
            to += column % PANEL - lane;
            long offset = run + at * across;
            /* The usual cases are compiled apart. */
            if (count == LANES && across == 4 && !is_half)
                copy_lanes(to, 0, terms + term, band, offset, 4, LANES, 0);
            else if (count == LANES && across == 2 && is_half)
                copy_lanes(to, 0, terms + term, band, offset, 2, LANES, 1);
            else if (count < LANES && across == 4 && !is_half)
                copy_lanes(to, lane, terms + term, band, offset, 4, count, 0);
            else
                copy_lanes(to, lane, terms + term, band, offset, across, count, is_half);
            if ((at += count) == length) at = 0, run += right->strides[last - 1];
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
#ifdef __clang__ /* Or it would start on the next row early, and run out of registers. */
        UNROLLED for (int at = 0; at < vectors; at++) __asm__ volatile("" : "+v"(sums[row][at]));
#endif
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
    while (lines + TERMS_PER_FETCH <= end) {
        fetch_some(&left), fetch_some(&right);
        UNROLLED for (int turn = 0; turn < TERMS_PER_FETCH; turn++, lines++, panel += PANEL)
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

/* Where piece `number` of so many begins, if a length is cut evenly into multiples of `unit`. */
INLINE long cut(long length, long unit, long pieces, long number) {
    return MIN(PIECES(length, unit) * number / pieces * unit, length);
}

/* It has no rows if there is no such task. */
static TARGET Block first_block(const Tiling *tiling, long index) {
    const Product *product = tiling->product;
    long across = tiling->column_pieces, down = tiling->row_pieces;
    long matrix = index / (down * across), row = index / across % down, column = index % across;
    if (matrix == product->batch) return (Block){0};
    int batch_rank = product->left.rank - 2;
    Block block = {
        .left = product->left.data + offset_of(&product->left, 0, batch_rank, matrix),
        .right = product->right.data + offset_of(&product->right, 0, batch_rank, matrix),
        .result = product->result + matrix * product->rows * product->columns,
        .matrix = matrix,
        .row = cut(product->rows, tiling->row_unit, down, row),
        .terms = MIN(tiling->block_terms, product->terms),
        .column = cut(product->columns, tiling->column_unit, across, column),
    };
    block.rows = cut(product->rows, tiling->row_unit, down, row + 1) - block.row;
    block.columns = cut(product->columns, tiling->column_unit, across, column + 1) - block.column;
    return block;
}

static TARGET int multiply_block(const Product *product, Block block, Block next, float *scratch) {
    const View *left = &product->left, *right = &product->right;
    float *panels = scratch, *lines = scratch + BLOCK_TERMS * BLOCK_COLUMNS;
    long row_stride = left->strides[left->rank - 2], term_stride = left->strides[left->rank - 1];
    long turns = PIECES(block.columns, PANEL) * (block.terms / TERMS_PER_FETCH); /* In one line. */
    Tile tile = {.lines = lines, .terms = block.terms, .result_stride = product->columns};
    tile.adds = block.term > 0;

    int last = right->rank - 1, is_quantised = product->packed || product->blocks;
    int is_matrix = !is_quantised && right->rank == left->rank;
    int by_columns = is_matrix && labs(right->strides[last - 1]) < labs(right->strides[last]);
    if (is_quantised || by_columns) copy_columns(product, block, panels, lines);
    else copy_rows(product, block, panels);
    if (is_matrix)
        tile.right = lookahead(right, next.right, next.term, next.terms, next.column, next.columns,
                               turns * PIECES(block.rows, TILE_ROWS));
    for (long row = block.row, end = row + block.rows; row < end; row += TILE_ROWS) {
        const char *corner = block.left + row * row_stride + block.term * term_stride;
        tile.rows = MIN(TILE_ROWS, end - row);
        for (int at = 0; at < TILE_ROWS; at++) /* Spare rows repeat the last. */
            read_run(lines + at * LINE, corner + MIN(at, tile.rows - 1) * row_stride, term_stride,
                     block.terms, left->is_half);
        Block soon = row + TILE_ROWS < end ? block : next;
        if (row + TILE_ROWS < end) soon.row = row + TILE_ROWS;
        tile.left = lookahead(left, soon.left, soon.row, MIN(TILE_ROWS, soon.rows), soon.term,
                              soon.terms, turns);
        for (long column = 0; column < block.columns; column += PANEL) {
            tile.panel = panels + column * BLOCK_TERMS;
            tile.result = block.result + row * product->columns + block.column + column;
            tile.columns = block.columns - column;
            multiply_any_tile(&tile);
        }
    }
    return seen_in(tile.peak);
}

static TARGET void tiles_task(void *job, long index, float *scratch) {
    const Tiling *tiling = job;
    Product *product = tiling->product;
    int seen = 0;
    for (Block block = first_block(job, index), next = block; next.terms > 0; block = next) {
        next.term += block.terms, next.terms = MIN(block.terms, product->terms - next.term);
        Block soon = next.terms > 0 ? next : first_block(job, index + 1);
        seen |= tiling->multiply_block(product, block, soon, scratch);
    }
    if (seen) product->seen |= seen;
}

static TARGET void multiply_in_blocks(Tiling *tiling, int threads) {
    Product *product = tiling->product;
    long work = product->batch * product->rows * product->terms * product->columns;
    long wanted = MIN(threads > 1 ? threads * TASKS_PER_THREAD : 1, work / WORK_PER_TASK), tasks;
    tiling->row_pieces = 1, tiling->column_pieces = PIECES(product->columns, BLOCK_COLUMNS);
    /* Small tasks even out the threads' speeds, but each copies both operands for itself. */
    while ((tasks = product->batch * tiling->row_pieces * tiling->column_pieces) < wanted ||
           (tasks < 4 * wanted && tasks % threads)) {
        long rows = product->rows / tiling->row_pieces;
        long columns = product->columns / tiling->column_pieces;
        int is_wide = columns >= 2 * MAX(PANEL, tiling->column_unit);
        int cuts_rows = rows >= 2 * tiling->row_unit && (rows > 2 * columns || !is_wide);
        /* Gathering patches is slow, and each piece of the rows would do it again. */
        if (cuts_rows && product->right.rank > product->left.rank && tasks % threads == 0) break;
        if (cuts_rows) tiling->row_pieces++;
        else if (is_wide) tiling->column_pieces++;
        else break;
    }
    product->seen |= run_tasks(tiles_task, tiling, tasks, threads);
}

static TARGET void multiply(Product *product, int threads) {
    Tiling tiling = {product, multiply_block, TILE_ROWS, LANES, BLOCK_TERMS};
    if (!multiply_few_rows(product, threads)) multiply_in_blocks(&tiling, threads);
}
