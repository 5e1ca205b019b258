#include "jobs/log_files.h"

#include "cli/link.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

const char *log_path(uint64_t job, uint32_t attempt, enum stream stream, char path[LOG_PATH_BYTES])
{
    snprintf(path, LOG_PATH_BYTES, LOGS_DIR "/%" PRIu64 ".%u.%s", job, attempt,
             stream == STREAM_OUT ? "out" : "err");
    return path;
}

int remove_logs(int dir, uint64_t job, uint32_t attempts)
{
    char path[LOG_PATH_BYTES];
    for (uint32_t attempt = 1; attempt <= attempts; attempt++)
        for (enum stream stream = 0; stream < STREAMS; stream++)
            if (unlinkat(dir, log_path(job, attempt, stream, path), 0) < 0 && errno != ENOENT && errno != ENOTDIR)
                return tp_fail(EIO, "cannot remove %s from the pool's directory: %m", path);
    return 0;
}

static int create(const struct job_logs *files, enum stream stream)
{
    char path[LOG_PATH_BYTES];
    int logs = open_subdir(files->dir, LOGS_DIR);
    if (logs < 0)
        return -1;
    close(logs);
    int fd = openat(files->dir, log_path(files->job, files->attempt, stream, path),
                    O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0)
        fchmod(fd, 0600);
    return fd;
}

static bool append(void *context, enum stream stream, const char *bytes, size_t length)
{
    struct job_logs *files = context;
    if (files->fds[stream] < 0)
        files->fds[stream] = create(files, stream);
    return files->fds[stream] >= 0 && write_all(files->fds[stream], bytes, length);
}

struct run logged_run(struct job_logs *logs, int dir, uint64_t job, uint32_t attempt,
                      const struct submission *submission)
{
    *logs = (struct job_logs){dir, job, attempt, {-1, -1}};
    return (struct run){&submission->command, (uint32_t)submission->options.timeout_ms,
                        submission->options.kill_leftovers, append, logs, NULL};
}

void close_logs(struct job_logs *logs)
{
    for (enum stream stream = 0; stream < STREAMS; stream++)
        close_fd(&logs->fds[stream]);
}
