/* A command that appends a line to FILE when it is ready, and one for each SIGINT and SIGHUP. SIGUSR1 ends
 * it. Lower signals are taken first, so a SIGUSR1 that follows them shows that no more are on their way.
 *
 *     signal_log FILE */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { LONGEST_LIFE_S = 120 };

int main(int argc, char **argv)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGHUP);
    sigaddset(&awaited, SIGINT);
    sigaddset(&awaited, SIGUSR1);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    /* So that a test that fails does not leave it for ever. */
    alarm(LONGEST_LIFE_S);
    int log = argc == 2 ? open(argv[1], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : -1;
    if (log < 0)
        return 2;
    dprintf(log, "ready\n");
    for (int signal; (signal = sigwaitinfo(&awaited, NULL)) != SIGUSR1;)
        if (signal > 0)
            dprintf(log, "%s\n", signal == SIGINT ? "INT" : "HUP");
    _exit(0);
}
