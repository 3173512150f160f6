/* The sum or the maximum of each row. */

enum { FOLD_ELEMENTS = 1 << 14 }; /* For one task. */

INLINE float row_sum(const float *row, long length) {
    Floats sums[SUM_VECTORS] = {0};
    for (long first = 0; first < length; first += SUMS)
        UNROLLED for (int part = 0; part < SUM_VECTORS; part++) {
            long at = first + part * LANES;
            sums[part] += read_vector((const char *)row, at, length - at, 0);
        }
    return total(sums);
}

/* Flips the negative floats, so that as integers all sort as their values do. It undoes itself. */
INLINE Floats sortable(Floats x) { return (Floats)((Ints)x ^ ((Ints)x >> 31 & MAGNITUDE_BITS)); }

/* A row has at least SUMS elements, so its last vector can overlap the one before. */
INLINE float row_maximum(const float *row, long length) {
    Floats last = load(row + length - LANES), best = sortable(last), peak = magnitude(last);
    for (long at = 0; at + LANES < length; at += LANES) {
        best = larger_bits(best, sortable(load(row + at)));
        peak = raise_peak(peak, load(row + at));
    }
    if (largest_bits(peak) > INFINITY_BITS) return __builtin_nanf("");
    return sortable((Floats)((Ints){0} + largest_bits(best)))[0];
}

static TARGET void fold_task(void *job, long index, float *scratch) {
    const Fold *fold = job;
    long length = fold->length, rows = PIECES(FOLD_ELEMENTS, length);
    for (long row = index * rows; row < MIN((index + 1) * rows, fold->rows); row++) {
        const float *from = fold->data + row * length;
        fold->result[row] =
            fold->operation == ADD ? row_sum(from, length) : row_maximum(from, length);
    }
}

static TARGET int fold_rows(Fold *fold, int threads) {
    long tasks = PIECES(fold->rows, PIECES(FOLD_ELEMENTS, fold->length));
    return run_tasks(fold_task, fold, tasks, MIN(threads, tasks / 2));
}
