/* Running a command to the end of its whole process tree. */
#pragma once

#include "runner/spawn.h"

#include <tpool.h>

enum stream { STREAM_OUT, STREAM_ERR, STREAMS };

/* Sent over run.control in place of a signal's number: end the command as an interrupt would. */
enum { CONTROL_END = 0 };

struct run {
    const struct command *command;

    /* Either stdin is /dev/null and the output goes to `capture`, which returns false with errno set if it
     * cannot keep it; or the command gets these descriptors. */
    bool (*capture)(void *context, enum stream stream, const char *bytes, size_t length);
    void *context;
    const struct passed_fd *fds;
    size_t fd_count;

    /* -1, or a descriptor from which each byte is a signal for the command. EOF is CONTROL_END. */
    int control;

    /* In a worker, the task, which has its own time limit and grace time. */
    tp_task *task;
    uint32_t limit_ms;
    uint64_t grace_ms;
};

/* When it returns, no descendant is left. In a worker whose supervisor dies it exits instead. */
enum tp_outcome run_command(const struct run *run, struct ending *ending);

/* Makes the ending a built-in handler's result. Returns what the handler should. */
int end_task_as(tp_task *task, const struct ending *ending);

/* From now on, each of those signals that is not ignored becomes a byte on the socket: its number, or
 * CONTROL_END. The list ends in 0. */
void relay_signals(int socket, const int *signals, bool as_end);

/* Why such a task ended as it did, or NULL. It points into the result, whose data begins with the reason. */
const char *task_reason(const tp_result *result);
