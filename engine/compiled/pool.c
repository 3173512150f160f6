/* Threads that share out tasks, and sleep when there are none.
 *
 * The caller takes tasks too, and waits only for those that another thread has begun. So on a busy
 * machine, where the others get no turn, it simply does all the work itself. */

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "kernels.h"

/* Waking a thread takes as long as a small task, so each stays awake for a moment. Any longer, and
 * on a busy machine it would spend its turn on waiting. */
enum { AWAKE_MICROSECONDS = 60, WAITING_MICROSECONDS = 200, MAX_HELPERS = 63 };

static struct Pool {
    pthread_mutex_t in_use, lock;
    pthread_cond_t has_work, is_done;
    Task *task;
    void *job;
    long count;
    atomic_long unclaimed, unfinished;
    atomic_int wanted_helpers;
    int helpers;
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

/* A job cannot end while one of its tasks is claimed, so only then are its fields read. */
static void take_tasks(float *scratch) {
    for (long left = pool.unclaimed; left > 0; left = pool.unclaimed) {
        if (!atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) continue;
        pool.task(pool.job, pool.count - left, scratch);
        if (--pool.unfinished == 0) {
            pthread_mutex_lock(&pool.lock);
            pthread_cond_signal(&pool.is_done);
            pthread_mutex_unlock(&pool.lock);
        }
    }
}

static int has_work_for(long helper) { return pool.unclaimed > 0 && helper < pool.wanted_helpers; }

static void *help(void *number) {
    float *scratch = own_scratch();
    while (scratch) {
        long until = microseconds() + AWAKE_MICROSECONDS;
        while (!has_work_for((long)number) && microseconds() < until) __builtin_ia32_pause();
        if (has_work_for((long)number)) {
            take_tasks(scratch);
            continue;
        }
        pthread_mutex_lock(&pool.lock);
        if (!has_work_for((long)number)) pthread_cond_wait(&pool.has_work, &pool.lock);
        pthread_mutex_unlock(&pool.lock);
    }
    return NULL;
}

/* Helpers block all signals, so that Ctrl-C reaches Python's thread. */
static void start_helpers(int count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    for (; pool.helpers < count; pool.helpers++) {
        if (pthread_create(&thread, NULL, help, (void *)(long)pool.helpers)) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int run_tasks(Task *task, void *job, long count, int threads) {
    pthread_once(&once, set_up);
    float *scratch = own_scratch();
    if (!scratch) return OUT_OF_MEMORY;
    int helpers = MIN(MIN(threads, count) - 1, MAX_HELPERS);
    if (helpers < 1 || pthread_mutex_trylock(&pool.in_use)) {
        for (long index = 0; index < count; index++) task(job, index, scratch);
        return 0;
    }
    if (pool.helpers < helpers) start_helpers(helpers);
    pool.task = task, pool.job = job, pool.count = count;
    pool.wanted_helpers = helpers;
    pool.unfinished = count;
    pool.unclaimed = count;
    /* Taking the lock lets a helper that is about to sleep get there, and so hear the call. */
    pthread_mutex_lock(&pool.lock);
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.has_work);

    take_tasks(scratch);
    long until = microseconds() + WAITING_MICROSECONDS;
    while (pool.unfinished && microseconds() < until) __builtin_ia32_pause();
    if (pool.unfinished) {
        pthread_mutex_lock(&pool.lock);
        while (pool.unfinished) pthread_cond_wait(&pool.is_done, &pool.lock);
        pthread_mutex_unlock(&pool.lock);
    }
    pthread_mutex_unlock(&pool.in_use);
    return 0;
}
