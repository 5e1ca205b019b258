/* tpctl run: the pool grants a place, and the command runs here, as this process's descendant. */
#include "tpctl/commands.h"

#include "cli/link.h"
#include "cli/record.h"
#include "cli/report.h"
#include "jobs/scheduled_run.h"
#include "runner/guardian.h"
#include "runner/place.h"

static int exit_status(enum tp_outcome outcome, const struct ending *ending)
{
    if (is_guardian_orphaned())
        return STATUS_RUN_FAILED;
    if (outcome > TP_TIMEOUT)
        die(STATUS_FAILED, "the command was %s", state_name((int)outcome));
    if (ending->reason[0])
        complain("%s", ending->reason);
    if (outcome == TP_TIMEOUT) {
        complain("the command ran past its time limit");
        return STATUS_TIMED_OUT;
    }
    if (ending->signal)
        exit_for_signal(ending->signal);
    return ending->code;
}

static int run_in_place(struct place place, struct guard guard)
{
    struct ending ending;
    struct tp_task_info info = tp_id_info(place.pool, place.task);
    guard.place = &place;
    guard.grace_ms = info.grace_ms;
    guard.memory_bytes = info.memory_bytes;
    enum tp_outcome outcome = guard_command(&guard, &ending);
    end_scheduled_run();
    tp_result result = leave_place(&place, outcome, &ending);
    if (outcome != TP_CANCELLED)
        return exit_status(outcome, &ending);
    return exit_status(result.outcome,
                       &(struct ending){.signal = SIGKILL, .reason = "the worker that held its place died"});
}

int command_run(const struct arguments *arguments)
{
    const struct tp_status *status;
    struct ending ending;
    const struct job_options *options = read_job_options(arguments);
    struct guard guard = {
        .run = {.limit_ms = (uint32_t)options->timeout_ms, .kills_leftovers = options->kill_leftovers},
        .words = arguments->operands,
    };
    start_pool_if_asked(arguments);
    int dir = open_pool_dir(arguments->pool);
    hide_pool_gpus(dir);
    /* Then it has a place already, whose owner follows the tree. */
    bool is_nested = is_inside_pool(dir);
    if (options->slots || asks_for_resources(options) || (options->priority && !is_nested)) {
        struct place place = take_scheduled_place(arguments->pool, dir, options);
        if (place.worker >= 0)
            return run_in_place(place, guard);
    } else {
        if (is_nested && !guard.run.limit_ms && !guard.run.kills_leftovers)
            exec_command(guard.words, 0);
        fork_guardian();
        if (!is_nested)
            return run_in_place(take_place(arguments->pool, dir), guard);
    }
    guard.grace_ms = read_status(dir, &status) == 0 ? status->settings.grace_ms : 0;
    enum tp_outcome outcome = guard_command(&guard, &ending);
    end_scheduled_run();
    return exit_status(outcome, &ending);
}
