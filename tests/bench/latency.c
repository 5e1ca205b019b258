/* The rows that run one task at a time. */
#include "pool.h"
#include "samples.h"

#include <stdio.h>
#include <unistd.h>

enum { MOST_SAMPLES = 1 << 22, TRICKLE_PER_S = 100 };

static uint64_t samples[MOST_SAMPLES];

/* Returns how many samples it took. Each includes one reading of the clock. */
static size_t sample_round_trips(tp_pool *pool, uint64_t duration_ns, useconds_t rest_us)
{
    size_t count = 0;
    for (uint64_t start = tp_now(), end = start + duration_ns; start < end && count < MOST_SAMPLES; count++) {
        if (rest_us) {
            usleep(rest_us);
            start = tp_now();
        }
        collect_echo(pool, submit_echo(pool, count), count);
        samples[count] = tp_now() - start;
        start += samples[count];
    }
    return count;
}

static void measure_percentiles(const struct trial *trial, useconds_t rest_us)
{
    sample_round_trips(trial->pool, trial->duration_ns / 4, rest_us);
    size_t count = sample_round_trips(trial->pool, trial->duration_ns, rest_us);
    printf("{\"rtt_p50_ns\":%" PRIu64 ",\"rtt_p99_ns\":%" PRIu64 ",\"samples\":%zu}\n",
           percentile(samples, count, 50), percentile(samples, count, 99), count);
}

void measure_round_trip(const struct trial *trial)
{
    measure_percentiles(trial, 0);
}

void measure_rested(const struct trial *trial)
{
    measure_percentiles(trial, 1000);
}

void measure_trickle(const struct trial *trial)
{
    clock_t cpu_before = clock();
    uint64_t start = tp_now(), serial = 0;
    for (uint64_t due = start; due < start + trial->duration_ns; serial++) {
        collect_echo(trial->pool, submit_echo(trial->pool, serial), serial);
        struct timespec next = tp_timespec(due += TP_NS_PER_S / TRICKLE_PER_S);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    printf("{\"tasks\":%" PRIu64 ",\"elapsed_s\":%.6f,\"submitter_cpu_s\":%.6f}\n", serial,
           (double)(tp_now() - start) / 1e9, (double)(clock() - cpu_before) / CLOCKS_PER_SEC);
}
