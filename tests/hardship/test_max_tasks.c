/* --max-tasks replaces workers, and no submitter can tell. */
#include "hardship/victims.h"

#include <stdio.h>

enum { TASKS = 300 };

static const struct {
    const char *options;
    int max_tasks;
} pools[] = {
    {"-j 2", 1},
    {"-j 3 --queue 4", 7},
    {"-j 2 --queue 0", 1},
    {"-j 3 --queue 0", 7},
    {"--core 0 --max 2 --queue 1", 3},
};

static tp_pool *start_recycling(const char *options, int max_tasks)
{
    char all[PATH_MAX + 128];
    snprintf(all, sizeof all, WITH_HAZARDS "%s --max-tasks %d", options, max_tasks);
    return start_pool(all);
}

static tp_id submit_number(tp_pool *pool, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return submit_text(pool, "sign", text);
}

static void expect_each_ran_once(tp_pool *pool, int max_tasks)
{
    ck_assert_int_eq(shell("tpctl stop && test \"$(cut -d' ' -f1 ledger | sort -n)\" = \"$(seq %d)\"", TASKS),
                     0);
    ck_assert_int_eq(
        shell("test $(cut -d' ' -f2 ledger | sort | uniq -c | sort -n | awk 'END { print $1 }') = %d",
              max_tasks),
        0);
    ck_assert_uint_eq(stats_of(pool).completed, TASKS);
    ck_assert_uint_eq(stats_of(pool).crashed, 0);
    tp_close(pool);
}

START_TEST(recycling_loses_and_repeats_nothing_and_is_no_crash)
{
    tp_id ids[TASKS];
    tp_pool *pool = start_recycling(pools[_i].options, pools[_i].max_tasks);
    ck_assert_int_eq(shell("tpctl set --policy block"), 0);
    for (int i = 0; i < TASKS; i++)
        ids[i] = submit_number(pool, i + 1);
    for (int i = 0; i < TASKS; i++)
        ck_assert_int_eq(await_result(pool, ids[i]).outcome, TP_OK);
    ck_assert_uint_eq(pool_status()->replaced, 0);
    ck_assert_uint_gt(pool_status()->recycled, 0);
    expect_each_ran_once(pool, pools[_i].max_tasks);
}
END_TEST

/* The pool has nothing to do at each submit, so there is no cause to refuse one. */
START_TEST(a_hand_off_is_not_refused_while_its_worker_is_replaced)
{
    tp_pool *pool = start_recycling("-j 1 --queue 0", 1);
    for (int i = 0; i < TASKS; i++) {
        ck_assert_int_eq(await_result(pool, submit_number(pool, i + 1)).outcome, TP_OK);
        /* To come at every stage of the replacement. */
        usleep((useconds_t)i * 5);
    }
    expect_each_ran_once(pool, 1);
}
END_TEST

START_TEST(recycling_goes_on_until_a_stopping_pool_has_run_its_queue)
{
    tp_pool *pool = start_recycling("-j 2 --paused", 2);
    for (int i = 0; i < TASKS; i++)
        submit_number(pool, i + 1);
    expect_each_ran_once(pool, 2);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, recycling_loses_and_repeats_nothing_and_is_no_crash, 0, COUNT(pools));
    tcase_add_test(tests, a_hand_off_is_not_refused_while_its_worker_is_replaced);
    tcase_add_test(tests, recycling_goes_on_until_a_stopping_pool_has_run_its_queue);
}

int main(void)
{
    return run_suite("max_tasks", add);
}
