/* map's event loop. It keeps few tasks in the pool, so that other users wait little behind them: two per
 * worker, or for quick tasks as many as end in INTERVAL_MS. Quick tasks are also collected in batches, since
 * waking for each one would cost more than the task. */
#include "map/map.h"

#include "cli/client.h"
#include "cli/crash.h"
#include "cli/report.h"
#include "map/halt.h"
#include "map/progress.h"
#include "map/submit.h"
#include "os/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    INTERVAL_MS = 10,
    LEAST_PER_WORKER = 2,
    MOST_COMMANDS_PER_WORKER = 8,
    MOST_CALLS_PER_WORKER = 512,
    MOST_OUTSTANDING_BYTES = 8 << 20,
    LINES_PER_ROUND = 4096,     /* so that a run of skipped lines keeps nothing else waiting */
    READ_AHEAD_BYTES = 8 << 20, /* for progress, which needs the list's end to tell the time left */
    STRAGGLERS_MS = 250,
    FOLLOW_MS = 20, /* how long a line may wait, with --line-buffer and few workers */
};

TAILQ_HEAD(inputs, input);

struct flow {
    const struct map_pool *map_pool;
    const struct work *work;
    struct source *source;
    struct output *output;
    uint32_t jobs;

    struct inputs unsent, outstanding;
    size_t outstanding_count, outstanding_items, outstanding_bytes;
    bool is_slot_taken[TP_MAX_WORKERS + 2];
    uint64_t bad_count;
    bool needs_lines, has_pool_ended, lacks_stdout;
    bool lets_tasks_finish; /* though map is halting, for --halt or since reading or submitting failed */
    int ended_fd;           /* readable when a task has ended */
    int room;               /* while the queue is full, readable when it may not be */

    uint64_t stragglers_due, lines_due;

    size_t workers, window;
    uint64_t interval_began, ended_in_interval;
};

/* A task that was queued ahead would share a {%}, start after a failure, or come before a command's retry. */
static bool may_queue_ahead(const struct work *work)
{
    return !work->uses_slot && !work->options->halt_after && !(work->command && work->options->retries);
}

static void size_window(struct flow *flow)
{
    uint64_t now = tp_now(), elapsed = now - flow->interval_began;
    if (elapsed < INTERVAL_MS * TP_NS_PER_MS)
        return;
    flow->workers = MAX(outline_of(flow->map_pool->handle).max, 1U);
    size_t pace = flow->ended_in_interval * INTERVAL_MS * TP_NS_PER_MS / elapsed;
    size_t most = flow->workers * (flow->work->command ? MOST_COMMANDS_PER_WORKER : MOST_CALLS_PER_WORKER);
    flow->window = MAX(MIN(pace, most), flow->workers * LEAST_PER_WORKER);
    if (!may_queue_ahead(flow->work))
        flow->window = flow->workers;
    /* In a larger pool, whatever is outstanding may be running. */
    if (flow->jobs && flow->jobs < flow->workers)
        flow->window = flow->jobs;
    flow->interval_began = now;
    flow->ended_in_interval = 0;
}

static bool has_space(const struct flow *flow)
{
    return flow->outstanding_count < flow->window && flow->room < 0 &&
           (flow->outstanding_bytes < MOST_OUTSTANDING_BYTES || flow->outstanding_count <= flow->workers);
}

/* The tasks that the pool has accepted still get their outcomes. */
static void note_refusal(struct flow *flow, int error)
{
    const struct map_pool *map_pool = flow->map_pool;
    bool is_stopping = outline_of(map_pool->handle).state != TP_RUNNING;
    int status = STATUS_FAILED;
    start_own_line();
    if (error != -EPIPE && error != -ESHUTDOWN) {
        complain("cannot submit a task: %s", error == -ENOSPC || error == -ENOMEM ? tp_last_error()
                                             : error == -ENOENT ? "the pool no longer has the handler"
                                                                : strerror(-error));
    } else if (map_pool->is_private) {
        complain("map's private pool was ended before the list was done");
    } else {
        complain("pool \"%s\" %s before the list was done", map_pool->name,
                 is_stopping ? "was stopped" : "died");
        status = is_stopping ? STATUS_REJECTED : STATUS_NOT_RUNNING;
    }
    flow->lets_tasks_finish = true;
    halt_with_status(status);
}

/* A bad input counts towards --halt as it ends, though with -k it may be printed much later. */
static void deliver(struct flow *flow, struct input *input, const tp_result *result)
{
    const struct map_options *options = flow->work->options;
    flow->bad_count += result->outcome == TP_OK ? 0 : input->item_count;
    end_submitting(input);
    deliver_input(flow->output, input, result);
    if (!options->halt_after || flow->bad_count < options->halt_after || is_halting())
        return;
    flow->lets_tasks_finish = !options->halts_now;
    halt_with_status(STATUS_FAILED);
    start_own_line();
    complain("starting no more inputs, since %" PRIu64 " %s not ok", flow->bad_count,
             flow->bad_count == 1 ? "was" : "were");
}

static void fail_unrun(struct flow *flow, struct input *input)
{
    deliver(flow, input, &(tp_result){.outcome = TP_FAILED, .code = STATUS_CANNOT_EXECUTE});
}

/* With none of map's tasks in the pool, waiting would free no memory. A smaller input may still fit. */
static void fail_for_size(struct flow *flow, struct input *input)
{
    TAILQ_REMOVE(&flow->unsent, input, in_flow);
    input->refusal = input->own_refusal = must(strdup(tp_last_error()));
    fail_unrun(flow, input);
}

static uint32_t free_slot(const struct flow *flow)
{
    uint32_t slot = 1;
    while (flow->is_slot_taken[slot])
        slot++;
    return slot;
}

/* Returns false if the input has to wait. */
static bool submit(struct flow *flow, struct input *input)
{
    tp_pool *pool = flow->map_pool->handle;
    input->slot = flow->work->uses_slot ? free_slot(flow) : 0;
    int rc = submit_input(pool, flow->work, input);
    /* Shared memory comes back as tasks end. */
    bool lacks_memory = rc == -ENOSPC || rc == -ENOMEM;
    bool is_temporary = (lacks_memory || rc == -ENOBUFS) && flow->outstanding_count;
    if (lacks_memory && !is_temporary && (!flow->work->command || flow->work->options->block_bytes)) {
        fail_for_size(flow, input);
        return true;
    }
    if (rc == -EAGAIN)
        tp_room_fd(pool, &flow->room);
    else if (rc < 0 && !is_temporary)
        note_refusal(flow, rc);
    if (rc < 0)
        return false;
    TAILQ_REMOVE(&flow->unsent, input, in_flow);
    TAILQ_INSERT_TAIL(&flow->outstanding, input, in_flow);
    flow->outstanding_count++;
    flow->outstanding_items += input->item_count;
    flow->outstanding_bytes += input->task_bytes;
    flow->is_slot_taken[input->slot] = true;
    return true;
}

static void admit_input(struct flow *flow, struct input *input)
{
    expect_input(flow->output, input);
    if (input->refusal)
        fail_unrun(flow, input);
    else
        TAILQ_INSERT_TAIL(&flow->unsent, input, in_flow);
}

/* Submits inputs while there is space. Returns true if it stopped only because of LINES_PER_ROUND. */
static bool feed(struct flow *flow)
{
    for (int taken = 0; has_space(flow) && !is_halting();) {
        if (!TAILQ_EMPTY(&flow->unsent)) {
            if (!submit(flow, TAILQ_FIRST(&flow->unsent)))
                break;
        } else if (taken++ == LINES_PER_ROUND) {
            return true;
        } else if (is_backed_up(flow->output)) {
            break;
        } else {
            struct input *input;
            enum taking taking = take_input(flow->source, &input);
            if ((flow->needs_lines = taking == NEEDS_STDIN))
                break;
            if (taking == TOOK_INPUT)
                admit_input(flow, input);
        }
    }
    return false;
}

static bool deserves_retry(const struct flow *flow, const struct input *input, enum tp_outcome outcome)
{
    return input->retries < flow->work->options->retries && !is_halting() && !flow->has_pool_ended &&
           (outcome == TP_FAILED || outcome == TP_CRASHED || outcome == TP_TIMEOUT);
}

static void settle(struct flow *flow, struct input *input, const tp_result *result)
{
    /* It never started: somebody else's submit pushed it out of the queue, or --halt has stopped it. */
    if (result->outcome == TP_DISCARDED || input->is_withdrawn) {
        TAILQ_INSERT_TAIL(&flow->unsent, input, in_flow);
    } else if (deserves_retry(flow, input, result->outcome)) {
        discard_attempt(flow->output, input, result);
        input->retries++;
        TAILQ_INSERT_HEAD(&flow->unsent, input, in_flow);
    } else {
        deliver(flow, input, result);
    }
}

static void collect(struct flow *flow)
{
    tp_pool *pool = flow->map_pool->handle;
    size_t before = flow->outstanding_count;
    tp_result result;
    for (struct input *next, *input = TAILQ_FIRST(&flow->outstanding); input; input = next) {
        tp_id task = input->task;
        next = TAILQ_NEXT(input, in_flow);
        if (tp_wait(pool, task, 0, &result) < 0)
            continue;
        TAILQ_REMOVE(&flow->outstanding, input, in_flow);
        flow->outstanding_count--;
        flow->outstanding_items -= input->item_count;
        flow->outstanding_bytes -= input->task_bytes;
        flow->is_slot_taken[input->slot] = false;
        if (!flow->work->command)
            input->crash_report = copy_crash_report(pool, task, &result);
        settle(flow, input, &result);
        tp_release(pool, task);
    }
    flow->ended_in_interval += before - flow->outstanding_count;
}

/* Only a running pool has other work for them to be queued behind. */
static void withdraw_unstarted(struct flow *flow)
{
    struct input *input;
    if (!flow->map_pool->is_private)
        TAILQ_FOREACH (input, &flow->outstanding, in_flow)
            input->is_withdrawn |= tp_withdraw(flow->map_pool->handle, input->task) == 0;
}

static void wind_down(struct flow *flow)
{
    struct input *input;
    if (flow->work->options->halt_after && flow->bad_count >= flow->work->options->halt_after)
        withdraw_unstarted(flow);
    if (!flow->output->is_abandoning &&
        (!flow->lets_tasks_finish || halting_signal() || flow->output->printer.errors[STREAM_OUT])) {
        flow->output->is_abandoning = true;
        /* In reverse order, or a worker freed by one cancel could start a task that is yet to be cancelled.
         */
        for (input = TAILQ_LAST(&flow->outstanding, inputs); input;
             input = TAILQ_PREV(input, inputs, in_flow))
            tp_cancel(flow->map_pool->handle, input->task);
    }
    while ((input = TAILQ_FIRST(&flow->unsent))) {
        TAILQ_REMOVE(&flow->unsent, input, in_flow);
        end_submitting(input);
        forget_input(flow->output, input);
    }
}

static bool has_more_to_send(const struct flow *flow)
{
    return !is_halting() && !(is_source_exhausted(flow->source) && TAILQ_EMPTY(&flow->unsent));
}

static bool wants_stdin(const struct flow *flow)
{
    return reads_stdin(flow->source) && !is_halting() &&
           (flow->needs_lines ||
            (progress_due() != TP_NEVER && bytes_read_ahead(flow->source) < READ_AHEAD_BYTES));
}

/* With quick tasks, waits for about half of them. Returns false at once if tasks are slow or few. */
static bool await_batch(struct flow *flow)
{
    if (flow->outstanding_count <= flow->workers * LEAST_PER_WORKER ||
        flow->window <= flow->workers * LEAST_PER_WORKER)
        return false;
    const struct input *middle = TAILQ_FIRST(&flow->outstanding);
    for (size_t steps = (flow->outstanding_count - flow->workers) / 2; steps > 0; steps--)
        middle = TAILQ_NEXT(middle, in_flow);
    tp_wait(flow->map_pool->handle, middle->task, INTERVAL_MS / 2, NULL);
    return true;
}

/* Drains ended_fd, so that it signals the next task to end. False if a task or the pool has just ended. */
static bool rearm_ended_fd(struct flow *flow)
{
    bool is_quiet = true;
    int rc;
    for (tp_id task; (rc = tp_next(flow->map_pool->handle, 0, &task, NULL)) == 0;)
        is_quiet = false;
    if (rc != -EPIPE || flow->has_pool_ended)
        return is_quiet;
    flow->has_pool_ended = true;
    return false;
}

static void read_stdin(struct flow *flow)
{
    flow->needs_lines = false;
    if (read_source(flow->source))
        return;
    int error = errno;
    start_own_line();
    complain("cannot read the list: %s", strerror(error));
    flow->lets_tasks_finish = true;
    halt_with_status(STATUS_FAILED);
}

static void name_stragglers(struct flow *flow)
{
    struct input *input;
    flow->stragglers_due = tp_deadline(STRAGGLERS_MS);
    TAILQ_FOREACH (input, &flow->outstanding, in_flow) {
        const char *remark = input->has_named_straggler ? NULL : straggler_remark(input->task);
        if (remark)
            remark_on(input, remark);
        input->has_named_straggler |= remark != NULL;
    }
}

/* Files cannot be polled, so it looks at intervals, and less often if there are many. */
static void follow_inputs(struct flow *flow)
{
    struct input *input;
    bool has_more = false;
    TAILQ_FOREACH (input, &flow->outstanding, in_flow)
        has_more |= follow_input(flow->output, input);
    flow->lines_due = has_more ? 0 : tp_deadline(FOLLOW_MS + (int64_t)flow->outstanding_count / 4);
}

static void await_event(struct flow *flow, bool is_busy)
{
    enum { LIST, READER, ENDS, ROOM, WATCHES };
    bool sleeps = !is_busy && !await_batch(flow) && rearm_ended_fd(flow);
    struct pollfd fds[WATCHES] = {
        [LIST] = {.fd = wants_stdin(flow) ? STDIN_FILENO : -1, .events = POLLIN},
        [READER] = {.fd = is_halting() || flow->lacks_stdout ? -1 : STDOUT_FILENO},
        [ENDS] = {.fd = sleeps && !flow->has_pool_ended ? flow->ended_fd : -1, .events = POLLIN},
        [ROOM] = {.fd = flow->room, .events = POLLIN},
    };
    bool is_idle = flow->outstanding_count == 0 && TAILQ_EMPTY(&flow->unsent);
    uint64_t due = flow->work->command && !is_idle ? flow->stragglers_due : TP_NEVER;
    if (flow->work->options->buffers_lines && !is_idle)
        due = MIN(due, flow->lines_due);
    poll(fds, WATCHES, sleeps ? tp_ms_until(MIN(due, progress_due())) : 0);
    if (flow->work->command && tp_now() >= flow->stragglers_due)
        name_stragglers(flow);
    if (fds[LIST].revents)
        read_stdin(flow);
    /* A reader that has gone is noticed here, since the next write may be a long way off. Having no stdout at
     * all matters only if there is something to write. */
    if (fds[READER].revents & POLLNVAL)
        flow->lacks_stdout = true;
    else if (fds[READER].revents)
        halt_for_closed_output();
    if (fds[ROOM].revents)
        close_fd(&flow->room);
    if (flow->has_pool_ended && !fds[LIST].revents && has_more_to_send(flow))
        note_refusal(flow, -EPIPE);
}

static void tell_progress(const struct flow *flow)
{
    int64_t unread = items_left(flow->source);
    uint64_t under_way = flow->outstanding_items + flow->output->buffered_count + !TAILQ_EMPTY(&flow->unsent);
    show_progress(unread < 0 ? -1 : unread + (int64_t)under_way);
}

void run_flow(const struct map_pool *map_pool, struct source *source, struct output *output, uint32_t jobs)
{
    struct flow flow = {.map_pool = map_pool,
                        .work = output->work,
                        .source = source,
                        .output = output,
                        .jobs = jobs,
                        .room = -1};
    TAILQ_INIT(&flow.unsent);
    TAILQ_INIT(&flow.outstanding);
    if (tp_poll_fd(map_pool->handle, &flow.ended_fd) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    for (;;) {
        size_window(&flow);
        collect(&flow);
        bool is_busy = feed(&flow);
        if (flow.work->options->buffers_lines && tp_now() >= flow.lines_due)
            follow_inputs(&flow);
        flush_printer(&output->printer);
        if (is_halting())
            wind_down(&flow);
        if (flow.outstanding_count == 0 && TAILQ_EMPTY(&flow.unsent) && !has_more_to_send(&flow))
            break;
        if (tp_now() >= progress_due())
            tell_progress(&flow);
        await_event(&flow, is_busy);
    }
    flush_printer(&output->printer);
    if (flow.work->options->halt_after)
        remove_bad_count();
    close_fd(&flow.room);
}
