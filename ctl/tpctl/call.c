/* tpctl call: runs a handler on stdin, and prints its reply. */
#include "tpctl/commands.h"

#include "cli/call.h"
#include "cli/crash.h"
#include "cli/link.h"

#include <stdlib.h>
#include <unistd.h>

static void print_crash_report(tp_pool *pool, tp_id id, const tp_result *result)
{
    struct buffer text = {0};
    char *report = copy_crash_report(pool, id, result);
    if (report)
        add_resolved_report(&text, report);
    write_all(STDERR_FILENO, text.at, text.length);
    buffer_free(&text);
    free(report);
}

int command_call(const struct arguments *arguments)
{
    const char *handler = arguments->operands[0];
    tp_task_options options = {.size = sizeof options, .timeout_ms = time_limit_option(arguments)};
    int dir = open_pool_dir(arguments->pool);
    tp_pool *pool = open_pool(arguments->pool, dir);
    require_handler(arguments->pool, dir, pool, handler);

    struct buffer input = {0};
    tp_id id;
    tp_result result;
    read_call_input(&input, TP_MAX_PAYLOAD);
    int rc = tp_submit(pool, handler, input.at, input.length, &options, &id);
    buffer_free(&input);
    if (rc < 0 || (rc = tp_wait(pool, id, -1, &result)) < 0)
        die_of_submit_error(arguments->pool, rc);
    int status = report_call(handler, &result, tp_shortage(pool, &result));
    print_crash_report(pool, id, &result);
    tp_release(pool, id);
    tp_close(pool);
    return status;
}
