/* A task that crashes takes nothing else with it. */
#include "support/harness.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum { CLIENTS = 4, TASKS_EACH = 2500, CRASH_EVERY = 25 };

static const struct crash {
    const char *handler;
    int signal, code;
} crashes[] = {{"segv", SIGSEGV, 0}, {"abort", SIGABRT, 0}, {"overflow", SIGSEGV, 0}, {"exit", 0, 7}};

static const struct crash *crash_for(int task)
{
    return task % CRASH_EVERY ? NULL : &crashes[task / CRASH_EVERY % 4];
}

/* It begins with the code that "exit" reads. */
static const char *input_for(int client, int task)
{
    static char text[64];
    snprintf(text, sizeof text, "7 from client %d, task %d", client, task);
    return text;
}

static void run_client(int client)
{
    tp_pool *pool;
    tp_id ids[TASKS_EACH];
    ck_assert_int_eq(tp_open(NULL, &pool), 0);
    for (int task = 0; task < TASKS_EACH; task++)
        ids[task] =
            submit_text(pool, crash_for(task) ? crash_for(task)->handler : "echo", input_for(client, task));
    for (int task = 0; task < TASKS_EACH; task++) {
        const struct crash *crash = crash_for(task);
        const char *reply = crash ? "" : input_for(client, task);
        tp_result result = await_result(pool, ids[task]);
        ck_assert_int_eq(result.outcome, crash ? TP_CRASHED : TP_OK);
        ck_assert_int_eq(result.signal, crash ? crash->signal : 0);
        ck_assert_int_eq(result.code, crash ? crash->code : 0);
        ck_assert_uint_eq(result.len, strlen(reply));
        ck_assert_mem_eq(result.data, reply, result.len);
        tp_release(pool, ids[task]);
    }
    tp_close(pool);
}

START_TEST(every_task_of_four_clients_has_its_own_outcome)
{
    tp_pool *pool = start_pool("-j 3");
    for (int client = 0; client < CLIENTS; client++) {
        if (check_fork() == 0) {
            run_client(client);
            _exit(EXIT_SUCCESS);
        }
    }
    for (int client = 0, status; client < CLIENTS; client++) {
        ck_assert_int_gt(wait(&status), 0);
        ck_assert_int_eq(status, 0);
    }
    tp_stats stats = stats_of(pool);
    ck_assert_uint_eq(stats.completed, 10000);
    ck_assert_uint_eq(stats.crashed, 400);
    ck_assert_uint_eq(stats.workers, 3);
    ck_assert_uint_eq(stats.slots_used, 0);
    tp_close(pool);
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, every_task_of_four_clients_has_its_own_outcome);
}

int main(void)
{
    return run_suite("crashes", add);
}
