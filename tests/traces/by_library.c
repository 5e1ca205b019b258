/* Replays a trace as tasks, through libtpool. */
#include "driver.h"

#include "support/harness.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tp_pool *pool;
static tp_id ids[MOST_TASKS];

static void attach(void)
{
    ck_assert_int_eq(tp_open(NULL, &pool), 0);
}

static bool submit(int task, const char *stem)
{
    int refusal = stats_of(pool).state == TP_RUNNING ? -EAGAIN : -ESHUTDOWN;
    int rc = tp_submit(pool, "trace", stem, strlen(stem) + 1, NULL, &ids[task]);
    ck_assert_msg(rc == 0 || rc == refusal, "tp_submit: %s", strerror(-rc));
    return rc == 0;
}

static void cancel(int task)
{
    ck_assert_int_eq(tp_cancel(pool, ids[task]), 0);
}

static bool set(enum setting setting, int value)
{
    static const uint32_t bits[] = {[SET_CORE] = TP_SET_CORE,
                                    [SET_MAX] = TP_SET_MAX,
                                    [SET_CORE_TIMEOUT] = TP_SET_CORE_TIMEOUT,
                                    [SET_KEEP_ALIVE_MS] = TP_SET_KEEP_ALIVE};
    tp_settings settings = {.size = sizeof settings, .given = bits[setting]};
    settings.keep_alive_ms = settings.core = settings.max = settings.core_timeout = (uint32_t)value;
    int rc = tp_set_settings(pool, &settings);
    ck_assert_msg(rc == 0 || rc == -EINVAL, "tp_set_settings: %s", tp_last_error());
    return rc == 0;
}

static bool prestart(void)
{
    uint32_t started;
    ck_assert_int_eq(tp_prestart(pool, 1, &started), 0);
    return started;
}

static void shut_down(void)
{
    ck_assert_int_eq(tp_shutdown(pool), 0);
}

static size_t shut_down_now(int drained[MOST_TASKS])
{
    tp_id *listed;
    size_t count;
    ck_assert_int_eq(tp_shutdown_now(pool, &listed, &count), 0);
    ck_assert_uint_lt(count, MOST_TASKS);
    for (size_t i = 0; i < count; i++)
        for (int task = 0; task < MOST_TASKS; task++)
            if (ids[task] == listed[i])
                drained[i] = task;
    free(listed);
    return count;
}

static void look(struct view *view)
{
    static const char *const states[] = {"RUNNING", "SHUTDOWN", "STOP", "TIDYING", "TERMINATED"};
    static const char *const outcomes[] = {"ok",        "failed",    "crashed", "timeout",
                                           "cancelled", "discarded", "lost"};
    tp_stats stats = stats_of(pool);
    *view = (struct view){.workers = stats.workers,
                          .largest = stats.largest,
                          .idle = stats.idle,
                          .active = stats.active,
                          .queued = stats.queued};
    snprintf(view->state, NAME_BYTES, "%s", states[stats.state]);
    tp_result result;
    for (int task = 0; task < MOST_TASKS; task++)
        if (ids[task] && tp_wait(pool, ids[task], 0, &result) == 0)
            snprintf(view->outcomes[task], NAME_BYTES, "%s", outcomes[result.outcome]);
}

const struct driver by_library = {attach, submit, cancel, set, prestart, shut_down, shut_down_now, look};
