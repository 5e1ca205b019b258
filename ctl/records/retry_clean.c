/* tpctl retry and clean: queueing ended jobs again, and forgetting them. */
#include "records/records.h"

#include "cli/report.h"

#include <inttypes.h>
#include <sys/param.h>

/* Requests are kept short, so that the keeper can answer workers between them. */
enum { IDS_AT_ONCE = 1000 };

static void tell_keeper_in_parts(const char *pool, int dir, enum keeper_verb verb, struct bytes ids)
{
    for (struct bytes part;
         ids.length && bytes_take(&ids, MIN(ids.length, IDS_AT_ONCE * sizeof(uint64_t)), &part);)
        tell_keeper(pool, dir, verb, part);
}

int command_retry(const struct arguments *arguments)
{
    struct buffer ids = {0};
    if ((arguments->operand_count > 0) == (option(arguments, "bad") != NULL))
        misuse(arguments, "retry needs either ID... or --bad");
    int dir = open_records(arguments->pool);
    tell_keeper(arguments->pool, dir, KEEPER_PING, (struct bytes){0});
    if (option(arguments, "bad"))
        store_select(JOBS_WORTH_RETRYING, &ids);
    select_jobs(arguments, &ids);
    struct bytes named = arguments->operand_count ? bytes_of(ids) : (struct bytes){0};
    FOR_EACH_ID (id, named) {
        struct record record;
        require_record(id, &record);
        if (!state_has_ended(record.state))
            die(STATUS_FAILED, "job %" PRIu64 " is still %s, so nothing was retried", record.id,
                state_name(record.state));
    }
    tell_keeper_in_parts(arguments->pool, dir, KEEPER_RETRY, bytes_of(ids));
    FOR_EACH_ID (id, bytes_of(ids))
        printf("%" PRIu64 "\n", id);
    buffer_free(&ids);
    return STATUS_OK;
}

int command_clean(const struct arguments *arguments)
{
    struct buffer ids = {0};
    int64_t age_ms = (int64_t)duration_option(arguments, "older-than", 0, LONGEST_DURATION_MS, 0);
    int dir = open_records(arguments->pool);
    store_select_ended_by(option(arguments, "older-than") ? unix_ms() - age_ms : INT64_MAX, &ids);
    check_records();
    tell_keeper_in_parts(arguments->pool, dir, KEEPER_FORGET, bytes_of(ids));
    tell_keeper(arguments->pool, dir, KEEPER_FORGET, (struct bytes){0});
    size_t count = id_count(bytes_of(ids));
    complain("forgot %zu job%s", count, count == 1 ? "" : "s");
    buffer_free(&ids);
    return STATUS_OK;
}
