/* Starting a command in a session of its own, with nothing of this process left in it. */
#pragma once

#include "runner/command.h"

#include <sys/types.h>

enum stream { STREAM_OUT, STREAM_ERR, STREAMS };

enum { REASON_BYTES = 512 };

/* How a command ended. The reason is empty unless the code alone would mislead. */
struct ending {
    int code, signal;
    char reason[REASON_BYTES];
};

/* Its stdin is /dev/null, and `output` its only other descriptors. `memory_bytes` is the pool's --memory.
 * Returns its pid, or -1 with 126 or 127 and why in *ending. */
pid_t spawn_command(const struct command *command, const int output[STREAMS], uint64_t memory_bytes,
                    struct ending *ending);

/* Replaces this process with the command, as it is apart from that limit. If it cannot, it says why and
 * exits. */
_Noreturn void exec_command(char *const *words, uint64_t memory_bytes);
