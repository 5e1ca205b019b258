/* What `submit --stdin` keeps for a job. The submitter fills a file in the scratch directory, named after its
 * token, and the keeper links that beside the job's logs before it records the job. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In the submitter: reads stdin to its end, or dies. The scratch name lasts until exit or the second call. */
void spool_input(int dir, uint64_t token, bool syncs);
void drop_spooled_input(void);

/* In the keeper. A failure sets tp_last_error. */
int adopt_input(int dir, uint64_t token, uint64_t job, bool syncs);

/* Removes what submitters that were killed have left. */
void sweep_spooled_inputs(int dir);
