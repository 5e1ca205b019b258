/* The size of the job chaos test's pool: its places, memory and GPUs, which shrink and grow during a round.
 */
#pragma once

#include "kills/job_ledger.h"

/* What the pool has just now. The ledger may allow more, for the commands that started before a shrink. */
extern uint32_t pool_size[SUPPLIES];
extern uint64_t resizes;

/* For a new round, before its pool starts. */
void choose_full_size(uint32_t cap);

/* For `tpctl start` and `tpctl set`. */
const char *size_options(void);

/* Takes one step round the circle: shrink, hold the pool to that size, and grow again. */
void resize_somehow(void);

void grow_to_full_size(void);
