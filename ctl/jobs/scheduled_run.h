/* A `run` with a priority, slots or resources gets its turn from the keeper, as a job does. The worker that
 * the keeper then chooses holds its place. */
#pragma once

#include "jobs/messages.h"
#include "runner/place.h"

static inline bool asks_for_resources(const struct job_options *options)
{
    return options->needs || options->gpu_count;
}

/* In tpctl. It returns in a guardian, with GPU_VARIABLE set, when the command may start; or exits. The place
 * has no worker if it is the one that the job or run around this one holds. */
struct place take_scheduled_place(const char *pool, int dir, const struct job_options *options);

/* Once the command's tree is gone. */
void end_scheduled_run(void);
