/* What `submit` can be told about a job. Each option is described once, in the table below. Its parsing, help
 * and limits follow from that, as do its form in a message, in the store and in JSON. */
#pragma once

#include "cli/options.h"
#include "cli/text.h"

#define KILL_LEFTOVERS_HELP "end what the command leaves running, instead of waiting for it"

/* X(field, option, its value in the help, kind, most, whether JSON shows it, help). The field names the
 * member, the JSON field and, for COLUMN, the store's column, which a migration adds. The store keeps an
 * OTHER in a table of its own. */
/* clang-format off */
#define JOB_OPTIONS(COLUMN, OTHER)                                                                          \
    COLUMN(timeout_ms, "timeout", "DUR", duration, LONGEST_TIME_LIMIT_MS, false,                            \
           "time limit, counted from the job's start")                                                      \
    COLUMN(label, "label", "L", name, 1024, true, "a name for list, wait and cancel to select by")          \
    COLUMN(retries, "retries", "N", count, 1000000, false, "N more attempts after failed, crashed or timeout") \
    OTHER(after, "after", "ID,...", ids, UINT32_MAX, false, "wait until those jobs are ok")                 \
    COLUMN(unique_key, "unique", "KEY", name, 1024, false,                                                  \
           "if an unfinished job has this key, print its id instead")                                       \
    COLUMN(kill_leftovers, "kill-leftovers", NULL, flag, 1, false, KILL_LEFTOVERS_HELP)
/* clang-format on */

/* The kinds. An option that is not given is 0, NULL or empty. */
typedef uint64_t job_count, job_duration, job_flag;
typedef const char *job_name;
typedef struct bytes job_ids;

#define JOB_OPTION_MEMBER(field, option, value, kind, ...) job_##kind field;

struct job_options {
    JOB_OPTIONS(JOB_OPTION_MEMBER, JOB_OPTION_MEMBER)
};

/* Dies on a value that is malformed or out of range. The result lasts until exit. */
const struct job_options *read_job_options(const struct arguments *arguments);

void pack_job_options(const struct job_options *options, struct buffer *out);

/* Takes them off the front of *rest, into which they then point. False if they are not valid. */
bool take_job_options(struct bytes *rest, struct job_options *options);

void add_job_options_json(const struct job_options *options, json_t *object);
