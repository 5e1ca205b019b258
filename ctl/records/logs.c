/* tpctl logs: prints or follows a job's output. */
#include "records/records.h"

#include "cli/link.h"
#include "cli/report.h"
#include "control/home.h"
#include "jobs/log_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FOLLOW_MS = 50 };

struct reader {
    int dir;
    uint64_t job;
    uint32_t attempt;
    enum stream stream;
    int fd;
    bool has_printed;
};

/* A file that does not exist is output that has not been written. */
static void copy_what_is_there(struct reader *reader)
{
    char path[LOG_PATH_BYTES], bytes[65536];
    log_path(reader->job, reader->attempt, reader->stream, path);
    if (reader->fd < 0 && (reader->fd = openat(reader->dir, path, O_RDONLY | O_CLOEXEC)) < 0 &&
        errno == ENOENT)
        return;
    ssize_t length = -1;
    while (reader->fd >= 0 && (length = read(reader->fd, bytes, sizeof bytes)) > 0) {
        if (!write_all(STDOUT_FILENO, bytes, (size_t)length))
            die(STATUS_FAILED, "cannot write the output: %m");
        reader->has_printed = true;
    }
    if (length < 0)
        die(STATUS_FAILED, "cannot read %s in the pool's directory: %m", path);
}

static void follow(const char *pool, struct reader *reader, bool into_later_attempts)
{
    for (;;) {
        /* In this order, so that whatever has ended has written all that it will. */
        struct record record;
        bool has_pool = tp_lock_holder(reader->dir, TP_LOCK_FILE) >= 0;
        bool exists = find_record(reader->job, &record);
        copy_what_is_there(reader);
        if (exists && record.attempts > reader->attempt && into_later_attempts) {
            close_fd(&reader->fd);
            reader->attempt++;
            continue;
        }
        if (!exists || state_has_ended(record.state) || record.attempts > reader->attempt)
            return;
        if (!has_pool && record.state != JOB_RUNNING)
            die_of_pool_error(pool, -ENOENT);
        poll(NULL, 0, FOLLOW_MS);
    }
}

static bool has_output(const struct reader *reader, enum stream stream)
{
    char path[LOG_PATH_BYTES];
    struct stat file;
    return fstatat(reader->dir, log_path(reader->job, reader->attempt, stream, path), &file, 0) == 0 &&
           file.st_size > 0;
}

/* Scripts are told only of a command that could not start, since they may take stderr for the job's. */
static void explain_silence(const struct reader *reader)
{
    struct record record;
    bool is_watched = isatty(STDERR_FILENO);
    if (has_output(reader, STREAM_ERR)) {
        if (is_watched)
            complain("job %" PRIu64 " wrote only to stderr: --stderr shows that", reader->job);
    } else if (!has_output(reader, STREAM_OUT) && find_record(reader->job, &record) && record.reason &&
               record.attempts == reader->attempt) {
        bool could_not_start = record.state == TP_FAILED &&
                               (record.code == STATUS_CANNOT_EXECUTE || record.code == STATUS_NOT_FOUND);
        if (could_not_start || is_watched)
            complain("job %" PRIu64 " has no output: %s", reader->job, record.reason);
    }
}

int command_logs(const struct arguments *arguments)
{
    struct record record;
    struct reader reader = {
        .job = parse_job_id(arguments->operands[0]),
        .attempt = (uint32_t)count_option(arguments, "attempt", UINT32_MAX, 0),
        .stream = option(arguments, "stderr") ? STREAM_ERR : STREAM_OUT,
        .fd = -1,
    };
    bool is_chosen = option(arguments, "attempt"), follows = option(arguments, "follow");
    reader.dir = open_records(arguments->pool);
    require_record(reader.job, &record);
    if (is_chosen && (reader.attempt == 0 || reader.attempt > record.attempts))
        die(STATUS_MISUSE, "job %" PRIu64 " has no attempt %u: it has had %u", reader.job, reader.attempt,
            record.attempts);
    if (!is_chosen)
        reader.attempt = record.attempts;
    if (follows)
        follow(arguments->pool, &reader, !is_chosen);
    else
        copy_what_is_there(&reader);
    if (!reader.has_printed && !has_output(&reader, reader.stream))
        explain_silence(&reader);
    return STATUS_OK;
}
