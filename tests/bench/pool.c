/* bench_pool: measures one row of the library's benchmark, in a pool of its own. */
#include "pool.h"

#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static const struct row {
    const char *name, *summary;
    void (*measure)(const struct trial *trial);
    unsigned workers, clients, window;
    bool is_on_one_core;
} rows[] = {
    {"echo", "8-byte echo", measure_echo, 2, 1, 1024, false},
    {"submitters", "the same from several processes", measure_clients, 4, 4, 1024, false},
    {"one-core", "echo with everything on one core", measure_echo, 2, 1, 1024, true},
    {"batch", "echo through tp_submit_batch and tp_wait_all", measure_batch, 2, 1, 1024, false},
    {"round-trip", "one task at a time", measure_round_trip, 2, 1, 1, false},
    {"rested", "the same, each after a 1 ms rest", measure_rested, 2, 1, 1, false},
    {"trickle", "100 tasks a second; gives the submitter's CPU time", measure_trickle, 2, 1, 1, false},
    {"crashes", "tasks that all segfault", measure_crashes, 2, 1, 32, false},
    {"large", "1 MiB echo through tp_submit and tp_reply", measure_large, 2, 1, 4, false},
    {"in-place", "1 MiB echo through in-place buffers", measure_in_place, 2, 1, 4, false},
    {"full-queue", "with -p and a paused pool: cancel, submit, and be refused", measure_full_queue, 2, 1, 1,
     false},
    {"burst", "open and close, before and after 400,000 tasks at once", measure_burst, 2, 1, 1, false},
    {"hoarders", "echo, before and after others hold a million results", measure_hoarders, 2, 1, 1024, false},
};
enum { ROW_COUNT = sizeof rows / sizeof *rows };

static _Noreturn void explain_usage(void)
{
    fputs("usage: bench_pool [-m MILLISECONDS] [-w WORKERS] [-c CLIENTS] [-f IN_FLIGHT] [-p RUNNING_POOL] "
          "ROW\n",
          stderr);
    for (size_t i = 0; i < ROW_COUNT; i++)
        fprintf(stderr, "  %-11s %s\n", rows[i].name, rows[i].summary);
    exit(2);
}

static const struct row *find_row(const char *name)
{
    for (size_t i = 0; i < ROW_COUNT; i++)
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    explain_usage();
}

static unsigned count_option(int letter, unsigned most)
{
    char *end;
    unsigned long count = strtoul(optarg, &end, 10);
    if (*end || count < 1 || count > most)
        errx(2, "-%c takes a number from 1 to %u", letter, most);
    return (unsigned)count;
}

static int echo_in_place(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    void *out;
    int rc = tp_reply_buffer(task, len, &out);
    if (rc == 0)
        memcpy(out, in, len);
    return rc;
}

static int init_worker(tp_module *module)
{
    int rc = tp_module_init(module);
    return rc < 0 ? rc : tp_register(module, "echo-in-place", echo_in_place, NULL);
}

/* As in the yardstick, a crash writes no core file. */
static int init_crashing_worker(tp_module *module)
{
    prctl(PR_SET_DUMPABLE, 0);
    return init_worker(module);
}

static void keep_to_this_core(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) < 0)
        err(1, "sched_setaffinity");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void measure_in_own_pool(const struct row *row, struct trial *trial, unsigned workers)
{
    char home[PATH_MAX];
    const char *temporary = getenv("TMPDIR");
    snprintf(home, sizeof home, "%s/tpool-bench-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(home) || setenv("TPOOL_HOME", home, true) < 0)
        err(1, "cannot make %s", home);
    tp_settings settings = {
        .size = sizeof settings, .given = TP_SET_CORE | TP_SET_MAX, .core = workers, .max = workers};
    trial->pool_name = "bench";
    if (tp_start(trial->pool_name, &settings,
                 row->measure == measure_crashes ? init_crashing_worker : init_worker, &trial->pool) < 0)
        errx(1, "%s", tp_last_error());
    require(tp_prestart(trial->pool, workers, NULL), "tp_prestart");

    row->measure(trial);

    require(tp_shutdown(trial->pool), "tp_shutdown");
    require(tp_await_termination(trial->pool, -1), "tp_await_termination");
    nftw(home, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int main(int argc, char **argv)
{
    struct trial trial = {.duration_ns = 600 * TP_NS_PER_MS};
    unsigned workers = 0;
    for (int letter; (letter = getopt(argc, argv, "m:w:c:f:p:")) != -1;) {
        if (letter == 'm')
            trial.duration_ns = count_option(letter, 3600000) * TP_NS_PER_MS;
        else if (letter == 'w')
            workers = count_option(letter, 1000);
        else if (letter == 'c')
            trial.clients = count_option(letter, 999);
        else if (letter == 'f')
            trial.window = count_option(letter, MOST_IN_FLIGHT);
        else if (letter == 'p')
            trial.pool_name = optarg;
        else
            explain_usage();
    }
    if (optind != argc - 1)
        explain_usage();
    const struct row *row = find_row(argv[optind]);
    trial.clients = trial.clients ? trial.clients : row->clients;
    trial.window = trial.window ? trial.window : row->window;
    if (row->is_on_one_core)
        keep_to_this_core();

    if (!trial.pool_name)
        measure_in_own_pool(row, &trial, workers ? workers : row->workers);
    else if (tp_open(trial.pool_name, &trial.pool) == 0)
        row->measure(&trial);
    else
        errx(1, "%s", tp_last_error());
    tp_close(trial.pool);
    return 0;
}
