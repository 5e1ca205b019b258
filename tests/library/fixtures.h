/* What the library's suites share, beyond the harness. */
#pragma once

#include "library/activity.h"
#include "support/harness.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OPTIONS(...) (&(tp_task_options){.size = sizeof(tp_task_options), __VA_ARGS__})
#define SETTINGS(...) (&(tp_settings){.size = sizeof(tp_settings), __VA_ARGS__})

#define HANDLER(name)                                                                              \
    static int name(__attribute__((unused)) tp_task *task, __attribute__((unused)) const void *in, \
                    __attribute__((unused)) size_t len, __attribute__((unused)) void *arg)

/* Macros, so that a failure names the test's own line. */
#define EXPECT(call, rc) ck_assert_int_eq(call, rc)
#define EXPECT_OUTCOME(pool, id, wanted) ck_assert_int_eq(await_result(pool, id).outcome, wanted)
#define EXPECT_REPLY(pool, id, text) ck_assert_str_eq(reply_text(pool, id), text)
#define EXPECT_CAUSE(text) \
    ck_assert_msg(strstr(tp_last_error(), text) != NULL, "\"%s\" lacks \"%s\"", tp_last_error(), text)

/* Waits for the task. Valid until the next call. */
const char *reply_text(tp_pool *pool, tp_id id);

/* Which worker runs the next task. */
pid_t next_worker(tp_pool *pool);

/* Submits a task that holds a worker until open_gate, and waits for it to start. */
tp_id occupy_worker(tp_pool *pool, const char *gate);

/* Submits a task, and waits until it is the one running. */
tp_id start_alone(tp_pool *pool, const char *handler);

/* tp_start, with that many workers for both core and max. */
tp_pool *start_own_pool(uint32_t workers, int (*init)(tp_module *module));

/* Returns once the supervisor is dead. */
void kill_supervisor(void);

/* Zeroed, and shared with processes forked later. */
void *shared_memory(size_t bytes);

void expect_child_passes(pid_t child);
uint64_t ms_since(uint64_t start);

/* A call that blocks, made in a thread of its own. */
struct blocked_call {
    int (*function)(struct blocked_call *call);
    tp_pool *pool;
    tp_id id;
    _Atomic pid_t thread_id;
    pthread_t thread;
    int rc;
};

/* Returns once the call is asleep. */
void begin_call(struct blocked_call *call);
int end_call(struct blocked_call *call);

/* Some functions for it. */
int wait_for_id(struct blocked_call *call);
int take_next(struct blocked_call *call);
int submit_echo(struct blocked_call *call);

/* From now on, the listed system calls of this thread get one seccomp action, and all others another. */
int filter_system_calls(const int *listed, size_t count, uint32_t if_listed, uint32_t otherwise);
