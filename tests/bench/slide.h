/* Keeping a window of tasks in flight: collect the oldest, then submit one more. */
#pragma once

#include "pool.h"

#include <stdio.h>

typedef tp_id submitter(tp_pool *pool, uint64_t serial);
typedef void collector(tp_pool *pool, tp_id id, uint64_t serial);

/* Returns tasks a second. Inlined, so that a row pays for no calls through pointers. */
__attribute__((always_inline)) static inline double slide(const struct trial *trial, uint64_t duration_ns,
                                                          submitter *submit, collector *collect)
{
    tp_id ids[MOST_IN_FLIGHT];
    const unsigned window = trial->window;
    uint64_t start = tp_now(), next = 0;
    for (unsigned i = 0; i < window; i++)
        ids[i] = submit(trial->pool, next++);
    while (tp_now() - start < duration_ns) {
        for (unsigned i = 0; i < window; i++) {
            collect(trial->pool, ids[i], next - window);
            ids[i] = submit(trial->pool, next++);
        }
    }
    for (unsigned i = 0; i < window; i++)
        collect(trial->pool, ids[i], next - window + i);
    return (double)next * 1e9 / (double)(tp_now() - start);
}

static inline uint64_t warm_up_ns(const struct trial *trial)
{
    return trial->duration_ns / 4;
}

static inline void print_rate(double tasks_per_s)
{
    printf("{\"tasks_per_s\":%g}\n", tasks_per_s);
}
