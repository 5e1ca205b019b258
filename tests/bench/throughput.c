/* The rows that keep a window of tasks in flight: collect the oldest, then submit one more. */
#include "pool.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, PAGE = 4096, BATCH = 256, FILLER = 0x5a };

typedef tp_id submitter(tp_pool *pool, uint64_t serial);
typedef void collector(tp_pool *pool, tp_id id, uint64_t serial);

/* Returns tasks a second. Inlined, so that a row pays for no calls through pointers. */
__attribute__((always_inline)) static inline double slide(const struct trial *trial, uint64_t duration_ns,
                                                          submitter *submit, collector *collect)
{
    tp_id ids[MOST_IN_FLIGHT];
    const unsigned window = trial->window;
    uint64_t start = tp_now(), next = 0;
    for (unsigned i = 0; i < window; i++)
        ids[i] = submit(trial->pool, next++);
    while (tp_now() - start < duration_ns) {
        for (unsigned i = 0; i < window; i++) {
            collect(trial->pool, ids[i], next - window);
            ids[i] = submit(trial->pool, next++);
        }
    }
    for (unsigned i = 0; i < window; i++)
        collect(trial->pool, ids[i], next - window + i);
    return (double)next * 1e9 / (double)(tp_now() - start);
}

static uint64_t warm_up_ns(const struct trial *trial)
{
    return trial->duration_ns / 4;
}

static void print_rate(double tasks_per_s)
{
    printf("{\"tasks_per_s\":%.0f}\n", tasks_per_s);
}

void measure_echo(const struct trial *trial)
{
    slide(trial, warm_up_ns(trial), submit_echo, collect_echo);
    print_rate(slide(trial, trial->duration_ns, submit_echo, collect_echo));
}

/* ---- Several submitting processes, which run freely while their parent reads their counts ---- */

struct scoreboard {
    atomic_uint attached;
    atomic_bool is_over;
    struct {
        _Alignas(128) _Atomic uint64_t collected;
    } clients[];
};

static void rest(uint64_t ns)
{
    struct timespec span = tp_timespec(ns);
    nanosleep(&span, NULL);
}

static _Noreturn void run_client(const struct trial *trial, struct scoreboard *board, unsigned me)
{
    tp_pool *pool;
    tp_id ids[MOST_IN_FLIGHT];
    const unsigned window = trial->window;
    /* Serials differ between clients, so that another's reply cannot pass. */
    const uint64_t first = (uint64_t)me << 48;
    uint64_t next = first;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    require(tp_open(trial->pool_name, &pool), "tp_open");
    /* Starting now would starve the parent, which has more to fork. */
    for (board->attached++; board->attached < trial->clients;)
        rest(10 * TP_NS_PER_MS);
    for (unsigned i = 0; i < window; i++)
        ids[i] = submit_echo(pool, next++);
    while (!board->is_over) {
        for (unsigned i = 0; i < window; i++) {
            collect_echo(pool, ids[i], next - window);
            ids[i] = submit_echo(pool, next++);
        }
        board->clients[me].collected = next - first - window;
    }
    for (unsigned i = 0; i < window; i++)
        collect_echo(pool, ids[i], next - window + i);
    tp_close(pool);
    _exit(0);
}

static uint64_t total_collected(const struct trial *trial, const struct scoreboard *board)
{
    uint64_t total = 0;
    for (unsigned i = 0; i < trial->clients; i++)
        total += board->clients[i].collected;
    return total;
}

static bool has_lost_one(const struct trial *trial, const pid_t *pids)
{
    for (unsigned i = 0; i < trial->clients; i++)
        if (waitpid(pids[i], NULL, WNOHANG) != 0)
            return true;
    return false;
}

void measure_clients(const struct trial *trial)
{
    struct scoreboard *board = mmap(NULL, sizeof *board + trial->clients * sizeof *board->clients,
                                    PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t *pids = calloc(trial->clients, sizeof *pids);
    if (board == MAP_FAILED || !pids)
        err(1, "cannot allocate");
    for (unsigned i = 0; i < trial->clients; i++) {
        if ((pids[i] = fork()) < 0)
            err(1, "fork");
        if (pids[i] == 0)
            run_client(trial, board, i);
    }
    for (unsigned i = 0; i < trial->clients; i++)
        for (; board->clients[i].collected == 0; rest(10 * TP_NS_PER_MS))
            if (has_lost_one(trial, pids))
                errx(1, "a submitter failed");
    rest(warm_up_ns(trial));

    uint64_t start = tp_now(), before = total_collected(trial, board);
    do
        rest(trial->duration_ns);
    while (total_collected(trial, board) == before && !has_lost_one(trial, pids));
    uint64_t collected = total_collected(trial, board) - before, elapsed = tp_now() - start;

    board->is_over = true;
    for (unsigned i = 0; i < trial->clients; i++) {
        int status;
        if (waitpid(pids[i], &status, 0) < 0 || status != 0)
            errx(1, "a submitter failed");
    }
    free(pids);
    print_rate((double)collected * 1e9 / (double)elapsed);
}

/* ---- Batches: the window slides by one of them at a time ---- */

static tp_id batch_ids[MOST_IN_FLIGHT / BATCH][BATCH];

/* Returns the batch's place in batch_ids. */
static tp_id submit_batch(tp_pool *pool, uint64_t batch)
{
    uint64_t serials[BATCH], place = batch % (MOST_IN_FLIGHT / BATCH);
    tp_input inputs[BATCH];
    size_t submitted;
    for (size_t i = 0; i < BATCH; i++) {
        serials[i] = batch * BATCH + i;
        inputs[i] = (tp_input){&serials[i], sizeof *serials};
    }
    require(tp_submit_batch(pool, "echo", inputs, BATCH, NULL, batch_ids[place], &submitted),
            "tp_submit_batch");
    return place;
}

static void collect_batch(tp_pool *pool, tp_id place, uint64_t batch)
{
    tp_result results[BATCH];
    require(tp_wait_all(pool, batch_ids[place], BATCH, -1, results), "tp_wait_all");
    for (size_t i = 0; i < BATCH; i++) {
        check_echo(&results[i], sizeof batch, batch * BATCH + i);
        tp_release(pool, batch_ids[place][i]);
    }
}

void measure_batch(const struct trial *trial)
{
    struct trial batches = *trial;
    batches.window = howmany(trial->window, BATCH);
    slide(&batches, warm_up_ns(trial), submit_batch, collect_batch);
    print_rate(BATCH * slide(&batches, trial->duration_ns, submit_batch, collect_batch));
}

/* ---- Crashes ---- */

static tp_id submit_crash(tp_pool *pool, uint64_t serial)
{
    tp_id id;
    require(tp_submit(pool, "segv", &serial, sizeof serial, NULL, &id), "tp_submit");
    return id;
}

static void collect_crash(tp_pool *pool, tp_id id, uint64_t serial)
{
    tp_result result;
    require(tp_wait(pool, id, -1, &result), "tp_wait");
    if (result.outcome != TP_CRASHED || result.signal != SIGSEGV)
        errx(1, "task %" PRIu64 " did not segfault: outcome %d, signal %d", serial, result.outcome,
             result.signal);
    /* Asking for each would time the naming of functions, which the yardstick has no part of. */
    const char *report;
    if (serial == 0)
        require(tp_crash_report(pool, id, &report), "tp_crash_report");
    tp_release(pool, id);
}

void measure_crashes(const struct trial *trial)
{
    slide(trial, warm_up_ns(trial), submit_crash, collect_crash);
    print_rate(slide(trial, trial->duration_ns, submit_crash, collect_crash));
}

/* ---- 1 MiB payloads, with the task's serial at the start of every page ---- */

static char large_input[MIB];

static void stamp_pages(char *payload, uint64_t serial)
{
    for (size_t at = 0; at < MIB; at += PAGE)
        memcpy(payload + at, &serial, sizeof serial);
}

static tp_id submit_large(tp_pool *pool, uint64_t serial)
{
    tp_id id;
    stamp_pages(large_input, serial);
    require(tp_submit(pool, "echo", large_input, MIB, NULL, &id), "tp_submit");
    return id;
}

/* Every byte is written, as a real producer would have to. */
static tp_id submit_in_place(tp_pool *pool, uint64_t serial)
{
    tp_id id;
    void *payload;
    require(tp_input_buffer(pool, MIB, &payload, &id), "tp_input_buffer");
    stamp_pages(memset(payload, FILLER, MIB), serial);
    require(tp_submit_buffer(pool, "echo-in-place", id, MIB, NULL), "tp_submit_buffer");
    return id;
}

static void collect_pages(tp_pool *pool, tp_id id, uint64_t serial, size_t checked_per_page)
{
    tp_result result;
    require(tp_wait(pool, id, -1, &result), "tp_wait");
    check_echo(&result, MIB, serial);
    memcpy(large_input, &serial, sizeof serial);
    for (size_t at = 0; at < MIB; at += PAGE)
        if (memcmp((const char *)result.data + at, large_input, checked_per_page) != 0)
            errx(1, "task %" PRIu64 " has a wrong reply in the page at byte %zu", serial, at);
    tp_release(pool, id);
}

static void collect_every_byte(tp_pool *pool, tp_id id, uint64_t serial)
{
    collect_pages(pool, id, serial, PAGE);
}

static void collect_every_stamp(tp_pool *pool, tp_id id, uint64_t serial)
{
    collect_pages(pool, id, serial, sizeof serial);
}

/* The yardstick checks only a reply's length and first word, so whole replies are compared while untimed. */
static void measure_payloads(const struct trial *trial, submitter *submit)
{
    memset(large_input, FILLER, MIB);
    slide(trial, warm_up_ns(trial), submit, collect_every_byte);
    printf("{\"mb_per_s\":%.0f}\n",
           slide(trial, trial->duration_ns, submit, collect_every_stamp) * MIB / 1e6);
}

void measure_large(const struct trial *trial)
{
    measure_payloads(trial, submit_large);
}

void measure_in_place(const struct trial *trial)
{
    measure_payloads(trial, submit_in_place);
}
