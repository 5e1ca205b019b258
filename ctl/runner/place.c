/* handle_place runs in workers, and the rest in guardians. */
#include "runner/place.h"

#include "cli/link.h"
#include "cli/record.h"
#include "cli/report.h"
#include "control/home.h"
#include "runner/guardian.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SOCKET_NAME_BYTES = 24,
    FIRST_WAIT_MS = 20, /* most turns come sooner, and then need no descriptor for the task's end */
};

/* From the guardian to the worker. */
struct report {
    struct tp_straggler straggler;
    bool is_last;
    enum tp_outcome outcome;
    int code, signal;
};

int handle_place(tp_task *task, const void *in, size_t len, void *arg)
{
    if (len != SOCKET_NAME_BYTES || !memchr(in, '\0', len))
        return -EINVAL;
    int scratch = open_subdir(*(const int *)arg, SCRATCH_DIR),
        guardian = tp_connect(scratch, in, SOCK_SEQPACKET);
    unlinkat(scratch, in, 0);
    close(scratch);
    if (guardian < 0)
        return guardian;

    struct report report = {.outcome = TP_CANCELLED};
    for (bool has_passed_interrupt = false; !report.is_last;) {
        if (tp_interrupted(task) && !has_passed_interrupt)
            has_passed_interrupt = send(guardian, "", 1, MSG_NOSIGNAL) == 1;
        ssize_t length = recv(guardian, &report, sizeof report, 0);
        /* A reset only says that the guardian never read the interrupt. What it sent is still to come. */
        if (length == 0 || (length < 0 && errno != EINTR && errno != ECONNRESET))
            break;
        tp_task_set_straggler(task, report.straggler);
    }
    close(guardian);
    tp_task_set_straggler(task, (struct tp_straggler){0});
    tp_task_end_as(task, report.outcome < TP_LOST ? report.outcome : TP_LOST, report.signal);
    return report.code;
}

struct turn {
    const char *pool_name;
    struct place place;
    int scratch, listener;
    char socket_name[SOCKET_NAME_BYTES];
};

static struct turn turn = {.listener = -1};

static void stop_listening(void)
{
    if (turn.listener >= 0)
        unlinkat(turn.scratch, turn.socket_name, 0);
    close_fd(&turn.listener);
}

/* Returns whether either became readable. */
static void await_either(int fd, int other, int timeout_ms)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {other, POLLIN, 0}};
    int signal = await_before_start(fds, timeout_ms);
    if (signal) {
        stop_listening();
        exit_for_signal(signal);
    }
}

static void queue_up(void)
{
    tp_pool *pool = turn.place.pool;
    stop_listening();
    snprintf(turn.socket_name, sizeof turn.socket_name, "run-%016" PRIx64, random_token());
    if ((turn.listener = tp_listen(turn.scratch, turn.socket_name, SOCK_SEQPACKET)) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    const tp_task_options options = {.size = sizeof options, .flags = TP_POLL};
    for (int rc, room = -1; (rc = tp_submit(pool, TP_PLACE_HANDLER, turn.socket_name, SOCKET_NAME_BYTES,
                                            &options, &turn.place.task)) < 0;) {
        if (rc != -EAGAIN)
            die_of_submit_error(turn.pool_name, rc);
        tp_room_fd(pool, &room);
        await_either(room, -1, room < 0 ? FIRST_WAIT_MS : -1);
        close_fd(&room);
    }
}

/* Nothing has run yet, so a task that was pushed out of the queue, or whose worker died, is simply made
 * again. */
static void follow_early_end(const tp_result *result)
{
    if (result->outcome == TP_FAILED)
        die(STATUS_FAILED, "the worker cannot reach this process: %s", strerror(abs(result->code)));
    if (result->outcome != TP_DISCARDED && result->outcome != TP_CRASHED)
        die(STATUS_FAILED, "the command was %s", state_name((int)result->outcome));
    tp_release(turn.place.pool, turn.place.task);
    /* A request, so that the supervisor looks again at a dead worker's seat. */
    tp_prestart(turn.place.pool, 0, NULL);
    queue_up();
}

/* False if the worker has not called yet. */
static bool accept_worker(void)
{
    turn.place.worker = accept4(turn.listener, NULL, NULL, SOCK_CLOEXEC);
    if (turn.place.worker < 0 && errno != EAGAIN)
        die(STATUS_FAILED, "cannot accept the pool's worker: %m");
    /* If it has more to say already, the task has been interrupted or has ended. */
    if (turn.place.worker >= 0 &&
        (tp_peer(turn.place.worker) < 0 || tp_await_fd(turn.place.worker, POLLIN, 0)))
        close_fd(&turn.place.worker);
    return turn.place.worker >= 0;
}

struct place take_place(const char *pool, int dir)
{
    turn.pool_name = pool;
    turn.place.pool = open_pool(pool, dir);
    if ((turn.scratch = open_subdir(dir, SCRATCH_DIR)) < 0)
        die(STATUS_FAILED, "cannot create a directory in the pool's: %m");
    atexit(stop_listening);
    queue_up();
    tp_result result;
    for (int ended_fd = -1;;) {
        await_either(turn.listener, ended_fd, ended_fd < 0 ? FIRST_WAIT_MS : -1);
        if (accept_worker())
            break;
        int rc = tp_poll_fd(turn.place.pool, &ended_fd);
        if (rc == 0 && (rc = tp_next(turn.place.pool, 0, &turn.place.task, &result)) == 0)
            follow_early_end(&result);
        else if (rc != -ETIMEDOUT)
            die_of_submit_error(pool, rc);
    }
    stop_listening();
    /* If the guardian is killed, the worker stays until tpctl has ended the tree. */
    share_with_parent(turn.place.worker);
    mark_as_inside_pool(dir);
    return turn.place;
}

void tell_place_of_straggler(const struct place *place, struct tp_straggler straggler)
{
    struct report report = {.straggler = straggler, .outcome = TP_CANCELLED};
    send(place->worker, &report, sizeof report, MSG_NOSIGNAL | MSG_DONTWAIT);
}

tp_result leave_place(const struct place *place, enum tp_outcome outcome, const struct ending *ending)
{
    struct report report = {
        .is_last = true, .outcome = outcome, .code = ending->code, .signal = ending->signal};
    tp_result result = {.outcome = TP_LOST};
    send(place->worker, &report, sizeof report, MSG_NOSIGNAL);
    tp_wait(place->pool, place->task, -1, &result);
    tp_release(place->pool, place->task);
    tp_close(place->pool);
    return result;
}
