/* A job's output: a file for each attempt and stream, made only once there is something to put in it. */
#pragma once

#include "runner/runner.h"

#define LOGS_DIR "logs"

enum { LOG_PATH_BYTES = 64 };

/* Relative to the pool's directory. */
const char *log_path(uint64_t job, uint32_t attempt, enum stream stream, char path[LOG_PATH_BYTES]);

void remove_logs(int dir, uint64_t job, uint32_t attempts);

/* run_command, with the output going to those files. */
enum tp_outcome run_logged(int dir, uint64_t job, uint32_t attempt, struct run run, struct ending *ending);
