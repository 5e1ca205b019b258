/* bench_fill: submits one command many times over, as tpctl would but without a process for each. */
#include "cli/link.h"
#include "cli/report.h"
#include "cli/tpctl_spec.h"
#include "cli/units.h"
#include "control/home.h"
#include "jobs/messages.h"
#include "os/clock.h"

int main(int argc, char **argv)
{
    uint64_t count;
    program_name = "bench_fill";
    if (argc < 3 || !parse_count(argv[1], &count))
        die(STATUS_MISUSE, "usage: bench_fill COUNT [OPTIONS OF SUBMIT] CMD...");
    argv[1] = "submit";
    const struct arguments *arguments = read_command_line(&tpctl_spec, argc, argv);

    const char *pool = tp_pool_name(NULL);
    struct keeper_link link = {.dir = open_pool_dir(pool), .socket = -1};
    struct buffer packed = {0};
    struct submission submission = {.options = *read_job_options(arguments),
                                    .command = *command_from_here(arguments->operands)};
    submission_pack(&submission, &packed);
    for (uint64_t token = random_token(); count > 0; count--, token++) {
        struct keeper_head request = {.verb = KEEPER_SUBMIT, .token = token};
        int rc = ask_keeper(&link, request, bytes_of(packed), TP_NEVER);
        if (rc < 0)
            die_of_keeper_error(pool, link.dir, rc);
        if (link.reply.number != TP_ACCEPTED)
            die(STATUS_REJECTED, "the pool is full");
    }
    close_keeper_link(&link);
    buffer_free(&packed);
    return STATUS_OK;
}
