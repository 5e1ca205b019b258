/* The handlers through which a worker runs commands. Each replies with a reason, which may be empty, and its
 * NUL; a crashed task with no reply lost its worker. */
#pragma once

#include "jobs/runner.h"
#include "private.h"

/* Input: a job id. */
#define JOB_HANDLER " job"

/* Input: a token, then a packed command. The worker connects to the socket that run_socket_name gives, in the
 * scratch directory, and gets the descriptors as fd_batch messages. After those the socket is run.control. */
#define RUN_HANDLER " run"

enum { RUN_SOCKET_NAME_BYTES = 32, BATCH_FDS = 128 };
const char *run_socket_name(uint64_t token, char name[RUN_SOCKET_NAME_BYTES]);

/* A batch that is not full is the last. */
struct fd_batch {
    int32_t numbers[BATCH_FDS];
};

/* For the pool with that directory. */
const struct tp_entry *builtin_handlers(int dir);

/* Why a task of these handlers ended as it did, or NULL. It points into the result. */
const char *builtin_reason(const tp_result *result);
