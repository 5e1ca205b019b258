/* Replays a trace of the JDK's pool against a real one, and fails at the first line that differs. */
#include "driver.h"
#include "task.h"

#include "library/activity.h"
#include "support/harness.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const struct driver *driver;
static const char *trace_path;
static struct trace trace;

/* Each scenario has a process of its own, so these start afresh. */
static struct task {
    bool submitted; /* and not rejected */
    int orders;
    const char *due; /* the outcome that the steps so far call for */
} tasks[MOST_TASKS];
static bool is_stopping;

static bool is(const char *word, const char *other)
{
    return strcmp(word, other) == 0;
}

static const char *file_of(int task, const char *suffix)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d%s", getenv("TPOOL_HOME"), task, suffix);
    return path;
}

static bool is_marked(int task, const char *suffix)
{
    return access(file_of(task, suffix), F_OK) == 0;
}

static void print_list(FILE *out, const char *name, const int *numbers, size_t count)
{
    fprintf(out, "%s=%s", name, count ? "" : "-");
    for (size_t i = 0; i < count; i++)
        fprintf(out, i ? ",%d" : "%d", numbers[i]);
}

static const char *submit(int task)
{
    ck_assert_int_eq(mkfifo(file_of(task, ".orders"), 0600), 0);
    tasks[task].orders = open(file_of(task, ".orders"), O_RDWR | O_CLOEXEC);
    tasks[task].submitted = driver->submit(task, file_of(task, ""));
    if (!tasks[task].submitted)
        return "rejected";
    if (!is_marked(task, ".in-caller"))
        return NULL;
    tasks[task].due = "ok";
    return "caller-ran";
}

static const char *give_order(int task, char order, const char *outcome)
{
    ck_assert_int_eq(write(tasks[task].orders, &order, 1), 1);
    tasks[task].due = is_stopping ? "cancelled" : outcome;
    return "ok";
}

static const char *shut_down_now(void)
{
    static char result[LINE_BYTES];
    int drained[MOST_TASKS] = {0};
    size_t count = driver->shutdown_now(drained);
    is_stopping = true;
    for (size_t i = 0; i < count; i++)
        tasks[drained[i]].due = "cancelled";
    FILE *out = fmemopen(result, sizeof result, "w");
    print_list(out, "drained", drained, count);
    fclose(out);
    return result;
}

/* Returns the step's result, or NULL for a submit whose task is either accepted or discarded. */
static const char *perform(const struct step *step)
{
    const char *verb = step->verb;
    int number = step->number;
    if (is(verb, "set-core") || is(verb, "set-max"))
        return driver->set(is(verb, "set-core") ? SET_CORE : SET_MAX, number) ? "ok" : "invalid";
    ck_assert_int_ge(number, 0);
    if (is(verb, "core-timeout"))
        return driver->set(SET_CORE_TIMEOUT, number) ? "ok" : "invalid";
    if (is(verb, "expire"))
        return driver->set(SET_KEEP_ALIVE_MS, 1) ? "ok" : "invalid";
    if (is(verb, "submit"))
        return submit(number);
    if (is(verb, "finish"))
        return give_order(number, ORDER_FINISH, "ok");
    if (is(verb, "crash"))
        return give_order(number, ORDER_CRASH, "crashed");
    if (is(verb, "prestart"))
        return driver->prestart() ? "started" : "not-started";
    if (is(verb, "shutdown-now"))
        return shut_down_now();
    if (is(verb, "cancel")) {
        driver->cancel(number);
        tasks[number].due = "cancelled";
    } else {
        ck_assert_msg(is(verb, "shutdown"), "%s:%d: unknown step", trace_path, step->line);
        driver->shutdown();
    }
    return "ok";
}

/* No interface lists the queue, so it is taken to be in order of submission. The order in which its tasks
 * start, are discarded and are drained is what proves that. */
static void print_unfinished(FILE *out, const struct view *view)
{
    int running[MOST_TASKS], queued[MOST_TASKS];
    size_t running_count = 0, queued_count = 0, interrupted = 0;
    for (int task = 0; task < MOST_TASKS; task++) {
        if (!tasks[task].submitted || view->outcomes[task][0])
            continue;
        if (is_marked(task, ".running"))
            running[running_count++] = task;
        else
            queued[queued_count++] = task;
        interrupted += is_marked(task, ".interrupted");
    }
    print_list(out, " running", running, running_count);
    print_list(out, " queued", queued, queued_count);
    if (view->active != running_count || view->queued != queued_count ||
        view->idle + view->active != view->workers)
        fprintf(out, " (but it counts %u active, %u idle and %u queued)", view->active, view->idle,
                view->queued);
    if (interrupted != (is_stopping ? running_count : 0))
        fprintf(out, " (but %zu are interrupted)", interrupted);
}

/* A task that ends with no step to end it has been dropped by a policy. */
static void print_wrong_outcomes(FILE *out, const struct view *view)
{
    for (int task = 0; task < MOST_TASKS; task++) {
        const char *outcome = view->outcomes[task], *due = tasks[task].due;
        if (due ? !is(outcome, due)
                : outcome[0] && (!is(outcome, "discarded") || is_marked(task, ".running")))
            fprintf(out, " (but the outcome of %d is \"%s\")", task, outcome);
    }
}

/* Writes what the pool looks like as the trace would, with remarks on whatever else is amiss. */
static void describe(const struct step *step, const char *result, char line[LINE_BYTES])
{
    struct view view;
    driver->look(&view);
    if (!result)
        result = is(view.outcomes[step->number], "discarded") ? "discarded" : "accepted";
    FILE *out = fmemopen(line, LINE_BYTES, "w");
    fprintf(out, "%s state=%s", result, view.state);
    if (!is(view.state, "TERMINATED")) {
        fprintf(out, " workers=%u largest=%u", view.workers, view.largest);
        print_unfinished(out, &view);
    }
    print_wrong_outcomes(out, &view);
    fclose(out);
}

/* A pool that is still moving could match by passing through the expected state, so it must be at rest. */
static void await_expected(const struct scenario *scenario, const struct step *step, const char *result)
{
    char line[LINE_BYTES] = "";
    for (uint64_t deadline = tp_deadline(PATIENCE_MS); tp_now() < deadline; usleep(200)) {
        pid_t supervisor = supervisor_pid();
        if (supervisor > 0 && !is_at_rest(supervisor))
            continue;
        describe(step, result, line);
        if (is(line, step->expected))
            return;
    }
    describe(step, result, line);
    ck_abort_msg("%s:%d: in %s, after %s %d\n  the JDK: %s\n  tpool:   %s", trace_path, step->line,
                 scenario->name, step->verb, step->number, step->expected, line);
}

/* A terminated pool is gone, so only its state is compared, and its scenario ends there. */
static bool cut_at_termination(struct step *step)
{
    static const char terminated[] = "state=TERMINATED";
    char *state = strstr(step->expected, terminated);
    if (state)
        state[strlen(terminated)] = '\0';
    return state;
}

START_TEST(scenario_goes_as_in_the_jdk)
{
    const struct scenario *scenario = &trace.scenarios[_i];
    ck_assert_int_eq(shell("tpctl start %s --keep-alive %dms --grace 1h --module '%s'", scenario->settings,
                           LONG_KEEP_ALIVE_MS, MODULE("trace_module")),
                     0);
    driver->attach();
    bool is_last = false;
    for (struct step *step = scenario->steps; !is_last && step < scenario->steps + scenario->step_count;
         step++) {
        is_last = cut_at_termination(step);
        const char *result = perform(step);
        await_expected(scenario, step, result);
        if (is(step->verb, "expire") && !is_last) {
            /* Several keep-alives more, in which a worker that should stay has the chance to leave. */
            usleep(5000);
            ck_assert(driver->set(SET_KEEP_ALIVE_MS, LONG_KEEP_ALIVE_MS));
            await_expected(scenario, step, result);
        }
    }
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_loop_test(tests, scenario_goes_as_in_the_jdk, 0, (int)trace.count);
}

int main(int argc, char **argv)
{
    if (argc != 3 || !(is(argv[1], "library") || is(argv[1], "tpctl"))) {
        fputs("usage: replay library|tpctl FILE\n", stderr);
        return 2;
    }
    driver = is(argv[1], "library") ? &by_library : &by_tpctl;
    trace_path = argv[2];
    trace = read_trace(trace_path);
    return run_suite(argv[1], add);
}
