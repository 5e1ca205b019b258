/* An input, as a task in the pool. */
#pragma once

#include "map/work.h"

/* Sets input->task. Returns what tp_submit does. */
int submit_input(tp_pool *pool, const struct work *work, struct input *input);

/* Removes what submit_input left on disk, once the input will not be submitted again. */
void end_submitting(struct input *input);
