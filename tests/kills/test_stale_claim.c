/* A keeper's death can leave a worker's claim in the socket until its task has ended, and the job's next task
 * has the same slot. The fault points meet that race only now and then, so this sends such a claim itself. */
#include "control/home.h"
#include "jobs/messages.h"
#include "support/harness.h"

#include <errno.h>
#include <sys/socket.h>

START_TEST(a_claim_for_an_earlier_task_does_not_cost_the_job)
{
    ck_assert_int_eq(shell("tpctl start --paused && tpctl submit true"), 0);
    /* The first job is in the first slot, and no task has ticket 1. */
    struct keeper_head head = {.protocol = KEEPER_PROTOCOL, .verb = KEEPER_CLAIM, .job = 1, .token = 1};
    int keeper = tp_connect(tp_open_pool_dir("default", false), KEEPER_SOCKET, SOCK_STREAM);
    ck_assert_int_eq(send(keeper, &head, sizeof head, 0), sizeof head);
    ck_assert_int_eq(recv(keeper, &head, sizeof head, MSG_WAITALL), sizeof head);
    ck_assert_int_eq(head.error, -ESRCH);
    ck_assert_int_eq(shell("tpctl resume && tpctl wait 1"), 0);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_claim_for_an_earlier_task_does_not_cost_the_job);
}

int main(void)
{
    return run_suite("stale claim", add);
}
