/* Forking a worker or a probe. Runs in the supervisor, and then in the child. */
#include "supervisor/supervisor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

void tp_limit_memory(const struct tp_supervisor *sup, pid_t pid)
{
    struct rlimit limit;
    uint64_t bytes = sup->plan->settings.memory_bytes;
    getrlimit(RLIMIT_DATA, &limit);
    /* Only the soft limit, so that a later setting can raise it. */
    if (bytes)
        limit.rlim_cur = MIN(bytes, limit.rlim_max);
    prlimit(pid, RLIMIT_DATA, &limit, NULL);
}

const char *tp_memory_limit_hint(const struct tp_supervisor *sup)
{
    static char remark[64];
    snprintf(remark, sizeof remark, " (the pool limits memory to %" PRIu64 " bytes)",
             sup->plan->settings.memory_bytes);
    return sup->plan->settings.memory_bytes ? remark : "";
}

/* Registered first, so it runs last: a module's exit handlers run, and those of the pool's starter do not. */
static void exit_at_once(int code, void *unused)
{
    (void)unused;
    fflush(NULL);
    _exit(code);
}

static void become_plain_process(struct tp_supervisor *sup, const char *title)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != sup->pid)
        _exit(EXIT_FAILURE);
    prctl(PR_SET_NAME, title, 0, 0, 0);
    tp_mark_descendants();
    /* Out of reach of a terminal's Ctrl-C, and of kill(0) in another worker. */
    setpgid(0, 0);

    if (sup->plan->detached) {
        dup2(sup->output_pipe[1], STDOUT_FILENO);
        dup2(sup->output_pipe[1], STDERR_FILENO);
        setvbuf(stdout, NULL, _IOLBF, 0);
    }
    tp_close_fds_except(sup->kept_fds.at, sup->kept_fds.count);
    if (!tp_open_lifeline(sup->lifeline[0]))
        _exit(EXIT_FAILURE);
    setrlimit(RLIMIT_NOFILE, &sup->inherited_fd_limit);
    if (sup->plan->settings.memory_bytes)
        tp_limit_memory(sup, 0);

    sigset_t none;
    sigemptyset(&none);
    signal(SIGBUS, SIG_DFL);
    signal(SIGABRT, SIG_DFL);
    /* As a background process group it would stop at its first use of the terminal. */
    signal(SIGTTOU, SIG_IGN);
    signal(SIGTTIN, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
    on_exit(exit_at_once, NULL);
}

pid_t tp_spawn(struct tp_supervisor *sup, const char *title)
{
    pid_t pid = fork();
    if (pid == 0)
        become_plain_process(sup, title);
    return pid;
}
