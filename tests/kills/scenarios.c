/* Runs in clients. A script has to come to its end whichever worker is killed, and wherever. */
#include "kills/scenarios.h"

#include "client/pool.h"
#include "kills/stage.h"

#include <stdlib.h>

enum { WORKERS = 2 };

static struct entry *start_task(tp_pool *pool, uint32_t traits, uint32_t bytes)
{
    struct entry *task = submit_task(pool, traits | BLOCKING, bytes);
    LINGER_UNTIL(task->progress >= STARTED);
    return task;
}

static void warm_up(tp_pool *pool)
{
    tp_prestart(pool, WORKERS, NULL);
    LINGER_UNTIL(all_workers_sleep(pool));
}

static void occupy_workers(tp_pool *pool, uint32_t traits)
{
    for (int i = 0; i < WORKERS; i++)
        start_task(pool, DETACHED | GATED | traits, INLINE);
}

static void first_tasks(tp_pool *pool)
{
    collect_task(pool, submit_task(pool, GATED | UNTIL_ASKED, INLINE));
    submit_task(pool, DETACHED, SMALL);
}

static void round_trips(tp_pool *pool)
{
    warm_up(pool);
    collect_task(pool, submit_task(pool, GATED | UNTIL_ASKED, INLINE));
    LINGER_UNTIL(all_workers_sleep(pool));
    collect_task(pool, submit_task(pool, GATED | UNTIL_ASKED | FAILING, SMALL));
}

static void large_payloads(tp_pool *pool)
{
    warm_up(pool);
    struct entry *task = draft_task(GATED | UNTIL_ASKED, INLINE, LARGE);
    send_task(pool, task);
    collect_task(pool, task);
    collect_task(pool, submit_task(pool, 0, 2 * LARGE));
}

/* The first worker to wake finds more than it can take, and has to wake the next. */
static void burst(tp_pool *pool)
{
    struct entry *tasks[WORKERS + 1];
    warm_up(pool);
    for (int i = 0; i <= WORKERS; i++)
        tasks[i] = submit_task(pool, DETACHED | GATED, SMALL);
    LINGER_UNTIL(tasks[WORKERS - 1]->progress >= STARTED);
    ledger->gates_open = true;
}

/* More than the queue holds, so that the batch has to wait for room halfway. */
static void batch(tp_pool *pool)
{
    struct entry *tasks[4];
    warm_up(pool);
    for (int i = 0; i < 4; i++)
        tasks[i] = draft_for_batch(BLOCKING, i % 2 ? ANNEXED : SMALL, ANNEXED);
    send_batch(pool);
    for (int i = 0; i < 4; i++)
        collect_task(pool, tasks[i]);
}

static void as_they_end(tp_pool *pool)
{
    warm_up(pool);
    struct entry *task = submit_task(pool, GATED | UNTIL_ASKED, SMALL);
    collect_as_they_end(pool, &task, 1);
}

static void cancel_and_release(tp_pool *pool)
{
    struct entry *running = start_task(pool, GATED, SMALL);
    start_task(pool, DETACHED | GATED, INLINE);
    struct entry *cancelled = submit_task(pool, 0, SMALL), *released = submit_task(pool, 0, SMALL);
    cancel_task(pool, cancelled);
    release_task(pool, released);
    release_task(pool, running);
    collect_task(pool, cancelled);
    ledger->gates_open = true;
}

static void interrupt(tp_pool *pool)
{
    warm_up(pool);
    struct entry *task = start_task(pool, ENDLESS, SMALL);
    cancel_task(pool, task);
    collect_task(pool, task);
}

static void time_out(tp_pool *pool)
{
    warm_up(pool);
    collect_task(pool, submit_task(pool, ENDLESS | TIMED, INLINE));
}

/* Cancelled tasks take the tail round the ring and past one that still waits. */
static void lap(tp_pool *pool)
{
    occupy_workers(pool, 0);
    submit_task(pool, DETACHED, INLINE);
    for (uint64_t i = 0; i <= pool->shm.ring_mask && !ledger->gates_open; i++) {
        struct entry *task = submit_task(pool, 0, INLINE);
        cancel_task(pool, task);
        collect_task(pool, task);
    }
    ledger->gates_open = true;
}

/* Leaves the queue full, and meets the policy. */
static struct entry *overflow(tp_pool *pool, uint32_t traits)
{
    occupy_workers(pool, UNTIL_ASKED);
    for (uint32_t i = 0; i < pool->shm.capacity; i++)
        submit_task(pool, DETACHED, SMALL);
    return submit_task(pool, traits, SMALL);
}

static void meet_policy(tp_pool *pool)
{
    struct entry *task = overflow(pool, 0);
    ledger->gates_open = true;
    collect_task(pool, task);
}

static void run_in_caller(tp_pool *pool)
{
    /* As in the handle that tp_start gave the test. */
    pool->init = register_handlers;
    meet_policy(pool);
}

static void grow(tp_pool *pool)
{
    start_task(pool, DETACHED | GATED, INLINE);
    submit_task(pool, DETACHED, INLINE);
    struct entry *overtaker = start_task(pool, 0, SMALL);
    ledger->gates_open = true;
    collect_task(pool, overtaker);
}

static void be_oldest(tp_pool *pool)
{
    occupy_workers(pool, 0);
    struct entry *task = submit_task(pool, 0, SMALL);
    ledger->cue = (int)tp_id_slot(task->id) + 1;
    collect_task(pool, task);
}

static void discard_oldest(tp_pool *pool)
{
    LINGER_UNTIL(ledger->cue && pool->shm.slots[ledger->cue - 1].word & TP_WORD_WAITER);
    submit_task(pool, DETACHED, SMALL);
    struct entry *task = submit_task(pool, 0, SMALL);
    ledger->gates_open = true;
    collect_task(pool, task);
}

static void shrink(tp_pool *pool)
{
    collect_task(pool, submit_task(pool, 0, INLINE));
    LINGER_UNTIL(tp_pool_info(pool).workers == 0);
    submit_task(pool, DETACHED, INLINE);
}

static void wear_out(tp_pool *pool)
{
    for (int i = 0; i < 2 * WORKERS; i++)
        submit_task(pool, DETACHED, INLINE);
}

static void shut_down(tp_pool *pool)
{
    occupy_workers(pool, 0);
    struct entry *task = submit_task(pool, 0, SMALL);
    tp_shutdown(pool);
    submit_task(pool, DETACHED, INLINE);
    ledger->gates_open = true;
    collect_task(pool, task);
}

static void play_in_shell(const char *script)
{
    execlp("bash", "bash", JOBS_SCRIPT, script, NULL);
    breach("cannot run bash");
}

static void run_jobs(tp_pool *pool)
{
    (void)pool;
    play_in_shell("run");
}

static void cancel_jobs(tp_pool *pool)
{
    (void)pool;
    play_in_shell("cancel");
}

#define FIXED(capacity, ...)                                              \
    {                                                                     \
        .core = WORKERS, .max = WORKERS, .queue = (capacity), __VA_ARGS__ \
    }
#define SHORT_LIVED(capacity)                                                               \
    {                                                                                       \
        .given = TP_SET_KEEP_ALIVE, .max = WORKERS, .queue = (capacity), .keep_alive_ms = 1 \
    }

const struct scenario scenarios[] = {
    {"first tasks", FIXED(4), .scripts = {first_tasks}},
    {"round trips", FIXED(4), .scripts = {round_trips}},
    {"hand-offs", FIXED(0), .scripts = {round_trips}},
    {"large payloads", FIXED(4), .scripts = {large_payloads}},
    {"burst", FIXED(4), .scripts = {burst}},
    {"batch", FIXED(2), .scripts = {batch}},
    {"as they end", FIXED(4), .scripts = {as_they_end}},
    {"cancel and release", FIXED(4), .scripts = {cancel_and_release}},
    {"interrupt", FIXED(4), .scripts = {interrupt}, .has_endless_task = true},
    {"time out", FIXED(4), .scripts = {time_out}},
    {"lap", FIXED(2), .scripts = {lap}},
    {"abort", FIXED(1), .scripts = {meet_policy}},
    {"block", FIXED(1, .policy = TP_POLICY_BLOCK), .scripts = {meet_policy}},
    {"blocked hand-off", FIXED(0, .policy = TP_POLICY_BLOCK), .scripts = {meet_policy}},
    {"discard", FIXED(1, .policy = TP_POLICY_DISCARD), .scripts = {meet_policy}},
    {"discard oldest", FIXED(1, .policy = TP_POLICY_DISCARD_OLDEST), .scripts = {be_oldest, discard_oldest}},
    {"caller runs", FIXED(1, .policy = TP_POLICY_CALLER_RUNS), .scripts = {run_in_caller}},
    {"grow", {.core = 1, .max = WORKERS, .queue = 1}, .scripts = {grow}},
    {"shrink", SHORT_LIVED(4), .scripts = {shrink}},
    {"shrink with hand-offs", SHORT_LIVED(0), .scripts = {shrink}},
    {"wear out", FIXED(4, .given = TP_SET_MAX_TASKS, .max_tasks = 1), .scripts = {wear_out}},
    {"shut down", FIXED(4), .scripts = {shut_down}},
    {"jobs", .scripts = {run_jobs}, .tpctl_options = "-j 3 --queue 4 --paused"},
    {"handed-off jobs", .scripts = {run_jobs}, .tpctl_options = "-j 3 --queue 0 --policy block"},
    {"cancelled jobs", .scripts = {cancel_jobs}, .tpctl_options = "-j 3 --queue 4 --paused"},
    {0},
};
