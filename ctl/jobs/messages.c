/* The packed form of a submission. */
#include "jobs/messages.h"

void submission_pack(const struct submission *submission, struct buffer *out)
{
    buffer_add(out, &(char){submission->runs_here}, 1);
    pack_job_options(&submission->options, out);
    command_pack(&submission->command, out);
}

bool submission_unpack(struct bytes packed, struct submission *submission)
{
    char runs_here;
    if (!bytes_take_copy(&packed, &runs_here, 1))
        return false;
    submission->runs_here = runs_here;
    return take_job_options(&packed, &submission->options) && command_unpack(packed, &submission->command);
}
