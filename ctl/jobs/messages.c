/* The packed form of a submission and of a grant. */
#include "jobs/messages.h"

#include <string.h>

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

bool grant_unpack(const struct keeper_link *link, struct grant *grant)
{
    struct bytes rest = bytes_of(link->body), gpus;
    char has_gpus;
    *grant = (struct grant){.job = link->reply.job, .attempt = (uint32_t)link->reply.number};
    if (!grant->job || is_run(grant->job))
        return true;
    if (!bytes_take_copy(&rest, &has_gpus, 1) || !bytes_take(&rest, strnlen(rest.at, rest.length) + 1, &gpus))
        return false;
    grant->gpus = has_gpus ? gpus.at : NULL;
    return submission_unpack(rest, &grant->submission);
}
