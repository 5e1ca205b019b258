/* The module that most tests load. Inputs that are numbers or paths are text. */
#include <tpool.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HANDLER(name)                                                                              \
    static int name(__attribute__((unused)) tp_task *task, __attribute__((unused)) const void *in, \
                    __attribute__((unused)) size_t len, __attribute__((unused)) void *arg)

static long number_in(const void *in, size_t len)
{
    char text[32];
    snprintf(text, sizeof text, "%.*s", (int)len, (const char *)in);
    return strtol(text, NULL, 10);
}

HANDLER(echo)
{
    return tp_reply(task, in, len);
}

/* Replies with its input, and returns it as the code. */
HANDLER(fail)
{
    tp_reply(task, in, len);
    return (int)number_in(in, len);
}

HANDLER(pid)
{
    char text[16];
    return tp_reply(task, text, (size_t)snprintf(text, sizeof text, "%d", getpid()));
}

__attribute__((no_sanitize("address", "undefined"))) HANDLER(segv)
{
    static int *volatile nowhere;
    return *nowhere = 1; /* NOLINT(clang-analyzer-core.NullDereference) */
}

HANDLER(call_abort)
{
    abort();
}

HANDLER(call_exit)
{
    exit((int)number_in(in, len));
}

/* NOLINTNEXTLINE(misc-no-recursion): that is its purpose */
__attribute__((noinline, no_sanitize("address"))) static int descend(volatile char *above, size_t depth)
{
    volatile char frame[1024] = {above[0]};
    return depth == SIZE_MAX ? 0 : descend(frame, depth + 1) + frame[0];
}

HANDLER(overflow)
{
    return descend((volatile char[1]){0}, 0);
}

/* Blocks until it is interrupted, and replies "EINTR" if that is how its system call ended. */
HANDLER(hang)
{
    while (pause() < 0 && !tp_interrupted(task))
        continue;
    return errno == EINTR ? tp_reply(task, "EINTR", 5) : 1;
}

/* Blocks until it is killed. */
HANDLER(stubborn)
{
    while (pause() < 0)
        continue;
    return 1;
}

/* Appends its pid to PATH.started, then ignores interrupts until PATH exists. */
HANDLER(gate)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s.started", (int)len, (const char *)in);
    int started = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (started < 0)
        return errno;
    dprintf(started, "%d\n", getpid());
    close(started);
    for (path[len] = '\0'; access(path, F_OK) < 0;)
        usleep(1000);
    return 0;
}

int tp_module_init(tp_module *module)
{
    static const struct {
        const char *name;
        tp_handler *handler;
    } handlers[] = {
        {"echo", echo},         {"fail", fail},      {"pid", pid},           {"segv", segv},
        {"abort", call_abort},  {"exit", call_exit}, {"overflow", overflow}, {"hang", hang},
        {"stubborn", stubborn}, {"gate", gate},
    };
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < sizeof handlers / sizeof *handlers; i++)
        rc = tp_register(module, handlers[i].name, handlers[i].handler, NULL);
    return rc;
}
