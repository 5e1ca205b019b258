/* The handler through which a worker runs a job. */
#pragma once

#include "runner/in_worker.h"

/* The task has no input: its tag is the job's id. `arg` points to the descriptor of the pool's directory. */
#define JOB_HANDLER " job"
tp_handler handle_job;
