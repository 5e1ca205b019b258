/* States that last for a few instructions, held open on a real pool. */
#include "support/harness.h"

#include "client/pool.h"
#include "shm/ring.h"

#include <errno.h>
#include <poll.h>

/* The CAS that ends a task, as by a process that is frozen right after it. */
static void end_without_waking(tp_pool *pool, tp_id id, enum tp_outcome outcome)
{
    _Atomic uint64_t *word = &pool->shm.slots[tp_id_slot(id)].word;
    tp_store(word, tp_word_moved(tp_load(word), TP_PHASE_ENDED, outcome));
}

START_TEST(a_stopped_discarder_does_not_hide_an_outcome)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id ended;
    tp_result result;
    submit_gate(pool, "busy");
    await_gate_started("busy");
    tp_id queued = submit_text(pool, "echo", "");
    ck_assert_int_eq(tp_next(pool, 0, &ended, &result), -ETIMEDOUT);

    end_without_waking(pool, queued, TP_DISCARDED);
    ck_assert_int_eq(tp_next(pool, PATIENCE_MS, &ended, &result), 0);
    ck_assert_uint_eq(ended, queued);
    ck_assert_int_eq(result.outcome, TP_DISCARDED);
    tp_close(pool);
}
END_TEST

START_TEST(a_worker_killed_at_shutdown_has_its_last_task_reported)
{
    tp_pool *pool = start_pool("-j 2 --grace 0");
    tp_id ended, last = submit_gate(pool, "frozen");
    int fd;
    submit_gate(pool, "keeps-the-pool-up");
    await_gate_started("frozen");
    await_gate_started("keeps-the-pool-up");
    ck_assert_int_eq(tp_poll_fd(pool, &fd), 0);
    ck_assert_int_eq(tp_next(pool, 0, &ended, NULL), -ETIMEDOUT);

    end_without_waking(pool, last, TP_OK);
    ck_assert_int_eq(tp_shutdown(pool), 0);
    ck_assert(tp_await_fd(fd, POLLIN, tp_deadline(PATIENCE_MS)));
    ck_assert_int_eq(tp_next(pool, 0, &ended, NULL), 0);
    ck_assert_uint_eq(ended, last);
    tp_close(pool);
}
END_TEST

/* A task that the handle has seen end cannot be one of which tp_next says that none has ended. */
START_TEST(an_end_that_the_handle_has_seen_is_yielded_at_once)
{
    tp_pool *pool = start_pool("-j 1");
    tp_id ended;
    submit_gate(pool, "busy");
    await_gate_started("busy");
    tp_id queued = submit_text(pool, "echo", "");
    ck_assert_int_eq(tp_next(pool, 0, &ended, NULL), -ETIMEDOUT);

    end_without_waking(pool, queued, TP_DISCARDED);
    if (_i == 0)
        ck_assert_int_eq(tp_wait(pool, queued, 0, NULL), 0);
    else if (_i == 1)
        ck_assert_int_eq(tp_wait_first_ok(pool, &queued, 1, 0, NULL, NULL), 0);
    else
        ck_assert_int_eq(tp_cancel(pool, queued), -EALREADY);
    ck_assert_int_eq(tp_next(pool, 0, &ended, NULL), 0);
    ck_assert_uint_eq(ended, queued);
    ck_assert_int_eq(tp_wait(pool, queued, 0, NULL), 0);
    ck_assert_int_eq(tp_next(pool, 0, &ended, NULL), -ETIMEDOUT);
    tp_close(pool);
}
END_TEST

START_TEST(a_push_that_has_not_reached_its_cell_is_not_counted_as_queued)
{
    tp_pool *pool = start_pool("-j 1 --paused");
    tp_id draft;
    submit_text(pool, "echo", "");
    ck_assert_int_eq(tp_input_buffer(pool, 0, &(void *){NULL}, &draft), 0);

    tp_store(&pool->shm.slots[tp_id_slot(draft)].word,
             tp_word(TP_PHASE_QUEUED, pool->shm.client, tp_ring_tail(&pool->shm), 0));
    ck_assert_uint_eq(stats_of(pool).queued, 1);
    tp_close(pool);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_stopped_discarder_does_not_hide_an_outcome);
    tcase_add_test(tests, a_worker_killed_at_shutdown_has_its_last_task_reported);
    tcase_add_loop_test(tests, an_end_that_the_handle_has_seen_is_yielded_at_once, 0, 3);
    tcase_add_test(tests, a_push_that_has_not_reached_its_cell_is_not_counted_as_queued);
}

int main(void)
{
    return run_suite("counterexamples", add_tests);
}
