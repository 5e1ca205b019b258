/* The handlers through which a worker runs commands. Each replies with a reason, which may be empty, and its
 * NUL; a crashed task with no reply lost its worker. `arg` points to the descriptor of the pool's directory.
 */
#pragma once

#include "private.h"
#include "runner/runner.h"

/* The task has no input. Its tag is the job's id. */
#define JOB_HANDLER " job"
tp_handler handle_job;

/* Input: a token, then a packed command. The worker connects to the socket that run_socket_name gives, in the
 * scratch directory, and gets the descriptors as fd_batch messages. After those the socket is run.control. */
#define RUN_HANDLER " run"
tp_handler handle_run;

enum { RUN_SOCKET_NAME_BYTES = 32, BATCH_FDS = 128 };
const char *run_socket_name(uint64_t token, char name[RUN_SOCKET_NAME_BYTES]);

/* A batch that is not full is the last. */
struct fd_batch {
    int32_t numbers[BATCH_FDS];
};
