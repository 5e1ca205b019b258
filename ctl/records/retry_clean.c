/* tpctl retry and clean: queueing ended jobs again, and forgetting them. */
#include "records/records.h"

#include "cli/report.h"
#include "os/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

/* Requests are kept short, so that the keeper can answer workers between them. */
enum { IDS_AT_ONCE = 1000 };

enum { READERS_PATIENCE_MS = 10000 };

static void tell_keeper_in_parts(const char *pool, int dir, enum keeper_verb verb, struct bytes ids,
                                 struct buffer *answer)
{
    for (struct bytes part;
         ids.length && bytes_take(&ids, MIN(ids.length, IDS_AT_ONCE * sizeof(uint64_t)), &part);)
        tell_keeper(pool, dir, verb, part, answer);
}

/* Both lists are in id order. */
static void report_retried(struct bytes ids, struct bytes refused)
{
    struct held_key held = {0};
    FOR_EACH_ID (id, ids) {
        if (held.job < id)
            bytes_take_copy(&refused, &held, sizeof held);
        if (held.job == id)
            complain("job %" PRIu64 " was not retried: job %" PRIu64 " holds its --unique key", id,
                     held.holder);
        else
            printf("%" PRIu64 "\n", id);
    }
}

int command_retry(const struct arguments *arguments)
{
    struct buffer ids = {0}, refused = {0};
    if ((arguments->operand_count > 0) == (option(arguments, "bad") != NULL))
        misuse(arguments, "retry needs either ID... or --bad");
    int dir = open_records(arguments->pool);
    tell_keeper(arguments->pool, dir, KEEPER_PING, (struct bytes){0}, NULL);
    if (option(arguments, "bad"))
        store_select(JOBS_WORTH_RETRYING, &ids);
    select_named(arguments, &ids);
    check_records();
    sort_ids(&ids);
    struct bytes named = arguments->operand_count ? bytes_of(ids) : (struct bytes){0};
    FOR_EACH_ID (id, named) {
        struct record record;
        require_record(id, &record);
        if (!state_has_ended(record.state))
            die(STATUS_FAILED, "job %" PRIu64 " is still %s, so nothing was retried", record.id,
                state_name(record.state));
    }
    tell_keeper_in_parts(arguments->pool, dir, KEEPER_RETRY, bytes_of(ids), &refused);
    report_retried(bytes_of(ids), bytes_of(refused));
    int status = refused.length ? STATUS_FAILED : STATUS_OK;
    buffer_free(&ids);
    buffer_free(&refused);
    return status;
}

/* The keeper cannot wait for readers, so it answers -EBUSY, on which ask_keeper asks again. */
static void erase_forgotten(const char *pool, int dir)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    int rc;
    do
        rc = ask_keeper(&link, (struct keeper_head){.verb = KEEPER_ERASE}, (struct bytes){0},
                        tp_deadline(READERS_PATIENCE_MS));
    while (rc == -ETIMEDOUT && link.reply.error != -EBUSY);
    close_keeper_link(&link);
    if (rc == -ETIMEDOUT) {
        suggest("run `tpctl clean` again when it has finished");
        die(STATUS_FAILED, "the jobs are forgotten but not erased: another process is reading the job store");
    }
    if (rc < 0)
        die_of_keeper_error(pool, dir, rc);
}

int command_clean(const struct arguments *arguments)
{
    struct buffer ids = {0};
    int64_t age_ms = (int64_t)duration_option(arguments, "older-than", 0, LONGEST_DURATION_MS, 0);
    int dir = open_records(arguments->pool);
    store_select_ended_by(option(arguments, "older-than") ? unix_ms() - age_ms : INT64_MAX, &ids);
    check_records();
    tell_keeper_in_parts(arguments->pool, dir, KEEPER_FORGET, bytes_of(ids), NULL);
    erase_forgotten(arguments->pool, dir);
    size_t count = id_count(bytes_of(ids));
    complain("forgot %zu job%s", count, count == 1 ? "" : "s");
    buffer_free(&ids);
    return STATUS_OK;
}
