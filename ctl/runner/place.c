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

static const char *name_socket(uint64_t token, char name[SOCKET_NAME_BYTES])
{
    snprintf(name, SOCKET_NAME_BYTES, "run-%016" PRIx64, token);
    return name;
}

int handle_place(tp_task *task, const void *in, size_t len, void *arg)
{
    uint64_t token;
    if (len != sizeof token)
        return -EINVAL;
    memcpy(&token, in, len);
    return hold_place(task, *(const int *)arg, token);
}

int hold_place(tp_task *task, int dir, uint64_t token)
{
    char name[SOCKET_NAME_BYTES];
    int scratch = open_subdir(dir, SCRATCH_DIR),
        guardian = tp_connect(scratch, name_socket(token, name), SOCK_SEQPACKET);
    /* The keeper may send a scheduled run another worker. */
    if (!tp_task_info(task).tag)
        unlinkat(scratch, name, 0);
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

static int scratch, listener = -1;
static char socket_name[SOCKET_NAME_BYTES];

void stop_listening(void)
{
    if (listener >= 0)
        unlinkat(scratch, socket_name, 0);
    close_fd(&listener);
}

bool await_in_turn(int fd, int other, int timeout_ms)
{
    struct pollfd fds[] = {{fd, POLLIN, 0}, {other, POLLIN, 0}};
    int signal = await_before_start(fds, timeout_ms);
    if (signal) {
        stop_listening();
        exit_for_signal(signal);
    }
    return fds[0].revents;
}

void listen_for_worker(const char *pool, int dir, uint64_t token, struct place *place)
{
    if (!place->pool) {
        place->pool = open_pool_as(pool, dir, TP_SHARED_CLIENT);
        if ((scratch = open_subdir(dir, SCRATCH_DIR)) < 0)
            die(STATUS_FAILED, "cannot create a directory in the pool's: %m");
        atexit(stop_listening);
    }
    stop_listening();
    if ((place->listener = listener = tp_listen(scratch, name_socket(token, socket_name), SOCK_SEQPACKET)) <
        0)
        die(STATUS_FAILED, "%s", tp_last_error());
}

bool accept_place(struct place *place)
{
    place->worker = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (place->worker < 0 && errno != EAGAIN)
        die(STATUS_FAILED, "cannot accept the pool's worker: %m");
    /* If it has more to say already, the task has been interrupted or has ended. */
    if (place->worker >= 0 && (tp_peer(place->worker) < 0 || tp_await_fd(place->worker, POLLIN, 0)))
        close_fd(&place->worker);
    if (place->worker < 0)
        return false;
    stop_listening();
    /* If the guardian is killed, the worker stays until tpctl has ended the tree, or else its seat does. */
    share_with_parent(place->worker, tp_handle_fd(place->pool));
    return true;
}

static void queue_up(const char *pool, int dir, struct place *place)
{
    uint64_t token = random_token();
    listen_for_worker(pool, dir, token, place);
    const tp_task_options options = {.size = sizeof options, .flags = TP_POLL};
    for (int rc, room = -1;
         (rc = tp_submit(place->pool, TP_PLACE_HANDLER, &token, sizeof token, &options, &place->task)) < 0;) {
        if (rc != -EAGAIN)
            die_of_submit_error(pool, rc);
        tp_room_fd(place->pool, &room);
        await_in_turn(room, -1, room < 0 ? FIRST_WAIT_MS : -1);
        close_fd(&room);
    }
}

/* Nothing has run yet, so a task that was pushed out of the queue, or whose worker died, is simply made
 * again. */
static void follow_early_end(const char *pool, int dir, struct place *place, const tp_result *result)
{
    if (result->outcome == TP_FAILED)
        die(STATUS_FAILED, "the worker cannot reach this process: %s", strerror(abs(result->code)));
    if (result->outcome != TP_DISCARDED && result->outcome != TP_CRASHED)
        die(STATUS_FAILED, "the command was %s", state_name((int)result->outcome));
    tp_release(place->pool, place->task);
    /* A request, so that the supervisor looks again at a dead worker's seat. */
    tp_prestart(place->pool, 0, NULL);
    queue_up(pool, dir, place);
}

struct place take_place(const char *pool, int dir)
{
    struct place place = {0};
    tp_result result;
    queue_up(pool, dir, &place);
    for (int ended_fd = -1;;) {
        await_in_turn(listener, ended_fd, ended_fd < 0 ? FIRST_WAIT_MS : -1);
        if (accept_place(&place))
            break;
        int rc = tp_poll_fd(place.pool, &ended_fd);
        if (rc == 0 && (rc = tp_next(place.pool, 0, &place.task, &result)) == 0)
            follow_early_end(pool, dir, &place, &result);
        else if (rc != -ETIMEDOUT)
            die_of_submit_error(pool, rc);
    }
    mark_as_inside_pool(dir);
    return place;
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
    if (place->task) {
        tp_wait(place->pool, place->task, -1, &result);
        tp_release(place->pool, place->task);
    } else {
        /* Only the pool's state tells why another's task was cut short. */
        while (recv(place->worker, &(char){0}, 1, 0) > 0)
            continue;
        if (tp_pool_info(place->pool).state >= TP_STOP)
            result.outcome = TP_CANCELLED;
        else if (outcome != TP_CANCELLED || tp_await_termination(place->pool, FIRST_WAIT_MS) != -EPIPE)
            result.outcome = outcome == TP_CANCELLED ? TP_CRASHED : outcome;
    }
    tp_close(place->pool);
    return result;
}
