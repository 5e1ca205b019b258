/* submit. */
#include "commands/commands.h"

#include "common/link.h"
#include "common/record.h"
#include "common/report.h"
#include "common/tpctl_spec.h"
#include "jobs/helper_calls.h"
#include "jobs/log_files.h"
#include "jobs/messages.h"
#include "shared/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static const char *name_option(const struct arguments *arguments, const char *name)
{
    const char *value = option(arguments, name);
    if (value && (!*value || strlen(value) > MOST_LABEL_BYTES))
        die(STATUS_MISUSE, "--%s must be from 1 to %d bytes long", name, MOST_LABEL_BYTES);
    return value;
}

static void read_after(const struct arguments *arguments, struct buffer *ids)
{
    for (size_t i = 0; i < arguments->option_count; i++) {
        if (strcmp(arguments->options[i].name, "after") != 0)
            continue;
        /* An empty item is usually a submit that failed, so it must not pass for no dependency. */
        char *list = must(strdup(arguments->options[i].value));
        for (char *rest = list, *item; (item = strsep(&rest, ","));) {
            char *more = NULL;
            const char *word = strtok_r(item, LIST_SEPARATORS, &more);
            do
                add_id(ids, parse_job_id(word ? word : ""));
            while ((word = strtok_r(NULL, LIST_SEPARATORS, &more)));
        }
        free(list);
    }
}

/* The lock is held until this process is gone, through the exec that records the outcome. */
static void show_self_alive(int dir, uint64_t token)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)token, .l_len = 1};
    int callers = openat(dir, CALLERS_FILE, O_RDWR | O_CREAT, 0600);
    if (callers < 0 || fcntl(callers, F_SETLK, &lock) < 0)
        die(STATUS_FAILED, "the pool is full, and this process cannot run the job itself: %m");
}

/* Returns a descriptor for run.control. `tpctl cancel` comes as SIGTERM. */
static int catch_interrupts(void)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        die(STATUS_FAILED, "the pool is full, and this process cannot run the job itself: %m");
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    relay_signals(pair[1], (int[]){SIGTERM, SIGINT, SIGHUP, SIGQUIT, 0}, true);
    return pair[0];
}

static _Noreturn void run_here(int dir, uint64_t job, const struct submission *submission, int control)
{
    const struct tp_status *status;
    struct conclusion conclusion = {.dir = dup(dir), .job = job};
    struct run run = {
        .command = &submission->command,
        .control = control,
        .limit_ms = submission->timeout_ms,
        .grace_ms = read_status(dir, &status) == 0 ? status->settings.grace_ms : 0,
    };
    conclusion.outcome = run_logged(dir, job, 1, run, &conclusion.ending);

    sigset_t all;
    int ends[2];
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (pipe2(ends, O_CLOEXEC) < 0 || !write_all(ends[1], &conclusion, sizeof conclusion) ||
        dup2(ends[0], STDIN_FILENO) < 0)
        die(STATUS_FAILED, "cannot record the job's outcome: %m");
    exec_helper(JOBS_HELPER, (char *[]){program_invocation_name, CALL_CONCLUDE, NULL});
}

static void await_room(int dir)
{
    /* Whatever goes wrong, the next try finds out what it means. */
    if (ask_pool(dir, (struct tp_request){.verb = TP_ASK_ROOM}, &(struct tp_answer){0}, TP_NEVER) < 0)
        poll(NULL, 0, 10);
}

static struct keeper_head send_submission(const char *pool, int dir, const struct submission *submission,
                                          uint64_t token)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    struct buffer packed = {0};
    submission_pack(submission, &packed);
    int rc = ask_keeper(&link, (struct keeper_head){.verb = KEEPER_SUBMIT, .token = token}, bytes_of(packed),
                        TP_NEVER);
    close_keeper_link(&link);
    buffer_free(&packed);
    if (rc < 0)
        die_of_keeper_error(pool, dir, rc);
    return link.reply;
}

int command_submit(const struct arguments *arguments)
{
    static struct buffer after;
    read_after(arguments, &after);
    struct submission submission = {
        .label = name_option(arguments, "label"),
        .unique_key = name_option(arguments, "unique"),
        .after = bytes_of(after),
        .timeout_ms = time_limit_option(arguments),
        .retries = (uint32_t)count_option(arguments, "retries", MOST_RETRIES, 0),
        .command = *command_from_here(arguments->operands),
    };
    int dir = open_pool_dir(arguments->pool), control = -1;
    uint64_t token = random_token();
    struct keeper_head answer;
    while (!(answer = send_submission(arguments->pool, dir, &submission, token)).job) {
        if (answer.number == TP_MUST_WAIT) {
            await_room(dir);
            continue;
        }
        show_self_alive(dir, token);
        control = catch_interrupts();
        submission.runs_here = true;
    }
    printf("%" PRIu64 "\n", answer.job);
    fflush(stdout);
    if (answer.number == TP_RUN_HERE)
        run_here(dir, answer.job, &submission, control);
    if (answer.number == TP_DISCARD)
        complain("job %" PRIu64 " was discarded by the pool's policy", answer.job);
    return STATUS_OK;
}
