/* The pool's log, and what its workers print. Runs in the supervisor. A full disk loses lines and nothing
 * else. */
#include "supervisor/supervisor.h"

#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

enum { LOG_FILE_BYTES = 1 << 20 };

static void open_log_file(int dir, struct tp_log_file *file)
{
    file->fd = openat(dir, file->name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
}

static void append(int dir, struct tp_log_file *file, const char *bytes, size_t length)
{
    if (file->fd < 0)
        open_log_file(dir, file);
    if (write(file->fd, bytes, length) < 0 || lseek(file->fd, 0, SEEK_CUR) < LOG_FILE_BYTES)
        return;
    char older[32];
    snprintf(older, sizeof older, "%s.1", file->name);
    renameat(dir, file->name, dir, older);
    close(file->fd);
    open_log_file(dir, file);
}

void tp_log(struct tp_supervisor *sup, const char *format, ...)
{
    char line[TP_CAUSE_BYTES + 128];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(line, sizeof line, "%FT%T", gmtime_r(&now.tv_sec, &(struct tm){0}));
    length += (size_t)snprintf(line + length, sizeof line - length, ".%03ldZ ", now.tv_nsec / 1000000);

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    /* A module's path or message must not forge a line or reach the terminal of whoever reads the log. */
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ' || line[length] == '\x7f')
            line[length] = '?';
    line[length++] = '\n';
    append(sup->plan->dir, &sup->log, line, length);
}

void tp_collect_output(struct tp_supervisor *sup)
{
    char bytes[65536];
    ssize_t length = read(sup->output_pipe[0], bytes, sizeof bytes);
    if (length > 0)
        append(sup->plan->dir, &sup->output, bytes, (size_t)length);
}
