#include "cli/call.h"

#include "cli/record.h"
#include "cli/report.h"
#include "cli/units.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

void read_call_input(struct buffer *input, size_t limit)
{
    char text[UNIT_TEXT_BYTES];
    struct stat file;
    bool is_too_long = fstat(STDIN_FILENO, &file) == 0 && S_ISREG(file.st_mode) &&
                       file.st_size - lseek(STDIN_FILENO, 0, SEEK_CUR) > (off_t)limit;
    if (!is_too_long && buffer_read(input, STDIN_FILENO, limit))
        return;
    if (is_too_long || errno == EFBIG)
        die(STATUS_MISUSE, "the input is too long: the limit is %siB", format_size(limit, text));
    die(STATUS_FAILED, "cannot read the input: %m");
}

int report_call(const char *handler, const tp_result *result, const char *shortage)
{
    if (!write_all(STDOUT_FILENO, result->data, result->len))
        die(STATUS_FAILED, "cannot write the reply: %m");
    if (result->outcome != TP_OK)
        complain("%s: %s", handler,
                 describe_outcome((int)result->outcome, result->code, result->signal, shortage));
    return result->outcome == TP_OK        ? STATUS_OK
           : result->outcome == TP_TIMEOUT ? STATUS_TIMED_OUT
                                           : STATUS_FAILED;
}
