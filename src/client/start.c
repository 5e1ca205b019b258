/* tp_start: launches a supervisor and opens its pool. Runs in the client that starts the pool. */
#include "client/pool.h"
#include "control/home.h"
#include "control/settings.h"
#include "control/sized.h"
#include "os/clock.h"
#include "os/error.h"
#include "os/io.h"
#include "os/process.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ANSWER_MS = 1000 };

/* Asking is what makes sure that a supervisor has noticed its starter's exit. */
static bool says_it_is_running(int dir)
{
    struct tp_answer answer = {.status = malloc(sizeof *answer.status)};
    int socket = tp_connect(dir, TP_SUPERVISOR_SOCKET, SOCK_SEQPACKET);
    bool is_running = socket >= 0 && answer.status &&
                      tp_request_send(socket, (struct tp_request){.verb = TP_ASK_STATUS}) == 0 &&
                      tp_await_fd(socket, POLLIN, tp_deadline(ANSWER_MS)) &&
                      tp_answer_receive(socket, &answer) == 0 && answer.status->stats.state == TP_RUNNING;
    if (socket >= 0)
        close(socket);
    free(answer.status);
    return is_running;
}

/* The pool of this program's last run may still be ending. */
static int launch_when_free(struct tp_plan *plan)
{
    int rc;
    while ((rc = tp_launch(plan)) == -EEXIST) {
        struct tp_lock_wait wait = {0};
        while (!says_it_is_running(plan->dir) && (rc = tp_await_supervisor(plan->dir, &wait, TP_NEVER)) == 0)
            continue;
        /* This launch gives the last word, and its error names the holder. */
        if (rc != -ENOENT)
            return tp_launch(plan);
    }
    return rc;
}

/* Or a pool that its starter could not open would keep the name until that process exits. */
static void end_unopened_pool(int dir)
{
    int socket = tp_connect(dir, TP_SUPERVISOR_SOCKET, SOCK_SEQPACKET);
    if (socket < 0)
        return;
    tp_ask(socket, (struct tp_request){.verb = TP_ASK_SHUTDOWN}, &(struct tp_answer){0});
    close(socket);
}

int tp_start(const char *name, const tp_settings *settings, int (*init)(tp_module *module), tp_pool **pool)
{
    struct tp_plan plan = {.name = tp_pool_name(name), .sources.init = init, .ends_with_starter = true};
    if (!init || !pool)
        return tp_fail(EINVAL, "tp_start needs an init function and a place for the handle");
    *pool = NULL;
    if (settings && TP_IMPORT(&plan.settings, settings) < 0)
        return -EINVAL;
    tp_settings_complete(&plan.settings);
    if (tp_settings_check(&plan.settings) < 0)
        return -EINVAL;

    tp_hold_standard_fds();
    plan.dir = tp_open_pool_dir(plan.name, true);
    if (plan.dir < 0)
        return plan.dir;
    int rc = launch_when_free(&plan);
    if (rc == 0 && (rc = tp_open_at(plan.dir, false, pool)) < 0)
        end_unopened_pool(plan.dir);
    if (rc == 0)
        (*pool)->init = init;
    close(plan.dir);
    return rc;
}
