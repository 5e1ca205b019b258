/* Deadlines: nanoseconds on the monotonic clock, which every process of a pool shares. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <sys/param.h>
#include <time.h>

#define TP_NEVER UINT64_MAX
#define TP_NS_PER_MS UINT64_C(1000000)
#define TP_NS_PER_S UINT64_C(1000000000)

static inline uint64_t tp_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * TP_NS_PER_S + (uint64_t)time.tv_nsec;
}

static inline uint64_t tp_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return tp_ns(now);
}

/* Reading the clock costs as much as a short task, and reading the time of the kernel's last tick a fifth of
 * that. */
struct tp_tick_clock {
    uint64_t tick, next_tick_by;
};

/* The time, on the first call in each tick. On later ones, a time by which that tick will be over. */
static inline uint64_t tp_now_at_most(struct tp_tick_clock *clock)
{
    struct timespec tick, period;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &tick);
    if (tp_ns(tick) == clock->tick)
        return clock->next_tick_by;
    uint64_t now = tp_now();
    clock_getres(CLOCK_MONOTONIC_COARSE, &period);
    *clock = (struct tp_tick_clock){tp_ns(tick), now + tp_ns(period)};
    return now;
}

static inline uint64_t tp_after_ms(uint64_t start, uint64_t ms)
{
    return ms >= (TP_NEVER - start) / TP_NS_PER_MS ? TP_NEVER : start + ms * TP_NS_PER_MS;
}

static inline uint64_t tp_deadline(int64_t timeout_ms)
{
    return timeout_ms < 0 ? TP_NEVER : tp_after_ms(tp_now(), (uint64_t)timeout_ms);
}

/* As poll takes it. Rounded up, so that a sleep never ends early and spins. */
static inline int tp_ms_until(uint64_t deadline)
{
    if (deadline == TP_NEVER)
        return -1;
    uint64_t now = tp_now();
    return deadline <= now ? 0 : (int)MIN((deadline - now - 1) / TP_NS_PER_MS + 1, (uint64_t)INT_MAX);
}

static inline struct timespec tp_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / TP_NS_PER_S), .tv_nsec = (long)(ns % TP_NS_PER_S)};
}
