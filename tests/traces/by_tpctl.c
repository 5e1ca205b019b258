/* Replays a trace as jobs, through tpctl. */
#include "driver.h"

#include "support/harness.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum { EXIT_MISUSE = 2, EXIT_NOT_RUNNING = 3, EXIT_REJECTED = 4 };

static long jobs[MOST_TASKS];

/* What the last command printed. */
static char *output;

/* False if it exits with the `tolerated` code. */
static __attribute__((format(printf, 2, 3))) bool tpctl(int tolerated, const char *format, ...)
{
    char command[2 * PATH_MAX] = "exec 2>>tpctl.err tpctl ";
    size_t length = strlen(command), room = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + length, sizeof command - length, format, arguments);
    va_end(arguments);

    FILE *pipe = popen(command, "re"); /* NOLINT(cert-env33-c): the tests' own commands */
    ck_assert_ptr_nonnull(pipe);
    free(output);
    output = NULL;
    if (getdelim(&output, &room, '\0', pipe) < 0)
        output[0] = '\0';
    int status = pclose(pipe);
    ck_assert_msg(status == 0 || status == W_EXITCODE(tolerated, 0), "wait status %#x from: %s", status,
                  command);
    return status == 0;
}

static int task_of(long job)
{
    for (int task = 0; task < MOST_TASKS; task++)
        if (jobs[task] == job)
            return task;
    ck_abort_msg("no submit printed job %ld", job);
    return 0;
}

static void attach(void)
{
    tpctl(0, "status");
}

static bool submit(int task, const char *stem)
{
    bool taken = tpctl(EXIT_REJECTED, "submit '" BUILD_DIR "/tests/traces/trace_job' '%s'", stem);
    jobs[task] = strtol(output, NULL, 10);
    ck_assert_int_eq(jobs[task] > 0, taken);
    return taken;
}

static void cancel(int task)
{
    tpctl(0, "cancel %ld", jobs[task]);
}

static bool set(enum setting setting, int value)
{
    if (setting == SET_CORE_TIMEOUT)
        return tpctl(EXIT_MISUSE, "set --%score-timeout", value ? "" : "no-");
    if (setting == SET_KEEP_ALIVE_MS)
        return tpctl(EXIT_MISUSE, "set --keep-alive %dms", value);
    return tpctl(EXIT_MISUSE, "set --%s %d", setting == SET_CORE ? "core" : "max", value);
}

static bool prestart(void)
{
    tpctl(0, "prestart");
    return strcmp(output, "0\n") != 0;
}

static void shut_down(void)
{
    tpctl(0, "stop --no-wait");
}

static size_t shut_down_now(int drained[MOST_TASKS])
{
    size_t count = 0;
    tpctl(0, "stop --now --no-wait");
    for (char *rest = output, *line; count < MOST_TASKS && (line = strtok_r(rest, "\n", &rest));)
        drained[count++] = task_of(strtol(line, NULL, 10));
    return count;
}

static uint32_t count_in(const json_t *status, const char *field)
{
    return (uint32_t)json_integer_value(json_object_get(status, field));
}

static const char *state_in(const json_t *object)
{
    const char *state = json_string_value(json_object_get(object, "state"));
    ck_assert_msg(state != NULL, "no state in: %.500s", output);
    return state;
}

static void look(struct view *view)
{
    tpctl(EXIT_NOT_RUNNING, "status --json");
    json_t *status = json_loads(output, 0, NULL), *job;
    *view = (struct view){.workers = count_in(status, "workers"),
                          .largest = count_in(status, "largest"),
                          .idle = count_in(status, "idle"),
                          .active = count_in(status, "active"),
                          .queued = count_in(status, "queued")};
    snprintf(view->state, NAME_BYTES, "%s", state_in(status));
    json_decref(status);

    size_t i;
    tpctl(0, "list --json --state ok,bad");
    json_t *ended = json_loads(output, 0, NULL);
    json_array_foreach (ended, i, job)
        snprintf(view->outcomes[task_of(count_in(job, "id"))], NAME_BYTES, "%s", state_in(job));
    json_decref(ended);
}

const struct driver by_tpctl = {attach, submit, cancel, set, prestart, shut_down, shut_down_now, look};
