/* tpool-bridge: its command line, and the signals that stop it. */
#include "bridge/address.h"
#include "bridge/bridge.h"
#include "cli/report.h"

#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

static const struct option_spec redis_options[] = {
    {"redis", 0, "URL", "redis://[USER@]HOST[:PORT][/DATABASE] (default: $" URL_VARIABLE ")"},
    {"password-file", 0, "FILE", "read the password from a file (default: $" PASSWORD_VARIABLE ")"},
    {0},
};

static const struct option_spec serve_options[] = {
    {"lease", 0, "DUR", "take over entries that their bridge has not renewed for this long (30s)"},
    {"attempts", 0, "N", "an entry whose bridge or pool was lost N times ends as lost (5)"},
    {"result-ttl", 0, "DUR", "how long a result stays in Redis (24h)"},
    {"drain", 0, "DUR", "after SIGTERM, how long running tasks may go on (10s)"},
    {0},
};

static const struct option_spec call_options[] = {
    {"timeout", 0, "DUR", "the task's time limit, and how long to wait for a bridge to take it"},
    {0},
};

static const struct command_spec commands[] = {
    {.name = "serve",
     .operands = "HANDLER...",
     .summary = "Feed the local pool from the Redis streams of these handlers",
     .example = "tpool-bridge serve --redis redis://queue.example.com:6379 checksum thumbnail",
     .rule = ANY_OPERANDS,
     .options = {redis_options, serve_options}},
    {.name = "call",
     .operands = "HANDLER",
     .summary = "Run one task on any machine: stdin is its input, and its reply goes to stdout",
     .example = "tpool-bridge call --redis redis://queue.example.com:6379 checksum <big.log",
     .rule = ONE_OPERAND,
     .options = {redis_options, call_options}},
    {0},
};

static const struct program_spec program = {
    .introduction = "Share tasks among the pools of several machines, through Redis.\n\n"
                    "    tpool-bridge serve --redis redis://queue.example.com:6379 checksum\n"
                    "    tpool-bridge call --redis redis://queue.example.com:6379 checksum <big.log\n",
    .closing = "For a command's options: tpool-bridge COMMAND --help\n",
    .commands = commands,
};

static sigset_t stop_signals;

int catch_stop_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    sigemptyset(&stop_signals);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&stop_signals, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &stop_signals, NULL);
    int signals = signalfd(-1, &stop_signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0)
        die(STATUS_FAILED, "cannot watch for signals: %m");
    return signals;
}

void release_stop_signals(void)
{
    sigprocmask(SIG_UNBLOCK, &stop_signals, NULL);
}

int main(int argc, char **argv)
{
    program_name = "tpool-bridge";
    /* hiredis sends with write(). */
    signal(SIGPIPE, SIG_IGN);
    mask_passwords(argc, argv);
    const struct arguments *arguments = read_command_line(&program, argc, argv);
    return strcmp(arguments->command->name, "serve") == 0 ? command_serve(arguments)
                                                          : command_call(arguments);
}
