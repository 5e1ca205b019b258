/* A trace's task, which is the same code as a handler and as a job. It speaks through files that begin with
 * `stem`: it creates STEM.running, STEM.interrupted or STEM.in-caller, and takes its order from the FIFO
 * STEM.orders. */
#pragma once

#include <sys/types.h>

enum order { ORDER_FINISH = 'f', ORDER_CRASH = 'c' };

/* `host` is the process that the pool gave the task to: a worker, or under caller-runs the submitter. */
int run_trace_task(const char *stem, pid_t host);
