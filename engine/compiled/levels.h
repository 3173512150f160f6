/* Exact products of 8-bit integers, less their zero points. Sums wrap as int32 does.
 *
 * Blocks, panels and tiles are as for floats, but a lane is a word of DEPTH terms. The instructions
 * want the left unsigned and the right signed, so the other kind has its top bit flipped, and its
 * zero point moved to match. The zero points come off at the end:
 *
 *     sum (a - x)(b - y)  =  sum ab  -  x sum b  -  y sum (a - x)
 */

typedef uint32_t Words __attribute__((vector_size(sizeof(Integers))));

enum {
    LEVEL_ROWS = 6,
    LEVEL_PANEL = LEVEL_VECTORS * LANES,
    BLOCK_WORDS = 256,
    BLOCK_LEVELS = BLOCK_WORDS * DEPTH,
    PANEL_VECTORS = (BLOCK_WORDS + 1) * LEVEL_VECTORS, /* Odd, to spread panels over the cache. */
    LINE_VECTORS = BLOCK_WORDS / LANES + 1,
    WORDS_PER_FETCH = 8,
    TERMS_AHEAD = 12,
    TOP_BIT = 0x80,
};

typedef struct {
    Integers panels[BLOCK_COLUMNS / LEVEL_PANEL][PANEL_VECTORS];
    Integers lines[LEVEL_ROWS][LINE_VECTORS];
    Integers column_sums[BLOCK_COLUMNS / LANES];
    uint32_t column_zeros[BLOCK_COLUMNS];
    uint32_t row_sums[LEVEL_ROWS], row_zeros[LEVEL_ROWS]; /* These sums are less the zeros. */
    float columns[8][LINE]; /* Words, on their way into a panel. */
    char gathered[DEPTH][BLOCK_LEVELS];
    Lookahead ahead;
} LevelScratch;

_Static_assert(sizeof(LevelScratch) <= SCRATCH_FLOATS * sizeof(float), "it must fit");

INLINE void gather_bytes(char *to, const char *from, long stride, long count) {
    if (stride == 1) memcpy(to, from, count);
    else for (long at = 0; at < count; at++) to[at] = from[at * stride];
}

/* The terms in a row, filled up with zeros once flipped: where they are, or else in `spare`. */
INLINE const char *whole_vectors(const char *from, long stride, long terms, int flip, char *spare) {
    if (stride == 1 && terms % (LANES * DEPTH) == 0) return from;
    memset(spare + (PIECES(terms, LANES * DEPTH) - 1) * LANES * DEPTH, flip, LANES * DEPTH);
    gather_bytes(spare, from, stride, terms);
    return spare;
}

INLINE uint32_t sum_of_words(Integers words) {
    uint32_t sum = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) sum += ((Words)words)[lane];
    return sum;
}

/* The block's part of one row of the right operand, which can be read to the end of a panel. */
INLINE const char *right_levels(const Product *product, Block block, long term, char *spare) {
    const View *right = &product->right;
    int last = right->rank - 1, is_matrix = right->rank == product->left.rank;
    long length = right->shape[last], across = right->strides[last], at = block.column;
    const char *run = block.right;
    if (is_matrix) {
        run += term * right->strides[last - 1];
        /* With few rows, the last block's arithmetic was too short to fetch all of this one. */
        const char *soon = run + TERMS_AHEAD * right->strides[last - 1] + at;
        UNROLLED for (int byte = 0; byte <= BLOCK_COLUMNS; byte += 64)
            __builtin_prefetch(soon + MIN(byte, block.columns - 1));
    } else {
        run += offset_of(right, product->left.rank - 2, last - 1, term);
        run += at / length * right->strides[last - 1], at %= length;
    }
    if (across == 1 && at + PIECES(block.columns, LEVEL_PANEL) * LEVEL_PANEL <= length)
        return run + at;
    for (long done = 0; done < block.columns; at = 0, run += right->strides[last - 1]) {
        long count = MIN(length - at, block.columns - done);
        gather_bytes(spare + done, run + at * across, across, count);
        done += count;
    }
    return spare;
}

static TARGET void copy_right_levels(const Product *product, Block block, LevelScratch *scratch) {
    int flip = product->right_zeros.is_signed ? 0 : TOP_BIT;
    long panels = PIECES(block.columns, LEVEL_PANEL);
    memset(scratch->column_sums, 0, sizeof(scratch->column_sums));
    for (long word = 0; word * DEPTH < block.terms; word++) {
        const char *rows[DEPTH];
        UNROLLED for (int at = 0; at < DEPTH; at++) {
            long term = word * DEPTH + at;
            char *spare = scratch->gathered[at];
            rows[at] = term < block.terms ? right_levels(product, block, block.term + term, spare)
                                          : memset(spare, flip, BLOCK_COLUMNS);
        }
        for (long panel = 0; panel < panels; panel++) {
            Integers words[LEVEL_VECTORS], *sums = scratch->column_sums + panel * LEVEL_VECTORS;
            signed_words(rows, panel * LEVEL_PANEL, flip, words);
            UNROLLED for (int at = 0; at < LEVEL_VECTORS; at++) {
                scratch->panels[panel][word * LEVEL_VECTORS + at] = words[at];
                sums[at] = add_products(sums[at], splat_word(ONES), words[at]);
            }
        }
    }
}

/* For a right operand that is stored column by column, so that a word's terms are neighbours. */
static TARGET void copy_level_columns(const Product *product, Block block, LevelScratch *scratch) {
    int flip = product->right_zeros.is_signed ? 0 : TOP_BIT;
    long across = product->right.strides[product->right.rank - 1];
    long vectors = PIECES(block.terms, LANES * DEPTH);
    for (long first = 0; first < PIECES(block.columns, LEVEL_PANEL) * LEVEL_PANEL; first += 8) {
        for (int line = 0; line < 8; line++) {
            long column = MIN(first + line, block.columns - 1); /* Spare ones repeat the last. */
            const char *from = block.right + (block.column + column) * across + block.term;
            from = whole_vectors(from, 1, block.terms, flip, scratch->gathered[0]);
            Integers sums = splat_word(0);
            for (long at = 0; at < vectors; at++) {
                Integers words = signed_run(from + at * LANES * DEPTH, flip);
                store(scratch->columns[line] + at * LANES, (Floats)words);
                sums = add_products(sums, splat_word(ONES), words);
            }
            uint32_t sum = sum_of_words(sums);
            memcpy((uint32_t *)scratch->column_sums + first + line, &sum, sizeof(sum));
        }
        float *panel = (float *)scratch->panels[first / LEVEL_PANEL] + first % LEVEL_PANEL;
        for (long word = 0; word * DEPTH < block.terms; word += 8)
            transpose_square(*scratch->columns + word, panel + word * LEVEL_PANEL, LEVEL_PANEL);
    }
}

static TARGET void copy_left_levels(const Product *product, Block block, long row, int line,
                                    LevelScratch *scratch) {
    const View *left = &product->left;
    const Zeros *zeros = &product->left_zeros;
    int flip = zeros->is_signed ? TOP_BIT : 0;
    long stride = left->strides[left->rank - 1], vectors = PIECES(block.terms, LANES * DEPTH);
    const char *from = block.left + row * left->strides[left->rank - 2] + block.term * stride;
    from = whole_vectors(from, stride, block.terms, flip, scratch->gathered[0]);
    Integers sums = splat_word(0);
    for (long at = 0; at < vectors; at++) {
        Integers words = unsigned_words(from + at * LANES * DEPTH, flip);
        scratch->lines[line][at] = words;
        sums = add_products(sums, words, splat_word(ONES));
    }
    long number = zeros->count > 1 ? (block.matrix * product->rows + row) % zeros->count : 0;
    uint32_t zero = zeros->points[number] + flip, sum = sum_of_words(sums) - zero * block.terms;
    scratch->row_zeros[line] = zero, scratch->row_sums[line] = sum;
}

/* `tile` has the rows that are in the lines, and all the block's columns. */
INLINE void multiply_level_tiles(LevelScratch *scratch, Block tile, long stride, int height) {
    long words = PIECES(tile.terms, DEPTH);
    for (long first = 0; first < tile.columns; first += LEVEL_PANEL) {
        const Integers *panel = scratch->panels[first / LEVEL_PANEL];
        float *result = tile.result + tile.row * stride + tile.column + first;
        Integers sums[LEVEL_ROWS][LEVEL_VECTORS];
        UNROLLED for (int row = 0; row < height; row++)
            UNROLLED for (int at = 0; at < LEVEL_VECTORS; at++) {
                sums[row][at] = splat_word(0);
                __builtin_prefetch(result + row * stride + at * LANES, 1);
            }
        Lookahead ahead = scratch->ahead;
        for (long word = 0; word < words; word++, panel += LEVEL_VECTORS) {
            if (word % WORDS_PER_FETCH == 0) fetch_some(&ahead);
            UNROLLED for (int row = 0; row < height; row++) {
                uint32_t terms;
                memcpy(&terms, (char *)scratch->lines[row] + 4 * word, 4);
                UNROLLED for (int at = 0; at < LEVEL_VECTORS; at++)
                    sums[row][at] = add_products(sums[row][at], splat_word(terms), panel[at]);
            }
        }
        scratch->ahead = ahead;
        UNROLLED for (int at = 0; at < LEVEL_VECTORS; at++) {
            long column = first + at * LANES, count = tile.columns - column;
            Words column_sums = (Words)scratch->column_sums[column / LANES];
            Words column_zeros = (Words)load(scratch->column_zeros + column);
            UNROLLED for (int row = 0; row < height; row++) {
                if (row >= tile.rows || count <= 0) continue;
                float *to = result + row * stride + at * LANES;
                Words sum = (Words)sums[row][at] - scratch->row_zeros[row] * column_sums -
                            scratch->row_sums[row] * column_zeros;
                if (tile.term) sum += (Words)read_vector((char *)to, 0, count, 0);
                count >= LANES ? store(to, (Floats)sum) : store_first(to, (Floats)sum, count);
            }
        }
    }
}

/* Each height is compiled apart, so that the sums are in registers. */
static TARGET __attribute__((noinline)) void multiply_level_rows(LevelScratch *scratch, Block tile,
                                                                 long stride) {
    if (tile.rows > 4) multiply_level_tiles(scratch, tile, stride, 6);
    else if (tile.rows > 2) multiply_level_tiles(scratch, tile, stride, 4);
    else multiply_level_tiles(scratch, tile, stride, 2);
}

static TARGET int multiply_level_block(const Product *product, Block block, Block next,
                                       float *room) {
    LevelScratch *scratch = (LevelScratch *)room;
    const Zeros *zeros = &product->right_zeros;
    int rank = product->right.rank, is_matrix = rank == product->left.rank;
    if (is_matrix && product->right.strides[rank - 2] == 1)
        copy_level_columns(product, block, scratch);
    else
        copy_right_levels(product, block, scratch);
    for (long at = 0; at < block.columns; at++)
        scratch->column_zeros[at] = zeros->points[zeros->count > 1 ? block.column + at : 0] -
                                    (zeros->is_signed ? 0 : TOP_BIT);
    long tiles = PIECES(block.rows, LEVEL_ROWS) * PIECES(block.columns, LEVEL_PANEL);
    scratch->ahead = (Lookahead){0};
    if (is_matrix)
        scratch->ahead = lookahead(&product->right, next.right, next.term, next.terms, next.column,
                                   next.columns, tiles * block.terms / DEPTH / WORDS_PER_FETCH);
    Block tile = block;
    for (long end = block.row + block.rows; tile.row < end; tile.row += LEVEL_ROWS) {
        tile.rows = MIN(LEVEL_ROWS, end - tile.row);
        for (int line = 0; line < tile.rows; line++)
            copy_left_levels(product, block, tile.row + line, line, scratch);
        multiply_level_rows(scratch, tile, product->columns);
    }
    return 0;
}

static TARGET void multiply_levels(Product *product, int threads) {
    Tiling tiling = {product, multiply_level_block, LEVEL_ROWS, LEVEL_PANEL, BLOCK_LEVELS};
    multiply_in_blocks(&tiling, threads);
}
