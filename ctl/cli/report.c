#include "cli/report.h"

#include "cli/text.h"

#include <errno.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

const char *program_name = "tpctl";
char tpctl_here[128] = "tpctl";
int own_failure_status;

static char suggestion[512];

/* One write, so that lines from programs that share a terminal do not mix. */
__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    char message[4096], line[4 * (sizeof message + sizeof suggestion) + 128];
    vsnprintf(message, sizeof message, format, arguments);
    FILE *out = fmemopen(line, sizeof line, "w");
    if (!out) /* for want of memory: better in pieces than not at all */
        out = stderr;
    fprintf(out, "%s: ", program_name);
    print_visibly(out, message, strlen(message));
    if (suggestion[0]) {
        fprintf(out, "\n%*s", (int)strlen(program_name) + 2, "");
        print_visibly(out, suggestion, strlen(suggestion));
        suggestion[0] = '\0';
    }
    fputc('\n', out);
    if (out == stderr)
        return;
    fclose(out);
    fputs(line, stderr);
}

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void suggest(const char *format, ...)
{
    int error = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(suggestion, sizeof suggestion, format, arguments);
    va_end(arguments);
    errno = error;
}

void die(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    exit(own_failure_status && status <= STATUS_REJECTED ? own_failure_status : status);
}

void *must(void *allocated)
{
    if (!allocated)
        die(STATUS_FAILED, "out of memory");
    return allocated;
}

static void *allocate_or_die(size_t bytes)
{
    return must(malloc(bytes));
}

void insist_on_whole_json(void)
{
    json_set_alloc_funcs(allocate_or_die, free);
}

int finish_output(int status)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        die(STATUS_FAILED, "cannot write the output: %m");
    return status;
}
