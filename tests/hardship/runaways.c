/* A module whose processes slip out of the pool's hands. */
#include <tpool.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOBODY = 65534, LIFETIME_S = 100 };

/* Leaves a process without a parent, and replies with its pid. */
static int orphan(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)in, (void)len, (void)arg;
    int ends[2];
    if (pipe(ends) < 0)
        return errno;
    pid_t parent = fork();
    if (parent == 0) {
        pid_t child = fork();
        if (child == 0)
            sleep(LIFETIME_S);
        else
            dprintf(ends[1], "%d", child);
        _exit(0);
    }
    close(ends[1]);
    char pid[16];
    ssize_t length = read(ends[0], pid, sizeof pid);
    close(ends[0]);
    waitpid(parent, NULL, 0);
    return length > 0 ? tp_reply(task, pid, (size_t)length) : ECHILD;
}

static int become_nobody(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)task, (void)in, (void)len, (void)arg;
    return setuid(NOBODY) < 0 ? errno : 0;
}

int tp_module_init(tp_module *module)
{
    if (getenv("LOAD_AS_NOBODY") && setuid(NOBODY) < 0)
        return errno;
    return tp_register(module, "orphan", orphan, NULL) ||
           tp_register(module, "become_nobody", become_nobody, NULL);
}
