/* What the libcheck suites share. Each test is a process with a directory of its own, which is its cwd and
 * its TPOOL_HOME. Any pool in it is ended afterwards, however the test went. */
#pragma once

#include "os/clock.h"

#include <check.h>
#include <sys/types.h>
#include <tpool.h>
#include <unistd.h>

#define TPCTL BUILD_DIR "/bin/tpctl"
#define MODULE(name) BUILD_DIR "/tests/modules/" name ".so"

/* Far longer than anything should take, even on a busy machine. */
enum { PATIENCE_MS = 30000 };

#define AWAIT(condition)                                                                \
    for (uint64_t await_deadline = tp_deadline(PATIENCE_MS); !(condition); usleep(500)) \
    ck_assert_msg(tp_now() < await_deadline, "gave up waiting for: %s", #condition)

/* Runs the tests that `add` puts in the case, and returns main's result. */
int run_suite(const char *name, void (*add)(TCase *tests));

/* Runs a shell command, with tpctl on its PATH, and returns its exit code. */
__attribute__((format(printf, 1, 2))) int shell(const char *format, ...);

/* `tpctl start` with those options and the module of handlers.c; then tp_open. */
tp_pool *start_pool(const char *options);

/* These assert that the call succeeds. */
tp_id submit_text(tp_pool *pool, const char *handler, const char *input);
tp_result await_result(tp_pool *pool, tp_id id);
tp_stats stats_of(tp_pool *pool);

/* Of the default pool; -1 if it is not running. */
pid_t supervisor_pid(void);

/* A zombie counts as gone, since a container's init may never reap it. */
bool is_gone(pid_t pid);

/* For the "gate" handler. A gate's name is a file's, in the test's directory. */
tp_id submit_gate(tp_pool *pool, const char *gate);
pid_t await_gate_started(const char *gate); /* the first worker that reached it */
void open_gate(const char *gate);
