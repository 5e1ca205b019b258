/* Seeded stray writes over each part of a busy pool's shared memory. The pool goes on, or it ends and says
 * why.
 *
 *     TPOOL_SCRIBBLES=N   how many seeds to try (by default, one for each part and kind of junk)
 *     TPOOL_SEED=N        the first seed */
#include "hardship/victims.h"

#include "client/pool.h"
#include "library/activity.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { WORKERS = 3, MOST_CPU_MS = 5000 };

#define PART(first, bytes)                                \
    {                                                     \
#first, offsetof(struct tp_segment, first), bytes \
    }
#define FIELD(field) PART(field, sizeof((struct tp_segment *)0)->field)

/* Those of their bytes that this test's pool has in use. */
static const struct part {
    const char *name;
    size_t offset, bytes;
} parts[] = {
    PART(header.layout_version, 8 + sizeof(struct tp_published)),
    FIELD(header.head),
    FIELD(header.tail),
    FIELD(header.handoffs),
    FIELD(header.idle[0]),
    FIELD(header.stopped[0]),
    PART(header.wake_at, 16),
    PART(header.rejected, 64),
    FIELD(header.slot_count),
    FIELD(header.extent_count),
    PART(header.has_feed, 8),
    FIELD(header.names),
    PART(header.seats[0].activity, 32),
    PART(header.seats[WORKERS - 1].activity, 32),
    PART(header.seats[0].mailbox, 16 + sizeof(sem_t)),
    PART(header.seats[WORKERS - 1].mailbox, 16 + sizeof(sem_t)),
    PART(header.waiters, 8 * sizeof(struct tp_waiter)),
    PART(ring, 16 * sizeof(uint64_t)),
    PART(slots, 8 * sizeof(struct tp_slot)),
    FIELD(slots[0].word),
    FIELD(slots[1].word),
    FIELD(slots[2].word),
    PART(tally, 2048),
    FIELD(clients[TP_COMPANION_CLIENT]),
    FIELD(clients[1]),
    PART(extents[TP_CLASS_EXTENTS], 8 * sizeof(struct tp_extent)),
    FIELD(header),
};

enum junk { ZEROS, ONES, NOISE, STRANGER_PIDS, A_FEW_BITS, JUNKS };

/* It blocks every signal that can be blocked, so that /proc shows any that came. */
static pid_t start_stranger(void)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;)
            pause();
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

static void expect_untouched(pid_t stranger)
{
    ck_assert_int_eq(waitpid(stranger, NULL, WNOHANG | WUNTRACED), 0);
    ck_assert_int_eq(shell("grep -E '^S..Pnd:.*[1-9a-f]' /proc/%d/status", stranger), 1);
    kill_child(stranger);
}

static void write_junk(tp_pool *pool, struct part part, enum junk junk, unsigned seed, pid_t stranger)
{
    unsigned short state[3] = {0, (unsigned short)seed, (unsigned short)(seed >> 16)};
    volatile uint32_t *words = (uint32_t *)((char *)pool->shm.segment + part.offset);
    size_t count = part.bytes / sizeof *words;
    if (junk == A_FEW_BITS) {
        for (int i = 0; i < 3; i++)
            words[(size_t)nrand48(state) % count] ^= 1U << nrand48(state) % 32;
        return;
    }
    for (size_t at = 0; at < count; at++)
        words[at] = junk == ZEROS   ? 0
                    : junk == ONES  ? UINT32_MAX
                    : junk == NOISE ? (uint32_t)jrand48(state)
                                    : (uint32_t)stranger;
}

/* The stray write may spoil outcomes and refuse submits. Only hanging is wrong. */
static int submit_some(tp_pool *pool, tp_id ids[], int count, uint32_t flags)
{
    static const char input[100];
    tp_task_options options = {.size = sizeof options, .flags = flags};
    int done = 0;
    while (done < count &&
           tp_submit(pool, "echo", input, done % 2 ? 8 : sizeof input, &options, &ids[done]) == 0)
        done++;
    return done;
}

static void wait_by_id(tp_pool *pool)
{
    tp_id ids[8];
    ck_assert_int_eq(tp_wait(pool, submit_gate(pool, "gate"), -1, NULL), 0);
    for (int i = 0, count = submit_some(pool, ids, COUNT(ids), TP_BLOCK); i < count; i++)
        ck_assert_int_eq(tp_wait(pool, ids[i], -1, NULL), 0);
}

static void wait_for_next(tp_pool *pool)
{
    tp_id ids[8];
    submit_some(pool, ids, COUNT(ids), TP_TRY);
    open_gate("submitted");
    AWAIT(access("gate", F_OK) == 0);
    submit_some(pool, ids, COUNT(ids), TP_BLOCK);
    for (int rc = 0; rc == 0 && tp_load_relaxed(&pool->live_ids) > 0;) {
        rc = tp_next(pool, -1, ids, NULL);
        ck_assert(rc == 0 || rc == -EPIPE);
        tp_release(pool, ids[0]);
    }
}

static void wait_for_job(tp_pool *pool)
{
    (void)pool;
    shell("tpctl wait $(tpctl submit sh -c 'echo 0 >job.started; until [ -e gate ]; do sleep 0.01; done') "
          "2>/dev/null");
}

static pid_t start_own_supervisor(bool has_queue)
{
    /* As a child, so that its wait status tells a crash from an orderly end. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    ck_assert_int_eq(shell("tpctl start --module '%s' -j %d --prestart --grace 50ms --queue %d",
                           MODULE("handlers"), WORKERS, has_queue ? 100 : 0),
                     0);
    await_idle_workers(WORKERS);
    return supervisor_pid();
}

static bool has_exited(pid_t child, int *status)
{
    ck_assert_msg(cpu_ms(child) < MOST_CPU_MS, "the supervisor spins");
    return waitpid(child, status, WNOHANG) == child;
}

static void expect_orderly_end(pid_t supervisor)
{
    int status;
    shell("tpctl stop --no-wait 2>/dev/null");
    AWAIT(has_exited(supervisor, &status));
    ck_assert_msg(WIFEXITED(status), "the supervisor died of signal %d", WTERMSIG(status));
    ck_assert_int_eq(shell("grep -q '%s' default/log", status ? "shared memory is damaged: " : "TERMINATED"),
                     0);
}

/* Each run of seeds goes through every part with every kind of junk. */
START_TEST(after_stray_writes_a_pool_goes_on_or_ends_and_no_waiter_hangs)
{
    unsigned seed = (unsigned)_i, part = seed % COUNT(parts), junk = seed / COUNT(parts) % JUNKS;
    bool has_queue = (part + junk + seed / COUNT(parts) / JUNKS) % 2, is_saturated = seed % 3 == 0;
    pid_t stranger = start_stranger(), supervisor = start_own_supervisor(has_queue);
    tp_pool *pool;
    ck_assert_int_eq(tp_open(NULL, &pool), 0);

    pid_t by_id = start_client(wait_by_id);
    await_gate_started("gate");
    pid_t by_job = start_client(wait_for_job);
    await_gate_started("job");
    if (is_saturated) {
        submit_gate(pool, "gate");
        AWAIT(stats_of(pool).active == WORKERS);
    }
    pid_t by_next = start_client(wait_for_next);
    AWAIT(access("submitted", F_OK) == 0);

    ck_assert_int_eq(shell("echo '%s, junk %u, queue %d' >scribble", parts[part].name, junk, has_queue), 0);
    write_junk(pool, parts[part], (enum junk)junk, seed, stranger);
    open_gate("gate");
    expect_success_of(by_id);
    expect_success_of(by_next);
    expect_success_of(by_job);
    expect_orderly_end(supervisor);
    expect_untouched(stranger);
    tp_close(pool);
}
END_TEST

/* With one worker, no other can cover for it. */
START_TEST(a_lone_sleeping_worker_is_reached_whichever_word_of_its_doorbell_is_cleared)
{
    tp_pool *pool = start_pool("-j 1 --prestart");
    AWAIT(shell("grep -q futex /proc/%d/wchan", await_idle_workers(1)) == 0);
    memset((char *)&pool->shm.header->seats[0].doorbell + _i * sizeof(uint32_t), 0, sizeof(uint32_t));
    if (await_result(pool, submit_text(pool, "echo", "")).outcome != TP_OK)
        ck_assert_int_eq(shell("grep -q 'shared memory is damaged' default/log"), 0);
    tp_close(pool);
}
END_TEST

static void wait_at_gate(tp_pool *pool)
{
    ck_assert_int_eq(tp_wait(pool, submit_gate(pool, "never"), -1, NULL), 0);
}

/* Nobody rings it, so the waiter is the first to use it again. */
START_TEST(a_waiter_outlives_junk_in_its_own_doorbell)
{
    tp_pool *pool = start_pool("-j 1");
    pid_t waiter = start_client(wait_at_gate);
    AWAIT(shell("grep -q futex /proc/%d/wchan", waiter) == 0);
    write_junk(pool, (struct part)PART(header.waiters, 8 * sizeof(struct tp_waiter)), STRANGER_PIDS, 0,
               waiter);
    expect_success_of(waiter);
    ck_assert_int_eq(shell("grep -q 'shared memory is damaged' default/log"), 0);
    tp_close(pool);
}
END_TEST

enum { SLOT_WORDS = sizeof(struct tp_slot) / sizeof(uint32_t) };
enum job_situation { RUNNING, RUNNING_IN_A_PAUSE, QUEUED_IN_A_PAUSE, SITUATIONS };

static void wait_for_first_job(tp_pool *pool)
{
    (void)pool;
    shell("tpctl wait 1 2>/dev/null");
}

static void expect_job_to_end(enum job_situation situation, size_t offset, uint8_t flipped_bits)
{
    tp_pool *pool = start_pool("-j 1 --grace 50ms");
    if (situation == QUEUED_IN_A_PAUSE)
        ck_assert_int_eq(shell("tpctl pause"), 0);
    int lock = open("lock", O_CREAT | O_RDONLY | O_CLOEXEC, 0600);
    ck_assert_int_eq(flock(lock, LOCK_EX), 0);
    ck_assert_int_eq(shell("tpctl submit sh -c 'echo 0 >job.started; flock lock true' >/dev/null"), 0);
    if (situation != QUEUED_IN_A_PAUSE)
        await_gate_started("job");
    if (situation == RUNNING_IN_A_PAUSE)
        ck_assert_int_eq(shell("tpctl pause"), 0);
    pid_t waiter = start_client(wait_for_first_job);
    /* A request that came after the stray write would wake the keeper, and hide whether anything else does.
     */
    AWAIT(is_at_rest(waiter) && is_at_rest(supervisor_pid()));

    atomic_fetch_xor((_Atomic uint8_t *)pool->shm.segment + offset, flipped_bits);
    flock(lock, LOCK_UN);
    if (situation == QUEUED_IN_A_PAUSE)
        shell("tpctl resume 2>/dev/null");
    expect_success_of(waiter);
    close(lock);
    tp_close(pool);
}

START_TEST(a_queued_or_running_job_ends_whichever_word_of_its_slot_is_changed)
{
    size_t word_offset = offsetof(struct tp_segment, slots) + _i % SLOT_WORDS * sizeof(uint32_t);
    expect_job_to_end((enum job_situation)(_i / SLOT_WORDS), word_offset + 1, 2);
}
END_TEST

START_TEST(a_job_ends_though_the_keepers_feed_is_switched_off)
{
    expect_job_to_end((enum job_situation)_i,
                      offsetof(struct tp_segment, header.has_feed[TP_COMPANION_CLIENT]), 1);
}
END_TEST

static int number_from(const char *variable, int otherwise)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

static void add(TCase *tests)
{
    int first = number_from("TPOOL_SEED", 0);
    tcase_add_loop_test(tests, after_stray_writes_a_pool_goes_on_or_ends_and_no_waiter_hangs, first,
                        first + number_from("TPOOL_SCRIBBLES", COUNT(parts) * JUNKS));
    tcase_add_loop_test(tests, a_lone_sleeping_worker_is_reached_whichever_word_of_its_doorbell_is_cleared, 0,
                        sizeof(sem_t) / sizeof(uint32_t));
    tcase_add_test(tests, a_waiter_outlives_junk_in_its_own_doorbell);
    tcase_add_loop_test(tests, a_queued_or_running_job_ends_whichever_word_of_its_slot_is_changed, 0,
                        SITUATIONS * SLOT_WORDS);
    tcase_add_loop_test(tests, a_job_ends_though_the_keepers_feed_is_switched_off, 0, SITUATIONS);
}

int main(void)
{
    return run_suite("scribbles", add);
}
