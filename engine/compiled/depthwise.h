/* A convolution in which each channel has a filter of its own, with the channels last. */

enum { CHANNEL_VECTORS = 4, DEPTHWISE_WORK_PER_TASK = 1 << 15 };

/* The taps that are not on padding at a position, and where the window begins. */
typedef struct {
    long first, end, corner;
} Reach;

INLINE Reach reach_at(const Sweep *sweep, long position) {
    Reach reach = {0, sweep->taps, position * sweep->stride - sweep->low};
    while (reach.first < reach.end && reach.corner + reach.first * sweep->dilation < 0)
        reach.first++;
    while (reach.first < reach.end &&
           reach.corner + (reach.end - 1) * sweep->dilation >= sweep->size)
        reach.end--;
    return reach;
}

/* Sums `count` channels of one pixel, in so many vectors. */
INLINE Floats sum_taps(const Depthwise *job, const float *image, const float *filters, float *to,
                       Reach down, Reach across, int vectors, long count, Floats peak) {
    Floats sums[CHANNEL_VECTORS] = {0};
    long channels = job->channels, step = job->across.dilation * channels;
    for (long row = down.first; row < down.end; row++) {
        long pixel = (down.corner + row * job->down.dilation) * job->across.size + across.corner;
        const float *x = image + pixel * channels + across.first * step;
        const float *w = filters + (row * job->across.taps + across.first) * channels;
        for (long tap = across.first; tap < across.end; tap++, x += step, w += channels)
            UNROLLED for (int at = 0; at < vectors; at++)
                sums[at] = multiply_add(read_vector((char *)x, at * LANES, count, 0),
                                        read_vector((char *)w, at * LANES, count, 0), sums[at]);
    }
    UNROLLED for (int at = 0; at < vectors; at++) {
        count >= LANES ? store(to + at * LANES, sums[at]) : store_first(to, sums[at], count);
        peak = raise_peak(peak, sums[at]);
    }
    return peak;
}

/* One row of the result. */
static TARGET void depthwise_task(void *any, long index, float *scratch) {
    Depthwise *shared = any, job = *shared;
    long channels = job.channels, pixels = job.down.size * job.across.size;
    const float *image = job.images + index / job.down.positions * pixels * channels;
    float *to = job.result + index * job.across.positions * channels;
    Reach down = reach_at(&job.down, index % job.down.positions);
    Floats peak = splat(0);
    for (long column = 0; column < job.across.positions; column++, to += channels) {
        Reach across = reach_at(&job.across, column);
        long at = 0;
#define SUM_TAPS(vectors, count)                                                                   \
    sum_taps(&job, image + at, job.filters + at, to + at, down, across, vectors, count, peak)
        for (; at + CHANNEL_VECTORS * LANES <= channels; at += CHANNEL_VECTORS * LANES)
            peak = SUM_TAPS(CHANNEL_VECTORS, LANES);
        for (; at + 2 * LANES <= channels; at += 2 * LANES) peak = SUM_TAPS(2, LANES);
        for (; at < channels; at += LANES) peak = SUM_TAPS(1, channels - at);
    }
    int seen = seen_in(peak);
    if (seen) *job.seen |= seen;
}

static TARGET int convolve_depthwise(Depthwise *job, int threads) {
    long rows = job->batch * job->down.positions;
    long work = rows * job->across.positions * job->channels;
    return run_tasks(depthwise_task, job, rows, MIN(threads, work / DEPTHWISE_WORK_PER_TASK));
}
