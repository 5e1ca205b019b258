/* Kills and stops random clients and workers of the release build, under load and while the pool is resized.
 * Each round has a new pool and ends with an audit. Every other one preloads, and there the template and its
 * forks count as workers. The seed fixes every choice, but not the scheduler's. */
#include "client/pool.h"
#include "kills/stage.h"
#include "os/process.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

enum {
    CLIENTS = 4,
    MOST_WORKERS = 5,
    MOST_STOPPED = 3,
    ROUND_KILLS = 100,
    MOST_BURST = 1200, /* enough to fill the longest queue */
    LONGEST_LULL_MS = 5,
};

static const struct {
    uint32_t queue;
    enum tp_policy policy;
} rounds[] = {
    {0, TP_POLICY_ABORT},   {1, TP_POLICY_BLOCK},          {1000, TP_POLICY_ABORT},
    {0, TP_POLICY_BLOCK},   {1, TP_POLICY_DISCARD_OLDEST}, {1000, TP_POLICY_BLOCK},
    {0, TP_POLICY_DISCARD}, {1, TP_POLICY_ABORT},          {1000, TP_POLICY_DISCARD_OLDEST},
};
enum { ROUND_KINDS = sizeof rounds / sizeof *rounds };

static struct {
    uint64_t client_kills, worker_kills, stops, resizes;
    uint64_t tasks, rejected, large, outcomes[TP_OUTCOMES];
} totals;

static uint32_t below(uint32_t limit)
{
    return (uint32_t)random() % limit;
}

static bool one_in(uint32_t odds)
{
    return below(odds) == 0;
}

/* ---- In the clients ---- */

static bool has_room_in_ledger(void)
{
    return ledger->count < MOST_ENTRIES - CLIENTS * MOST_BURST;
}

static uint32_t random_size(void)
{
    uint32_t most = one_in(100) ? MOST_PAYLOAD_BYTES
                    : one_in(3) ? 8192
                    : one_in(3) ? TP_ANNEX_BYTES
                                : TP_INLINE_BYTES;
    return 8 + below(most - 7);
}

static uint32_t random_traits(void)
{
    uint32_t traits = (one_in(4) ? DETACHED : 0) | (one_in(3) ? BLOCKING : 0) | (one_in(10) ? FAILING : 0);
    if (one_in(8))
        traits |= SLOW;
    if (one_in(500))
        traits |= ENDLESS | TIMED | (one_in(5) ? STUBBORN : 0);
    return traits;
}

/* Returns how many tasks it has added. */
static size_t send_some(tp_pool *pool, struct entry **tasks, size_t most)
{
    uint32_t traits = random_traits(), input_bytes = random_size();
    if (traits & (ENDLESS | SLOW) || !one_in(16)) {
        send_task(pool, tasks[0] = draft_task(traits, input_bytes, random_size()));
        return 1;
    }
    size_t longest = one_in(8) ? MOST_IN_BATCH : 8, last = below((uint32_t)MIN(most, longest)), count = 0;
    while (count <= last)
        tasks[count++] =
            draft_for_batch(traits, 8 + below(one_in(2) ? TP_ANNEX_BYTES : SMALL - 7), random_size());
    send_batch(pool);
    return count;
}

static void run_burst(tp_pool *pool, bool polls)
{
    static struct entry *tasks[MOST_BURST];
    size_t count = 1 + below(pool->shm.capacity > 1 && one_in(20) ? MOST_BURST : 12);
    for (size_t sent = 0; sent < count;) {
        sent += send_some(pool, tasks + sent, count - sent);
        if (one_in(6))
            cancel_task(pool, tasks[below((uint32_t)sent)]);
        if (one_in(12))
            release_task(pool, tasks[below((uint32_t)sent)]);
    }
    if (polls)
        collect_as_they_end(pool, tasks, count);
    for (size_t i = 0; i < count; i++)
        collect_task(pool, tasks[i]);
}

static void keep_submitting(tp_pool *pool)
{
    for (bool polls = one_in(3); !ledger->gates_open;) {
        if (has_room_in_ledger())
            run_burst(pool, polls);
        else
            usleep(1000);
    }
}

/* ---- In the test ---- */

static pid_t clients[CLIENTS];
static int stopped[MOST_STOPPED]; /* pidfds, since the supervisor may kill and reap a stopped worker */

static pid_t start_client(void)
{
    /* The child takes one sequence with it, and the test goes on with another. */
    unsigned theirs = (unsigned)random(), ours = (unsigned)random();
    srandom(theirs);
    pid_t client = start_actor(keep_submitting);
    srandom(ours);
    return client;
}

static void signal_and_close(int pidfd, int signal)
{
    syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0);
    close(pidfd);
}

/* A pidfd for a live worker, or -1. */
static int pick_worker(pid_t *pid)
{
    struct tp_numbers workers = {0};
    uint32_t choice = (uint32_t)random();
    tp_list_children(stage.supervisor, &workers);
    for (size_t i = 0, children = workers.count; stage.preloads && i < children; i++)
        tp_list_children(workers.at[i], &workers);
    *pid = workers.count ? workers.at[choice % workers.count] : 0;
    int pidfd = (int)syscall(SYS_pidfd_open, *pid, 0);
    pid_t parent = tp_read_process(*pid).parent;
    bool is_in_pool = parent == stage.supervisor || tp_numbers_have(&workers, parent);
    tp_numbers_free(&workers);
    if (pidfd < 0 || (is_in_pool && !is_gone(*pid)))
        return pidfd;
    close(pidfd);
    return -1;
}

static void kill_worker(void)
{
    pid_t pid;
    int pidfd = pick_worker(&pid);
    if (pidfd < 0)
        return;
    record_kill(pid, true);
    signal_and_close(pidfd, SIGKILL);
    totals.worker_kills++;
    /* Or it could be picked, and counted, again. */
    EVENTUALLY(is_gone(pid), "a killed worker lives");
}

/* The first client is never killed, so that a wake-up that it misses hangs the round. */
static void kill_client(void)
{
    pid_t *client = &clients[1 + below(CLIENTS - 1)];
    record_kill(*client, false);
    kill(*client, SIGKILL);
    await_actor(*client);
    *client = start_client();
    totals.client_kills++;
}

static void resume(int *place)
{
    if (*place >= 0)
        signal_and_close(*place, SIGCONT);
    *place = -1;
}

static void stop_somebody(void)
{
    pid_t pid;
    int *place = &stopped[below(MOST_STOPPED)];
    resume(place);
    *place = one_in(2) ? pick_worker(&pid) : (int)syscall(SYS_pidfd_open, clients[below(CLIENTS)], 0);
    totals.stops += syscall(SYS_pidfd_send_signal, *place, SIGSTOP, NULL, 0) == 0;
}

static void resize(void)
{
    tp_settings settings = {
        .size = sizeof settings,
        .given = TP_SET_CORE | TP_SET_MAX | TP_SET_KEEP_ALIVE | TP_SET_CORE_TIMEOUT | TP_SET_MAX_TASKS,
    };
    settings.max = 1 + below(MOST_WORKERS);
    settings.core = below(settings.max + 1);
    settings.keep_alive_ms = 1 + below(5);
    settings.core_timeout = one_in(3);
    settings.max_tasks = one_in(5) ? 50 : 0;
    REQUIRE(tp_set_settings(stage.pool, &settings) == 0, tp_last_error());
    totals.resizes++;
}

static void make_trouble(void)
{
    static void (*const troubles[])(void) = {kill_worker, kill_worker,   kill_client,
                                             kill_client, stop_somebody, resize};
    /* Paced by the clients' progress, unless those that are stopped hold it up. */
    uint32_t goal = ledger->count + below(200);
    for (uint64_t until = tp_deadline(LONGEST_LULL_MS); ledger->count < goal && tp_now() < until;)
        usleep(100);
    REQUIRE(!ledger->is_broken, ledger->breach);
    if (one_in(2))
        resume(&stopped[below(MOST_STOPPED)]);
    troubles[below(sizeof troubles / sizeof *troubles)]();
}

static void add_up_ledger(void)
{
    totals.tasks += ledger->count;
    for (const struct entry *task = ledger->entries; task < ledger->entries + ledger->count; task++) {
        totals.rejected += task->answer == REFUSED;
        totals.large += task->runs && MAX(task->input_bytes, task->reply_bytes) >= LARGE;
        totals.outcomes[task->outcome] += task->has_outcome;
    }
}

static void play_round(uint32_t queue, enum tp_policy policy, uint64_t kills)
{
    reset_ledger();
    open_stage((tp_settings){
        .given = TP_SET_GRACE, .core = 2, .max = 3, .queue = queue, .policy = policy, .grace_ms = 10});
    for (int i = 0; i < MOST_STOPPED; i++)
        stopped[i] = -1;
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = start_client();
    while (ledger->victim_count < kills)
        make_trouble();

    for (int i = 0; i < MOST_STOPPED; i++)
        resume(&stopped[i]);
    ledger->gates_open = true;
    for (int i = 0; i < CLIENTS; i++)
        await_actor(clients[i]);
    require_clean_rest();
    require_service();
    close_stage();
    add_up_ledger();
}

static uint64_t kills_so_far(void)
{
    return totals.client_kills + totals.worker_kills;
}

static void report(uint64_t seed, uint64_t began)
{
    const uint64_t *seen = totals.outcomes;
    printf("seed %" PRIu64 ": %" PRIu64 " kills (%" PRIu64 " clients, %" PRIu64 " workers), %" PRIu64
           " stops and %" PRIu64 " resizes in %" PRIu64 " s\n",
           seed, kills_so_far(), totals.client_kills, totals.worker_kills, totals.stops, totals.resizes,
           (tp_now() - began) / TP_NS_PER_S);
    printf("  %" PRIu64 " tasks: %" PRIu64 " rejected, %" PRIu64 " ran with a large payload\n", totals.tasks,
           totals.rejected, totals.large);
    printf("  outcomes seen: %" PRIu64 " ok, %" PRIu64 " failed, %" PRIu64 " crashed, %" PRIu64
           " timeout, %" PRIu64 " cancelled, %" PRIu64 " discarded\n",
           seen[TP_OK], seen[TP_FAILED], seen[TP_CRASHED], seen[TP_TIMEOUT], seen[TP_CANCELLED],
           seen[TP_DISCARDED]);
    fflush(stdout);
}

START_TEST(promises_hold_under_random_kills_and_stops)
{
    uint64_t kills = number_from("KILLS_COUNT", ROUND_KINDS * ROUND_KILLS);
    uint64_t seed = number_from("KILLS_SEED", 1), began = tp_now();
    for (uint64_t round = 0; kills_so_far() < kills; round++) {
        stage.preloads = round % 2;
        SET_SCENE("seed %" PRIu64 ", round %" PRIu64 ", queue %u%s", seed, round,
                  rounds[round % ROUND_KINDS].queue, stage.preloads ? ", preloaded" : "");
        srandom((unsigned)(seed * 1000003 + round));
        play_round(rounds[round % ROUND_KINDS].queue, rounds[round % ROUND_KINDS].policy,
                   MIN(kills - kills_so_far(), ROUND_KILLS));
        if (kills_so_far() % 10000 == 0 || kills_so_far() == kills)
            report(seed, began);
    }
    ck_assert_msg(totals.outcomes[TP_OK] > 0, "no task ever succeeded");
}
END_TEST

static void add(TCase *tests)
{
    /* Every wait has its own deadline. */
    tcase_set_timeout(tests, 0);
    tcase_add_test(tests, promises_hold_under_random_kills_and_stops);
}

int main(void)
{
    return run_suite("chaos", add);
}
