/* The pool under test, its clients ("actors"), and the checks that follow a fault. Runs in the test's own
 * process, which watches through shared memory: a request would make the supervisor look round, and so
 * repair the very lost wake-up that the test is there to find. */
#pragma once

#include "kills/tasks.h"
#include "support/harness.h"

struct stage {
    tp_pool *pool;
    pid_t supervisor;
    bool has_keeper;
    bool preloads;   /* set it before open_stage */
    char scene[200]; /* what is being tried, for a failure's message */
};
extern struct stage stage;

#define SET_SCENE(...) snprintf(stage.scene, sizeof stage.scene, __VA_ARGS__)

/* Unlike ck_assert, these write nothing to libcheck's log when they hold, which is millions of times. */
#define REQUIRE(condition, complaint) ((condition) ? (void)0 : fail_scene(complaint))
#define EVENTUALLY(condition, complaint)                  \
    for (uint64_t give_up_at = patience(); !(condition);) \
    keep_waiting(give_up_at, complaint)

_Noreturn void fail_scene(const char *complaint);
uint64_t patience(void);
void keep_waiting(uint64_t give_up_at, const char *complaint);

/* A whole number from the environment. */
uint64_t number_from(const char *variable, uint64_t otherwise);

/* Whether $KILLS_ONLY is unset or a part of the name. */
bool is_selected(const char *name);

/* Keeps this process and all that it starts on one CPU. Nothing spins there, so runs repeat closely. */
void share_one_cpu(void);

/* Starts a pool of the handlers in tasks.c. Its core, max, queue and policy count as given. */
void open_stage(tp_settings settings);

/* Shuts the pool down, and requires that it terminates and leaves no process. */
void close_stage(void);

/* A client process with a handle of its own. It sleeps until it is woken, never in slices. */
pid_t start_actor(void (*script)(tp_pool *pool));
bool has_exited(pid_t actor);

/* Requires that the actor ends its script, or has been killed by the test. */
void await_actor(pid_t actor);

/* As in /proc/PID/stat, or 0 if there is no such process. */
char state_of(pid_t pid);

bool all_workers_sleep(const tp_pool *pool);

/* Whether the ring's tally has every cell behind the front that is not live. */
bool are_holes_counted(tp_pool *pool);

/* Waits for the pool to come to rest by itself, and requires that it then holds no slot, extent, waiter or
 * process too many, and that the ledger shows every promise kept. */
void require_clean_rest(void);

/* Requires that a new client gets a task through the pool. */
void require_service(void);
