/* Threads that share out tasks, and sleep when there are none.
 *
 * Each has its own share of the tasks, so that from one kernel to the next it keeps the same part
 * of a tensor in its cache. Then it takes what the others have left. The caller waits only for
 * tasks that another thread has begun, so on a busy machine it simply does all the work itself. */

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "kernels.h"

enum { MAX_THREADS = 64 };

/* In microseconds. Waking a helper takes as long as a small task, so it stays awake between two
 * kernels. But where other processes want its core, that would spend its turn on waiting. */
enum { AWAKE = 1500, AWAKE_IF_CROWDED = 50, LOST_TURN = 1000, CROWDED = 100000, WAITING = 300 };

typedef struct {
    int32_t first, end;
} Range;

static struct Pool {
    pthread_mutex_t in_use, lock;
    pthread_cond_t has_work, is_done;
    pthread_t threads[MAX_THREADS]; /* Number 0 is the caller. */
    int helpers, callers_core;
    Task *task;
    void *job;
    atomic_int sharers;
    _Alignas(64) atomic_long jobs;
    _Alignas(64) atomic_long unfinished;
    struct {
        _Alignas(64) _Atomic Range unclaimed;
    } shares[MAX_THREADS];
} pool;

static pthread_key_t scratch_key;
static pthread_once_t once = PTHREAD_ONCE_INIT;

/* Also after a fork, which leaves the child without helpers. */
static void empty_pool(void) {
    pool = (struct Pool){.in_use = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER,
                         .has_work = PTHREAD_COND_INITIALIZER, .is_done = PTHREAD_COND_INITIALIZER};
}

static void set_up(void) {
    empty_pool();
    pthread_key_create(&scratch_key, free);
    pthread_atfork(NULL, NULL, empty_pool);
}

static float *own_scratch(void) {
    float *scratch = pthread_getspecific(scratch_key);
    if (!scratch && (scratch = aligned_alloc(64, SCRATCH_FLOATS * sizeof(float))))
        pthread_setspecific(scratch_key, scratch);
    return scratch;
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* The owner takes from the front, and others from the back. Gives -1 if no task is left. */
static long claim(int share, int is_own) {
    _Atomic Range *unclaimed = &pool.shares[share].unclaimed;
    for (Range old = *unclaimed; old.first < old.end;) {
        Range rest = {old.first + is_own, old.end - !is_own};
        if (atomic_compare_exchange_weak(unclaimed, &old, rest))
            return is_own ? old.first : rest.end;
    }
    return -1;
}

/* A job cannot end while one of its tasks is claimed, so only then are its fields read. */
static void take_tasks(int thread, float *scratch) {
    for (int turn = 0, sharers = pool.sharers; thread < sharers && turn < sharers; turn++) {
        long done = 0;
        for (long index; (index = claim((thread + turn) % sharers, !turn)) >= 0; done++)
            pool.task(pool.job, index, scratch);
        if (done && (pool.unfinished -= done) == 0 && thread) {
            pthread_mutex_lock(&pool.lock);
            pthread_cond_signal(&pool.is_done);
            pthread_mutex_unlock(&pool.lock);
        }
    }
}

static void wait_for_job(long last_job, long *crowded_until) {
    long now = microseconds(), until = now + (now < *crowded_until ? AWAKE_IF_CROWDED : AWAKE);
    while (pool.jobs == last_job && now < until) {
        long before = now;
        for (int turn = 0; turn < 8 && pool.jobs == last_job; turn++) __builtin_ia32_pause();
        if ((now = microseconds()) - before > LOST_TURN) *crowded_until = now + CROWDED;
    }
    if (pool.jobs != last_job) return;
    pthread_mutex_lock(&pool.lock);
    while (pool.jobs == last_job) pthread_cond_wait(&pool.has_work, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

static void *help(void *number) {
    long crowded_until = 0;
    float *scratch = own_scratch();
    while (scratch) {
        long job = pool.jobs;
        take_tasks((long)number, scratch);
        wait_for_job(job, &crowded_until);
    }
    return NULL;
}

/* Helpers block all signals, so that Ctrl-C reaches Python's thread. */
static void start_helpers(int count) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* It is for guard.c, and would end the process if it were blocked. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (long number = pool.helpers + 1; number <= count; pool.helpers = number++) {
        if (pthread_create(&pool.threads[number], NULL, help, (void *)number)) break;
        pthread_detach(pool.threads[number]);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool.callers_core = -1;
}

/* Linux may leave a helper on the caller's core for seconds, where the two can only take turns. */
static void keep_helpers_off_this_core(void) {
#ifdef __linux__
    cpu_set_t others;
    int core = sched_getcpu();
    if (core == pool.callers_core || sched_getaffinity(0, sizeof(others), &others)) return;
    pool.callers_core = core;
    if (CPU_COUNT(&others) > 1) CPU_CLR(core, &others);
    for (int number = 1; number <= pool.helpers; number++)
        pthread_setaffinity_np(pool.threads[number], sizeof(others), &others);
#endif
}

static void wait_for_helpers(void) {
    long until = microseconds() + WAITING;
    while (pool.unfinished && microseconds() < until) __builtin_ia32_pause();
    if (!pool.unfinished) return;
    pthread_mutex_lock(&pool.lock);
    while (pool.unfinished) pthread_cond_wait(&pool.is_done, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

int run_tasks(Task *task, void *job, long count, int threads) {
    pthread_once(&once, set_up);
    float *scratch = own_scratch();
    if (!scratch) return OUT_OF_MEMORY;
    int sharers = MIN(MIN(threads, count), MAX_THREADS);
    if (sharers < 2 || count > INT32_MAX || pthread_mutex_trylock(&pool.in_use)) {
        for (long index = 0; index < count; index++) task(job, index, scratch);
        return 0;
    }
    if (pool.helpers < sharers - 1) start_helpers(sharers - 1);
    keep_helpers_off_this_core();
    pool.task = task, pool.job = job;
    pool.sharers = sharers;
    pool.unfinished = count;
    for (int at = 0; at < sharers; at++)
        pool.shares[at].unclaimed = (Range){count * at / sharers, count * (at + 1) / sharers};
    pool.jobs++;
    /* Taking the lock lets a helper that is about to sleep get there, and so hear the call. */
    pthread_mutex_lock(&pool.lock);
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.has_work);

    take_tasks(0, scratch);
    wait_for_helpers();
    pthread_mutex_unlock(&pool.in_use);
    return 0;
}
