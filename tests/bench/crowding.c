/* The rows that show what one client's size or history costs the others. */
#include "pool.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { BURST = 400000, HOARDERS = 8, HOARD = 135000, BETWEEN_CLOCK_READS = 32 };

static double ns_each(const struct trial *trial, void (*step)(const struct trial *trial))
{
    uint64_t start = tp_now(), count = 0;
    for (; tp_now() - start < trial->duration_ns / 4; count += BETWEEN_CLOCK_READS)
        for (int i = 0; i < BETWEEN_CLOCK_READS; i++)
            step(trial);
    return (double)(tp_now() - start) / (double)count;
}

static tp_pool *open_handle(const struct trial *trial)
{
    tp_pool *pool;
    require(tp_open(trial->pool_name, &pool), "tp_open");
    return pool;
}

static void await_empty_queue(tp_pool *pool)
{
    tp_id last;
    require(
        tp_submit(pool, "echo", "", 0, &(tp_task_options){sizeof(tp_task_options), .flags = TP_BLOCK}, &last),
        "tp_submit");
    require(tp_wait(pool, last, -1, NULL), "tp_wait");
    tp_release(pool, last);
}

/* A handle with that many unreleased tasks, or as many as it is allowed. */
static tp_pool *hoard(const struct trial *trial, unsigned count)
{
    tp_pool *pool = open_handle(trial);
    tp_task_options options = {.size = sizeof options, .flags = TP_BLOCK};
    for (int rc = 0; count-- && rc != -ENOBUFS;)
        if ((rc = tp_submit(pool, "echo", "", 0, &options, &(tp_id){0})) != -ENOBUFS)
            require(rc, "tp_submit");
    return pool;
}

static tp_id last_queued;

static void replace_the_last_task(const struct trial *trial)
{
    require(tp_cancel(trial->pool, last_queued), "tp_cancel");
    tp_release(trial->pool, last_queued);
    last_queued = submit_echo(trial->pool, 0);
    if (tp_submit(trial->pool, "echo", "", 0, NULL, NULL) != -EAGAIN)
        errx(1, "the queue is not full");
}

/* The pool is paused. */
void measure_full_queue(const struct trial *trial)
{
    while (tp_submit(trial->pool, "echo", "", 0, NULL, &last_queued) == 0)
        continue;
    printf("{\"each_ns\":%.0f}\n", ns_each(trial, replace_the_last_task));
}

static void open_and_close(const struct trial *trial)
{
    tp_close(open_handle(trial));
}

void measure_burst(const struct trial *trial)
{
    double fresh = ns_each(trial, open_and_close);
    tp_pool *hoarders[BURST / HOARD + 1];
    for (unsigned i = 0; i <= BURST / HOARD; i++)
        hoarders[i] = hoard(trial, MIN(HOARD, BURST - i * HOARD));
    for (unsigned i = 0; i <= BURST / HOARD; i++)
        tp_close(hoarders[i]);
    await_empty_queue(trial->pool);
    printf("{\"fresh_ns\":%.0f,\"after_ns\":%.0f}\n", fresh, ns_each(trial, open_and_close));
}

/* As `map` does: a new handle, and results as they come. */
static double rate_of_a_newcomer(const struct trial *trial)
{
    struct trial newcomer = *trial;
    newcomer.pool = open_handle(trial);
    newcomer.duration_ns /= 2;
    double rate = rate_through_next(&newcomer);
    tp_close(newcomer.pool);
    return rate;
}

void measure_hoarders(const struct trial *trial)
{
    tp_pool *hoarders[HOARDERS];
    double fresh = rate_of_a_newcomer(trial);
    for (int i = 0; i < HOARDERS; i++)
        hoarders[i] = hoard(trial, HOARD);
    await_empty_queue(trial->pool);
    printf("{\"fresh_per_s\":%g,\"after_per_s\":%g}\n", fresh, rate_of_a_newcomer(trial));
    for (int i = 0; i < HOARDERS; i++)
        tp_close(hoarders[i]);
}
