/* Runs elementwise steps on one strip of elements after another, all in the nearest cache. */

#include "functions.h"

enum { STRIP = 512, REGISTER = STRIP + 16, AHEAD = 2 * STRIP, TASK_ELEMENTS = 32 * STRIP };

INLINE float *read_bytes(float *buffer, const char *from, long count) {
    memset((char *)buffer + count, *from, LANES);
    return memcpy(buffer, from, count);
}

/* Gives the elements from `start` as float32: where they are if it can, or else in `buffer`. */
static TARGET const float *read_strip(const View *view, long start, long count, float *buffer) {
    if (view->width == 1) /* Bytes stay bytes, until a step converts them. */
        return count == STRIP ? (float *)(view->data + start)
                              : read_bytes(buffer, view->data + start, count);
    int last = view->rank - 1;
    long length = view->shape[last], stride = view->strides[last];
    long row = last ? start / length : 0, at = start - row * length;
    for (long done = 0; done < count; row++, at = 0) {
        const char *from = view->data + offset_of(view, 0, last, row) + at * stride;
        long run = MIN(length - at, count - done);
        if (run == STRIP && stride == 4 && !view->is_half) return (const float *)from;
        read_run(buffer + done, from, stride, run, view->is_half);
        done += run;
    }
    /* Spare lanes repeat an element, so that they bring no NaN of their own. */
    for (long spare = count; spare % LANES; spare++) buffer[spare] = buffer[0];
    return buffer;
}

INLINE Floats maximum(Floats x, Floats y) { return choose(y != y, y, larger(y, x)); }
INLINE Floats minimum(Floats x, Floats y) { return choose(y != y, y, smaller(y, x)); }

#define X load(xs + at)
#define Y load(ys + at)
#define Z load(zs + at)
#define X_UINT8 as_floats((Ints)load_bytes((char *)xs + at))
#define X_INT8 as_floats((Ints)load_signed_bytes((char *)xs + at))
#define FOR_STRIP(formula)                                                                         \
    for (long at = 0; at < count; at += LANES) {                                                   \
        Floats value = formula;                                                                    \
        __builtin_prefetch(soon[0] + at, 0, 2), __builtin_prefetch(soon[1] + at, 0, 2);            \
        store(to + at, value);                                                                     \
        peak = raise_peak(peak, value);                                                            \
    }                                                                                              \
    return peak

/* Meanwhile it fetches two strips that will be needed soon. */
static TARGET Floats run_step(Step step, const float **registers, float *to, long count,
                              Floats peak, const float *first, const float *second) {
    const float *soon[] = {first, second};
    const float *xs = registers[step.x], *ys = registers[step.y], *zs = registers[step.z];
    _Alignas(64) float rest[STRIP];
    switch (step.operation) {
    case ADD: FOR_STRIP(X + Y);
    case SUBTRACT: FOR_STRIP(X - Y);
    case MULTIPLY: FOR_STRIP(X * Y);
    case DIVIDE: FOR_STRIP(X / Y);
    case MAXIMUM: FOR_STRIP(maximum(X, Y));
    case SQUARE: FOR_STRIP(X * X);
    case CUBE: FOR_STRIP(X * X * X);
    case NEGATE: FOR_STRIP(-X);
    case SQRT: FOR_STRIP(square_root(X));
    case EXP: FOR_STRIP(exponential(X));
    case TANH: FOR_STRIP(hyperbolic_tangent(X));
    case LOGISTIC: FOR_STRIP(1.f / (exponential(-X) + 1.f));
    case ERF: /* In three passes, as the processor overlaps only short ones. */
        for (long at = 0; at < count; at += LANES) store(rest + at, log_of_erf_rest(X));
        for (long at = 0; at < count; at += LANES) store(rest + at, exponential(load(rest + at)));
        FOR_STRIP(error_function(X, load(rest + at)));
    case ROUND: FOR_STRIP(round_to_even(X));
    case CLAMP: FOR_STRIP(minimum(maximum(Y, X), Z));
    case SELECT: FOR_STRIP(choose((Ints)load_bytes((char *)xs + at) != 0, Y, Z));
    case FROM_UINT8: FOR_STRIP(X_UINT8);
    case FROM_INT8: FOR_STRIP(X_INT8);
    case FROM_INT32: FOR_STRIP(as_floats((Ints)X));
    case DEQUANTIZE_UINT8: FOR_STRIP((X_UINT8 - Z) * Y);
    case DEQUANTIZE_INT8: FOR_STRIP((X_INT8 - Z) * Y);
    case QUANTIZE_UINT8:
    case QUANTIZE_INT8: {
        Floats lowest = splat(step.operation == QUANTIZE_INT8 ? -128 : 0), highest = lowest + 255;
        for (long at = 0; at < count; at += LANES) {
            Floats value = round_to_even(X / Y) + Z;
            Floats level = smaller(highest, larger(lowest, value));
            __builtin_prefetch(soon[0] + at, 0, 2), __builtin_prefetch(soon[1] + at, 0, 2);
            store_bytes((char *)to + at, (Integers)__builtin_convertvector(level, Ints));
            peak = raise_peak(peak, value);
        }
        return peak;
    }
    default: FOR_STRIP(X);
    }
}

/* Rounds to float16, into `halves` and also as float32 into `to`. */
INLINE Floats round_strip(const float *from, float *to, char *halves, long count, Floats peak) {
    for (long at = 0; at < count; at += LANES) {
        store_halves(halves + 2 * at, load(from + at));
        Floats rounded = load_halves(halves + 2 * at);
        store(to + at, rounded);
        peak = raise_peak(peak, rounded);
    }
    return peak;
}

/* As one number is, or a bias whose length fits the strips. */
INLINE int is_same_in_each_strip(const View *view) {
    if (view->strides[0] || view->rank > 2) return 0;
    return view->rank == 1 || (view->shape[1] % LANES == 0 && STRIP % view->shape[1] == 0);
}

static TARGET void chain_task(void *job, long index, float *scratch) {
    Chain *chain = job;
    const float *registers[MAX_REGISTERS];
    char halves[2 * STRIP];
    Floats peak = splat(0);
    Step last = chain->steps[chain->step_count - 1];
    int gives_bytes = last.operation == QUANTIZE_UINT8 || last.operation == QUANTIZE_INT8;
    int width = gives_bytes ? 1 : last.is_half ? 2 : 4;
    long first = index * TASK_ELEMENTS, end = MIN(first + TASK_ELEMENTS, chain->size);
    for (long start = first; start < end; start += STRIP) {
        long count = MIN(STRIP, end - start);
        const float *streams[MAX_REGISTERS + 1]; /* What is read and written in place. */
        int slot = 0, stream_count = 0;
        streams[stream_count++] = (float *)(chain->result + (start + AHEAD) * width);
        for (; slot < chain->operand_count; slot++) {
            const View *view = &chain->operands[slot];
            float *buffer = scratch + slot * REGISTER;
            if (start == first || !is_same_in_each_strip(view))
                registers[slot] = read_strip(view, start, count, buffer);
            if (registers[slot] != buffer && view->width == 4)
                streams[stream_count++] = registers[slot] + AHEAD;
        }
        for (int number = 0; number < chain->step_count; number++, slot++) {
            Step step = chain->steps[number];
            int is_last = number == chain->step_count - 1;
            int is_direct = is_last && count == STRIP;
            char *result = chain->result + start * width;
            float *to = is_direct && !step.is_half ? (float *)result : scratch + slot * REGISTER;
            const float *x = registers[step.x];
            if (step.operation != COPY || !step.is_half) {
                peak = run_step(step, registers, to, count, peak,
                                streams[2 * number % stream_count],
                                streams[(2 * number + 1) % stream_count]);
                x = to;
            }
            if (step.is_half) peak = round_strip(x, to, is_direct ? result : halves, count, peak);
            if (is_last && !is_direct)
                memcpy(result, step.is_half ? halves : (char *)to, count * width);
            registers[slot] = to;
        }
    }
    int seen = seen_in(peak);
    if (seen) chain->seen |= seen;
}

static TARGET void run_chain(Chain *chain, int threads) {
    long tasks = PIECES(chain->size, TASK_ELEMENTS);
    chain->seen |= run_tasks(chain_task, chain, tasks, MIN(threads, tasks / 2));
}
