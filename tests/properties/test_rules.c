/* The sizing decisions, against what ThreadPoolExecutor promises of a pool that follows them. */
#include "properties/seeded.h"

#include "shm/layout.h"
#include "supervisor/rules.h"

enum { ROUNDS = 300000 };

/* Mostly small, so that the counts often meet. */
static uint32_t any_count(void)
{
    return one_in(10) ? TP_MAX_WORKERS - below(3) : below(5);
}

static union tp_ctl any_ctl(void)
{
    union tp_ctl ctl = {.bits = any_bits()};
    uint32_t max = any_count(), core = any_count();
    ctl.state = one_in(2) ? TP_RUNNING : below(TP_TERMINATED + 1);
    ctl.paused = ctl.state == TP_RUNNING && one_in(4);
    ctl.max = MAX(max, 1);
    ctl.core = MIN(core, ctl.max);
    ctl.workers = any_count();
    return ctl;
}

static uint32_t minimum(union tp_ctl ctl)
{
    return ctl.core_timeout ? 0 : ctl.core;
}

static uint32_t grown(union tp_ctl ctl, enum tp_bound bound, bool has_first_task, bool queue_empty)
{
    for (; tp_may_add_worker(ctl, bound, has_first_task, queue_empty); ctl.workers++)
        REQUIRE(ctl.workers < TP_MAX_WORKERS);
    return ctl.workers;
}

static uint32_t shrunk(union tp_ctl ctl, bool timed_out, bool queue_empty)
{
    while (ctl.workers && tp_may_retire(ctl, timed_out, queue_empty))
        ctl.workers--;
    return ctl.workers;
}

START_TEST(a_pool_grows_to_its_bound_and_only_while_it_takes_work)
{
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        union tp_ctl ctl = any_ctl();
        bool has_first_task = one_in(2), queue_empty = one_in(2);
        bool drains = ctl.state == TP_SHUTDOWN && !queue_empty && !has_first_task;
        bool grows = (ctl.state == TP_RUNNING && !ctl.paused) || drains;
        uint32_t now = ctl.workers, core = ctl.core, max = ctl.max;
        REQUIRE(grown(ctl, TP_UP_TO_CORE, has_first_task, queue_empty) == (grows ? MAX(now, core) : now));
        REQUIRE(grown(ctl, TP_UP_TO_MAX, has_first_task, queue_empty) == (grows ? MAX(now, max) : now));
    }
}
END_TEST

START_TEST(a_pool_shrinks_to_max_at_once_and_to_its_minimum_after_keep_alive)
{
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        union tp_ctl ctl = any_ctl();
        uint32_t now = ctl.workers, max = ctl.max;
        REQUIRE(shrunk(ctl, false, one_in(2)) == MIN(now, max));
        REQUIRE(shrunk(ctl, true, true) == MIN(now, minimum(ctl)));
        /* The last worker never leaves a queued task. */
        REQUIRE(shrunk(ctl, true, false) == MIN(now, MAX(minimum(ctl), 1)));
    }
}
END_TEST

START_TEST(an_exit_is_made_good_as_far_as_the_rules_allow)
{
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        union tp_ctl ctl = any_ctl();
        bool queue_empty = one_in(2), may_add = tp_may_add_worker(ctl, TP_UP_TO_MAX, false, queue_empty);
        bool is_short = ctl.workers < minimum(ctl) || (ctl.workers == 0 && !queue_empty);
        REQUIRE(tp_needs_replacement(ctl, true, queue_empty) == may_add);
        REQUIRE(tp_needs_replacement(ctl, false, queue_empty) == (may_add && is_short));

        /* No churn: a worker that was let go is not brought back. */
        union tp_ctl before = ctl;
        before.workers++;
        REQUIRE(!tp_may_retire(before, true, queue_empty) || !tp_needs_replacement(ctl, false, queue_empty));
    }
}
END_TEST

START_TEST(a_pool_that_is_told_to_end_either_ends_or_works_on)
{
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        union tp_ctl ctl = any_ctl();
        bool queue_empty = one_in(2), ends = tp_may_terminate(ctl, queue_empty);
        if (ctl.workers == 0 && (ctl.state == TP_SHUTDOWN || ctl.state == TP_STOP))
            REQUIRE(ends != tp_needs_replacement(ctl, one_in(2), queue_empty));
        else
            REQUIRE(!ends);
    }
}
END_TEST

START_TEST(raising_core_starts_a_worker_for_each_queued_task_up_to_the_rise)
{
    seed_choices(0);
    for (int round = 0; round < ROUNDS / 10; round++) {
        uint32_t old_core = any_count(), new_core = any_count(), queued = any_count(), started = 0;
        for (uint32_t core = old_core; core < new_core && started < queued; core++)
            started++;
        REQUIRE(tp_workers_for_raised_core(old_core, new_core, queued) == started);
    }
}
END_TEST

START_TEST(idle_workers_are_woken_by_the_settings_that_may_retire_them)
{
    seed_choices(0);
    for (int round = 0; round < ROUNDS; round++) {
        union tp_ctl ctl = any_ctl();
        const tp_settings before = {
            .core = ctl.core, .max = ctl.max, .core_timeout = ctl.core_timeout, .keep_alive_ms = 10};
        tp_settings after = before;
        bool expected = false;
        switch (below(5)) {
        case 0:
            after.core = below(before.max + 1);
            expected = after.core != before.core && ctl.workers > after.core;
            break;
        case 1:
            after.max = MAX(before.core, 1) + below(4);
            expected = after.max != before.max && ctl.workers > after.max;
            break;
        case 2:
            after.core_timeout = !before.core_timeout;
            expected = after.core_timeout;
            break;
        case 3:
            after.keep_alive_ms = 9 + below(3);
            expected = after.keep_alive_ms == 9;
            break;
        default:
            after.grace_ms = after.max_tasks = any_bits();
        }
        REQUIRE(tp_settings_restart_keep_alive(&before, &after, ctl.workers) == expected);
    }
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_pool_grows_to_its_bound_and_only_while_it_takes_work);
    tcase_add_test(tests, a_pool_shrinks_to_max_at_once_and_to_its_minimum_after_keep_alive);
    tcase_add_test(tests, an_exit_is_made_good_as_far_as_the_rules_allow);
    tcase_add_test(tests, a_pool_that_is_told_to_end_either_ends_or_works_on);
    tcase_add_test(tests, raising_core_starts_a_worker_for_each_queued_task_up_to_the_rise);
    tcase_add_test(tests, idle_workers_are_woken_by_the_settings_that_may_retire_them);
}

int main(void)
{
    return run_suite("rules", add_tests);
}
