/* Keeping the keeper running. To the supervisor it is just a program with a socket, which the supervisor
 * holds open so that callers wait out a restart. */
#include "supervisor/supervisor.h"

#include "shared/error.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* One that lived for less than this has failed to start. */
enum { SETTLED_MS = 500 };

static _Noreturn void exec_keeper(struct tp_supervisor *sup)
{
    /* It notices the supervisor's death for itself and saves what it knows, unless it is stopped. */
    prctl(PR_SET_PDEATHSIG, SIGCONT);
    setpgid(0, 0);
    if (sup->plan->detached)
        dup2(sup->output_pipe[1], STDERR_FILENO);
    int program = fcntl(sup->keeper.program, F_DUPFD_CLOEXEC, TP_KEEPER_LISTENER_FD + 1);
    int dir = fcntl(sup->plan->dir, F_DUPFD_CLOEXEC, TP_KEEPER_LISTENER_FD + 1);
    int listener = fcntl(sup->keeper.listener, F_DUPFD_CLOEXEC, TP_KEEPER_LISTENER_FD + 1);
    dup2(dir, TP_KEEPER_DIR_FD);
    dup2(listener, TP_KEEPER_LISTENER_FD);
    tp_close_fds_except((int[]){TP_KEEPER_DIR_FD, TP_KEEPER_LISTENER_FD, program}, 3);
    /* By descriptor, so that an upgrade on disk cannot put another release's keeper beside this pool. SIGTERM
     * stays blocked until the keeper is ready for it. */
    fexecve(program, (char *[]){"tpool-keeper", TP_KEEPER_ARGUMENT, (char *)sup->plan->name, NULL}, environ);
    _exit(127);
}

static void note_failure(struct tp_supervisor *sup)
{
    struct tp_keeper *keeper = &sup->keeper;
    keeper->start_at = tp_back_off(++keeper->failures);
    if (keeper->failures < TP_LAST_TRIES)
        return;
    /* Its callers are told, and need not wait for what may never come. */
    for (int socket; (socket = accept4(keeper->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
        close(socket);
    keeper->finished = sup->ctl.state == TP_TIDYING;
}

void tp_tend_keeper(struct tp_supervisor *sup)
{
    struct tp_keeper *keeper = &sup->keeper;
    if (!sup->plan->keeper_program || keeper->finished)
        return;
    if (!keeper->pid && tp_is_due(sup, keeper->start_at)) {
        pid_t pid = fork();
        if (pid == 0)
            exec_keeper(sup);
        if (pid < 0) {
            tp_log(sup, "cannot fork the keeper: %m");
            note_failure(sup);
            sup->wake_at = 0;
            return;
        }
        keeper->pid = pid;
        keeper->started = tp_now();
        keeper->stopped = false;
    }
    if (keeper->pid && keeper->has_news) {
        keeper->has_news = false;
        kill(keeper->pid, SIGTERM);
    }
    /* Only if it is stopped: SIGCONT also cancels a tracer's attach, and LeakSanitizer then hangs. */
    if (keeper->pid && keeper->stopped && sup->ctl.state != TP_RUNNING)
        kill(keeper->pid, SIGCONT);
}

void tp_process_keeper_exit(struct tp_supervisor *sup, int status)
{
    struct tp_keeper *keeper = &sup->keeper;
    if (sup->clients[TP_KEEPER_CLIENT])
        tp_close_connection(sup, sup->clients[TP_KEEPER_CLIENT]);
    keeper->finished = status == 0 && sup->ctl.state == TP_TIDYING;
    if (!keeper->finished) {
        tp_log(sup, "keeper %d %s, and will be restarted", keeper->pid, tp_describe_exit(status));
        sup->repairs[TP_REPAIR_KEEPER_RESTART]++;
        /* SIGKILL comes from outside, and says nothing about whether the next one can run. */
        bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (was_killed || tp_now() > tp_after_ms(keeper->started, SETTLED_MS))
            keeper->failures = 0;
        note_failure(sup);
    }
    keeper->pid = 0;
}
