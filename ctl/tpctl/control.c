/* The commands that are one request to the supervisor: set, prestart, pause, resume and reload. */
#include "tpctl/commands.h"

#include "cli/link.h"
#include "cli/report.h"
#include "cli/settings.h"
#include "control/sized.h"
#include "os/clock.h"

#include <inttypes.h>

static uint64_t ask(const struct arguments *arguments, struct tp_request request, uint64_t deadline)
{
    struct tp_answer answer = {0};
    int rc = ask_pool(open_pool_dir(arguments->pool), request, &answer, deadline);
    if (rc < 0)
        die_of_pool_error(arguments->pool, rc);
    return answer.reply.value;
}

int command_set(const struct arguments *arguments)
{
    struct tp_request request = {.verb = TP_ASK_SET};
    tp_settings settings = settings_from_options(arguments);
    TP_COPY_SIZED(&request.settings, &settings);
    if (!request.settings.given)
        misuse(arguments, "set needs a setting");
    ask(arguments, request, request_deadline());
    return STATUS_OK;
}

int command_prestart(const struct arguments *arguments)
{
    struct tp_request request = {.verb = TP_ASK_PRESTART,
                                 .argument = option(arguments, "all") ? TP_MAX_WORKERS : 1};
    printf("%" PRIu64 "\n", ask(arguments, request, request_deadline()));
    return STATUS_OK;
}

int command_pause(const struct arguments *arguments)
{
    ask(arguments, (struct tp_request){.verb = TP_ASK_PAUSE, .argument = true}, request_deadline());
    return STATUS_OK;
}

int command_resume(const struct arguments *arguments)
{
    ask(arguments, (struct tp_request){.verb = TP_ASK_PAUSE, .argument = false}, request_deadline());
    return STATUS_OK;
}

int command_reload(const struct arguments *arguments)
{
    ask(arguments, (struct tp_request){.verb = TP_ASK_RELOAD}, TP_NEVER);
    return STATUS_OK;
}
