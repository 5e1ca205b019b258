/* Starting a command in a session of its own, with nothing of this process left in it. */
#pragma once

#include "runner/command.h"

#include <sys/types.h>

struct passed_fd {
    int ours, number; /* the command finds our descriptor under that number */
};

enum { REASON_BYTES = 512 };

/* How a command ended. The reason is empty unless the code alone would mislead. */
struct ending {
    int code, signal;
    char reason[REASON_BYTES];
};

/* The command has only those descriptors. Returns its pid, or -1 with 126 or 127 and why in *ending. */
pid_t spawn_command(const struct command *command, const struct passed_fd *fds, size_t fd_count,
                    struct ending *ending);

/* Fills in an ending for a program that exec refused with that errno. */
void explain_exec_failure(const char *program, int error, struct ending *ending);
