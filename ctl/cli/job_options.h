/* What `submit` can be told about a job. Each option is described once, in the table below. Its parsing, help
 * and limits follow from that, as do its form in a message and in the store. */
#pragma once

#include "bounds.h"
#include "cli/options.h"
#include "cli/resources.h"
#include "cli/text.h"

#define KILL_LEFTOVERS_HELP "end what the command leaves running, instead of waiting for it"

enum { MOST_PRIORITY = 1000 };

/* X(field, option, its value in the help, kind, most, help). The field names the member and the store's
 * column, which a migration adds. `run` takes the first group too. */
/* clang-format off */
#define TURN_OPTIONS(X)                                                                                     \
    X(priority, "priority", "N", level, MOST_PRIORITY, "-1000 to 1000: higher starts first (0)")            \
    X(slots, "slots", "N", positive, TP_MAX_WORKERS, "take the places of N workers")                        \
    X(needs, "needs", "NAME[=AMOUNT]", needs, MOST_NEEDS_BYTES, "hold that much of a resource; may be repeated") \
    X(gpu_count, "gpus", "N", count, MOST_GPUS, "hold N GPUs, whose ids go in CUDA_VISIBLE_DEVICES")
#define JOB_OPTIONS(X)                                                                                      \
    X(timeout_ms, "timeout", "DUR", duration, LONGEST_TIME_LIMIT_MS, "time limit, counted from the job's start") \
    X(label, "label", "L", name, 1024, "a name to choose jobs by")                                          \
    X(retries, "retries", "N", count, 1000000, "N more attempts after failed, crashed or timeout")          \
    X(after, "after", "ID,...", ids, UINT32_MAX, "wait until those jobs are ok")                            \
    X(after_any, "after-any", "ID,...", ids, UINT32_MAX, "wait until those jobs have ended, in any way")    \
    X(not_before, "at", "WHEN", time, INT64_MAX, "not before +DUR, HH:MM or YYYY-MM-DD HH:MM")              \
    TURN_OPTIONS(X)                                                                                         \
    X(unique_key, "unique", "KEY", name, 1024, "if an unfinished job has this key, print its id instead")   \
    X(has_stdin, "stdin", NULL, flag, 1, "read stdin now, and give it to each attempt")                     \
    X(merges, "merge", NULL, flag, 1, "write its stderr to its stdout's log")                               \
    X(max_output, "max-output", "SIZE", size, INT64_MAX, "keep only the first and last half of SIZE of each log") \
    X(kill_leftovers, "kill-leftovers", NULL, flag, 1, KILL_LEFTOVERS_HELP)
/* clang-format on */

/* The kinds. An option that is not given is 0, NULL or empty. A time is in milliseconds since 1970. */
typedef uint64_t job_count, job_positive, job_duration, job_flag, job_size;
typedef int64_t job_level, job_time;
typedef const char *job_name, *job_needs;
typedef struct bytes job_ids;

#define JOB_OPTION_MEMBER(field, option, value, kind, ...) job_##kind field;

struct job_options {
    JOB_OPTIONS(JOB_OPTION_MEMBER)
};

/* Dies on a value that is malformed or out of range. The result lasts until exit. */
const struct job_options *read_job_options(const struct arguments *arguments);

void pack_job_options(const struct job_options *options, struct buffer *out);

/* Takes them off the front of *rest, into which they then point. False if they are not valid. */
bool take_job_options(struct bytes *rest, struct job_options *options);
