/* A trace's task as a command. Its argument is the stem. */
#include "task.h"

#include <signal.h>
#include <unistd.h>

static void interrupt_system_call(int signal)
{
    (void)signal;
}

int main(int argc, char **argv)
{
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = interrupt_system_call}, NULL);
    return argc == 2 ? run_trace_task(argv[1], getppid()) : 2;
}
