/* bench_command: runs a command several times, one after another, and times each from spawn to reaping. Its
 * output is thrown away, and it has to exit 0. */
#include "os/clock.h"
#include "samples.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_RUNS = 100000 };

static uint64_t time_one_run(char **argv, const posix_spawn_file_actions_t *actions)
{
    pid_t pid;
    int status;
    uint64_t start = tp_now();
    if ((errno = posix_spawn(&pid, argv[0], actions, NULL, argv, environ)))
        err(1, "cannot run %s", argv[0]);
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        errx(1, "%s failed", argv[0]);
    return tp_now() - start;
}

int main(int argc, char **argv)
{
    static uint64_t samples[MOST_RUNS];
    size_t runs = argc > 2 ? strtoul(argv[1], NULL, 10) : 0;
    if (runs < 1 || runs > MOST_RUNS)
        errx(2, "usage: bench_command RUNS /PATH/TO/PROGRAM [ARGUMENT...]");

    posix_spawn_file_actions_t actions;
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere < 0 || posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, nowhere, STDOUT_FILENO))
        err(1, "cannot redirect the output");
    for (size_t i = 0; i < runs; i++)
        samples[i] = time_one_run(argv + 2, &actions);
    posix_spawn_file_actions_destroy(&actions);

    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    printf("{\"run_ns\":%" PRIu64 ",\"peak_bytes\":%ld}\n", percentile(samples, runs, 50),
           usage.ru_maxrss * 1024);
    return 0;
}
