/* chain DEPTH: a line of that many processes, each in its own session. Each prints its pid, and ignores
 * SIGTERM. It is built without sanitizers, which would need gigabytes for thousands of them. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { FORKS_PER_EXEC = 25, LIFETIME_S = 100 };

int main(int argc, char **argv)
{
    signal(SIGTERM, SIG_IGN);
    for (long depth = argc > 1 ? strtol(argv[1], NULL, 10) : 1;;) {
        setsid();
        dprintf(STDOUT_FILENO, "%d\n", getpid());
        if (--depth <= 0 || fork() != 0)
            break;
        /* Each generation without an exec makes the next fork slower. */
        if (depth % FORKS_PER_EXEC == 0) {
            char rest[24];
            snprintf(rest, sizeof rest, "%ld", depth);
            execl(argv[0], argv[0], rest, (char *)NULL);
        }
    }
    sleep(LIFETIME_S);
    return 0;
}
