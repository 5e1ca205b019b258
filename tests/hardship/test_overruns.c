/* A handler that writes past its input or reply hurts no other task. */
#include "hardship/hazards.h"
#include "hardship/victims.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* In a slot, copied from an extent, and mapped; each filling its place exactly, or not. */
static const size_t sizes[] = {sizeof(struct overrun), 64, 1000, 32768, 65536, 100000, 1 << 20};

static const struct overrun reaches[] = {
    {.written = 1},
    {.written = 4096},
    {.written = 8 << 20},
    {.skipped = 1 << 20, .written = 1},
    {.skipped = 32 << 20, .written = 1},
};

enum { NEIGHBOURS = 4 };

static tp_id submit_overrun(tp_pool *pool, size_t size, struct overrun plan)
{
    tp_id id;
    unsigned char *input = patterned(size, 0);
    memcpy(input, &plan, sizeof plan);
    ck_assert_int_eq(tp_submit(pool, "overrun", input, size, NULL, &id), 0);
    free(input);
    return id;
}

/* While it runs, tasks of its size lie on both sides: replies before it, and inputs after. */
static void overrun_among_neighbours(tp_pool *pool, size_t size, struct overrun plan)
{
    tp_id neighbours[NEIGHBOURS], culprit = 0;
    ck_assert_int_eq(shell("tpctl pause"), 0);
    for (unsigned i = 0; i < NEIGHBOURS; i++) {
        if (i == NEIGHBOURS / 2)
            culprit = submit_overrun(pool, size, plan);
        neighbours[i] = submit_pattern(pool, size, i);
    }
    ck_assert_int_eq(shell("tpctl resume"), 0);

    tp_result result = await_result(pool, culprit);
    if (result.outcome != TP_OK || plan.skipped + plan.written > 1 << 20) {
        ck_assert_int_eq(result.outcome, TP_CRASHED);
        /* A sanitizer turns the fault into an exit code. */
        ck_assert(result.signal == SIGSEGV || result.signal == SIGBUS || result.code != 0);
    }
    for (unsigned i = 0; i < NEIGHBOURS; i++) {
        expect_pattern(await_result(pool, neighbours[i]), size, i);
        tp_release(pool, neighbours[i]);
    }
    tp_release(pool, culprit);
}

START_TEST(an_overrun_leaves_other_tasks_intact)
{
    tp_pool *pool = start_pool(WITH_HAZARDS "-j 1");
    for (int i = 0; i < COUNT(reaches); i++) {
        struct overrun plan = reaches[i];
        overrun_among_neighbours(pool, sizes[_i], plan);
        plan.reply_bytes = sizes[_i];
        overrun_among_neighbours(pool, sizes[_i], plan);
    }
    ck_assert_uint_eq(stats_of(pool).slots_used, 0);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, an_overrun_leaves_other_tasks_intact, 0, COUNT(sizes));
}

int main(void)
{
    return run_suite("overruns", add);
}
