/* A job's output: a file for each attempt and stream, made only once there is something to put in it. */
#pragma once

#include "jobs/messages.h"
#include "runner/tree.h"

#define LOGS_DIR "logs"

enum { LOG_PATH_BYTES = 64 };

/* Relative to the pool's directory. */
const char *log_path(uint64_t job, uint32_t attempt, enum stream stream, char path[LOG_PATH_BYTES]);

/* A failure sets tp_last_error. */
int remove_logs(int dir, uint64_t job, uint32_t attempts);

struct job_logs {
    int dir;
    uint64_t job;
    uint32_t attempt;
    int fds[STREAMS];
};

/* How to run that attempt, with its output going to those files. */
struct run logged_run(struct job_logs *logs, int dir, uint64_t job, uint32_t attempt,
                      const struct submission *submission);
void close_logs(struct job_logs *logs);
