/* Live settings, prestart and statistics. The sizing rules, step by step, are in the traces. */
#include "library/fixtures.h"

#include <inttypes.h>

static tp_settings settings_of(tp_pool *pool)
{
    tp_settings settings = {.size = sizeof settings};
    EXPECT(tp_get_settings(pool, &settings), 0);
    return settings;
}

static void expect_settings(tp_pool *pool, tp_settings wanted)
{
    tp_settings actual = settings_of(pool);
    wanted.size = sizeof wanted;
    wanted.given = 2 * TP_SET_MEMORY - 1;
    ck_assert_mem_eq(&actual, &wanted, sizeof actual);
}

START_TEST(only_the_given_settings_change)
{
    tp_pool *pool = start_pool("-j 2");
    tp_settings wanted = {.core = 2, .max = 2, .queue = 131072, .keep_alive_ms = 60000, .grace_ms = 5000};
    expect_settings(pool, wanted);
    EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_GRACE, .grace_ms = 7, .core = 99)), 0);
    wanted.grace_ms = 7;
    expect_settings(pool, wanted);

    /* What was read can be changed and written back, and core and max rise together. */
    wanted = settings_of(pool);
    wanted.core = wanted.max = 1000;
    wanted.policy = TP_POLICY_DISCARD_OLDEST;
    wanted.core_timeout = 1;
    wanted.keep_alive_ms = wanted.grace_ms = UINT64_MAX;
    wanted.max_tasks = 3;
    wanted.memory_bytes = UINT64_C(1) << 60;
    EXPECT(tp_set_settings(pool, &wanted), 0);
    expect_settings(pool, wanted);
    EXPECT_OUTCOME(pool, submit_text(pool, "echo", ""), TP_OK);
    tp_close(pool);
}
END_TEST

static const struct {
    tp_settings settings;
    const char *cause;
} invalid[] = {
    {{.given = TP_SET_CORE, .core = 4}, "above max"},
    {{.given = TP_SET_MAX, .max = 1}, "above max"},
    {{.given = TP_SET_CORE | TP_SET_MAX}, "max is 0"},
    {{.given = TP_SET_MAX, .max = 1001}, "1000"},
    {{.given = TP_SET_QUEUE, .queue = 5}, "fixed at start"},
    {{.given = TP_SET_POLICY, .policy = 5}, "policy"},
    {{.given = TP_SET_POLICY, .policy = TP_POLICY_DISCARD_OLDEST}, "needs a queue"},
    {{.given = TP_SET_CORE_TIMEOUT, .core_timeout = 2}, "0 or 1"},
    {{.given = TP_SET_CORE_TIMEOUT | TP_SET_KEEP_ALIVE, .core_timeout = 1}, "keep-alive"},
    {{.given = 2 * TP_SET_MEMORY}, "unknown setting"},
};

START_TEST(invalid_settings_are_refused_as_a_whole_with_the_cause)
{
    tp_pool *pool = start_pool("--core 2 --max 3 --queue 0");
    tp_settings before = settings_of(pool);
    for (size_t i = 0; i < COUNT(invalid); i++) {
        tp_settings settings = invalid[i].settings;
        settings.size = sizeof settings;
        settings.given |= TP_SET_GRACE;
        EXPECT(tp_set_settings(pool, &settings), -EINVAL);
        EXPECT_CAUSE(invalid[i].cause);
        expect_settings(pool, before);
    }
    tp_close(pool);
}
END_TEST

START_TEST(a_struct_must_give_its_size_and_may_come_from_a_later_release)
{
    struct {
        tp_stats stats;
        uint64_t added_later;
    } newer = {{.size = sizeof newer}, 1};
    tp_pool *pool = start_pool("-j 1 --prestart");
    EXPECT(tp_get_stats(pool, &newer.stats), 0);
    ck_assert(newer.stats.size == sizeof newer && newer.stats.workers == 1 && newer.added_later == 0);
    EXPECT(tp_get_stats(pool, NULL), -EINVAL);
    EXPECT(tp_get_stats(pool, &(tp_stats){0}), -EINVAL);
    EXPECT_CAUSE("sizeof");
    EXPECT(tp_get_settings(pool, NULL), -EINVAL);
    EXPECT(tp_get_settings(pool, &(tp_settings){0}), -EINVAL);
    EXPECT(tp_set_settings(pool, NULL), -EINVAL);
    EXPECT(tp_set_settings(pool, &(tp_settings){0}), -EINVAL);
    tp_close(pool);
}
END_TEST

static uint32_t prestart(tp_pool *pool, uint32_t limit)
{
    uint32_t started = UINT32_MAX;
    EXPECT(tp_prestart(pool, limit, &started), 0);
    return started;
}

START_TEST(prestart_starts_idle_workers_up_to_core)
{
    tp_pool *pool = start_pool("--core 5 --max 8 --queue 1");
    EXPECT(prestart(pool, 0), 0);
    EXPECT(prestart(pool, 2), 2);
    EXPECT(tp_prestart(pool, 1, NULL), 0);
    EXPECT(prestart(pool, UINT32_MAX), 2);
    EXPECT(prestart(pool, 1), 0);
    AWAIT(stats_of(pool).idle == 5);
    EXPECT(shell("tpctl stop"), 0);
    EXPECT(prestart(pool, 1), 0);
    tp_close(pool);
}
END_TEST

START_TEST(a_shorter_keep_alive_applies_to_workers_that_are_waiting)
{
    tp_pool *pool = start_pool("-j 3 --prestart --keep-alive 1h");
    EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_CORE, .core = 1)), 0);
    AWAIT(stats_of(pool).idle == 3);
    AWAIT(is_at_rest(supervisor_pid()));
    uint64_t start = tp_now();
    EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_KEEP_ALIVE, .keep_alive_ms = 100)), 0);
    AWAIT(stats_of(pool).workers == 1);
    ck_assert_uint_ge(ms_since(start), 100);
    EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_CORE_TIMEOUT, .core_timeout = 1)), 0);
    AWAIT(stats_of(pool).workers == 0);
    EXPECT_OUTCOME(pool, submit_text(pool, "echo", ""), TP_OK);
    tp_close(pool);
}
END_TEST

START_TEST(a_new_grace_time_and_max_tasks_apply_to_workers_that_exist)
{
    tp_pool *pool = start_pool("-j 1 --grace 1h");
    tp_id id = start_alone(pool, "stubborn");
    EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_GRACE, .grace_ms = 1)), 0);
    EXPECT(tp_cancel(pool, id), 0);
    EXPECT_OUTCOME(pool, id, TP_CANCELLED);

    pid_t worker = next_worker(pool);
    EXPECT(tp_set_settings(pool, SETTINGS(.given = TP_SET_MAX_TASKS, .max_tasks = 2)), 0);
    EXPECT(next_worker(pool), worker);
    ck_assert_int_ne(next_worker(pool), worker);
    tp_close(pool);
}
END_TEST

static const char *describe_stats(tp_pool *pool)
{
    static char text[256];
    tp_stats stats = stats_of(pool);
    snprintf(text, sizeof text,
             "state %u, paused %u; workers %u, idle %u, active %u, largest %u; queued %u, slots %u; "
             "completed %" PRIu64 ", crashed %" PRIu64 ", rejected %" PRIu64,
             stats.state, stats.paused, stats.workers, stats.idle, stats.active, stats.largest, stats.queued,
             stats.slots_used, stats.completed, stats.crashed, stats.rejected);
    return text;
}

START_TEST(statistics_count_everything_and_outlive_the_pool)
{
    tp_pool *pool = start_pool("--core 1 --max 2 --queue 1");
    EXPECT_OUTCOME(pool, submit_text(pool, "abort", ""), TP_CRASHED);
    occupy_worker(pool, "gate");
    submit_text(pool, "fail", "1");
    submit_gate(pool, "gate");
    EXPECT(tp_submit(pool, "echo", "", 0, NULL, NULL), -EAGAIN);
    AWAIT(stats_of(pool).active == 2);
    EXPECT(shell("tpctl pause"), 0);
    ck_assert_str_eq(describe_stats(pool), "state 0, paused 1; workers 2, idle 0, active 2, largest 2; "
                                           "queued 1, slots 4; completed 1, crashed 1, rejected 1");

    open_gate("gate");
    EXPECT(shell("tpctl stop"), 0);
    ck_assert_str_eq(describe_stats(pool), "state 4, paused 0; workers 0, idle 0, active 0, largest 2; "
                                           "queued 0, slots 4; completed 4, crashed 1, rejected 1");
    ck_assert_uint_eq(settings_of(pool).max, 2);
    EXPECT(tp_set_settings(pool, SETTINGS()), -ESHUTDOWN);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, only_the_given_settings_change);
    tcase_add_test(tests, invalid_settings_are_refused_as_a_whole_with_the_cause);
    tcase_add_test(tests, a_struct_must_give_its_size_and_may_come_from_a_later_release);
    tcase_add_test(tests, prestart_starts_idle_workers_up_to_core);
    tcase_add_test(tests, a_shorter_keep_alive_applies_to_workers_that_are_waiting);
    tcase_add_test(tests, a_new_grace_time_and_max_tasks_apply_to_workers_that_exist);
    tcase_add_test(tests, statistics_count_everything_and_outlive_the_pool);
}

int main(void)
{
    return run_suite("settings", add);
}
