/* Asking for changes to job records. */
#include "records/records.h"

#include "cli/link.h"
#include "cli/report.h"
#include "os/clock.h"

#include <errno.h>
#include <sys/param.h>

static struct bytes first_of(struct bytes ids)
{
    return (struct bytes){ids.at, MIN(ids.length, MOST_SLICE_STEPS * sizeof(uint64_t))};
}

/* Takes the jobs that an answer has dealt with off *ids, and leaves the answer's refusals. */
static struct bytes take_done(struct bytes *ids, struct bytes *answer)
{
    uint64_t count;
    struct bytes done;
    if (!bytes_take_copy(answer, &count, sizeof count) || !bytes_take(ids, count * sizeof(uint64_t), &done))
        die(STATUS_FAILED, "the keeper's reply is malformed");
    return done;
}

struct bytes change_some_with(const char *pool, int dir, enum keeper_verb verb, struct bytes preface,
                              struct bytes *ids, struct buffer *refused)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    struct buffer body = {0};
    buffer_add(&body, preface.at, preface.length);
    buffer_add(&body, ids->at, first_of(*ids).length);
    int rc = ask_keeper(&link, (struct keeper_head){.verb = verb, .token = random_token()}, bytes_of(body),
                        TP_NEVER);
    buffer_free(&body);
    if (rc < 0) {
        close_keeper_link(&link);
        die_of_keeper_error(pool, dir, rc);
    }
    struct bytes answer = bytes_of(link.body), done = take_done(ids, &answer);
    if (refused)
        buffer_add(refused, answer.at, answer.length);
    close_keeper_link(&link);
    return done;
}

struct bytes change_some(const char *pool, int dir, enum keeper_verb verb, struct bytes *ids,
                         struct buffer *refused)
{
    return change_some_with(pool, dir, verb, (struct bytes){"", 0}, ids, refused);
}

int await_keeper(int dir)
{
    struct keeper_link link = {.dir = dir, .socket = -1};
    int rc = ask_keeper(&link, (struct keeper_head){.verb = KEEPER_PING}, (struct bytes){0}, TP_NEVER);
    close_keeper_link(&link);
    return rc;
}

int open_settled_records(const char *pool)
{
    int dir = open_records(pool), rc = await_keeper(dir);
    if (rc < 0)
        die_of_keeper_error(pool, dir, rc);
    return dir;
}

static void change_as_keeper_would(struct keeper_head request, struct bytes body, struct buffer *answer)
{
    uint64_t done = 0;
    if (request.verb == KEEPER_END_ATTEMPT) {
        store_end_caller_attempt(request.job, (enum tp_outcome)request.number,
                                 (const struct ending *)body.at);
    } else if (!store_find_receipt(&request, answer)) {
        while (done < id_count(body) && store_take_step())
            store_mark_reported(id_at(body, done++), false);
        buffer_add(answer, &done, sizeof done);
    }
}

static int change_offline(int dir, struct keeper_head request, struct bytes body, struct buffer *answer)
{
    store_close();
    int rc = store_open_to_write(dir, false, tp_deadline(100));
    for (bool again = rc == 0; again; again = store_should_retry(rc)) {
        answer->length = 0;
        store_begin();
        change_as_keeper_would(request, body, answer);
        rc = store_commit();
    }
    if (rc == 0)
        rc = store_sync();
    store_close();
    return rc;
}

/* The answer is valid until the next call. */
static struct bytes change_with_or_without_keeper(int dir, struct keeper_head request, struct bytes body)
{
    static struct keeper_link link;
    uint64_t deadline = request_deadline();
    int rc;
    buffer_free(&link.body);
    link = (struct keeper_link){.dir = dir, .socket = -1};
    request.token = random_token();
    /* A pool may be starting or ending just now. */
    do {
        rc = ask_keeper(&link, request, body, deadline);
        request.is_repeat = true;
        if (rc == -ENOENT)
            rc = change_offline(dir, request, body, &link.body);
    } while (rc == -EAGAIN && tp_now() < deadline);
    close_fd(&link.socket);
    if (rc < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    return bytes_of(link.body);
}

void mark_as_reported(int dir, struct bytes ids)
{
    while (ids.length) {
        struct bytes answer = change_with_or_without_keeper(
            dir, (struct keeper_head){.verb = KEEPER_MARK_REPORTED}, first_of(ids));
        take_done(&ids, &answer);
    }
}

void record_attempt_end(const struct attempt_end *end)
{
    change_with_or_without_keeper(
        end->dir, (struct keeper_head){.verb = KEEPER_END_ATTEMPT, .job = end->job, .number = end->outcome},
        (struct bytes){(const char *)&end->ending, sizeof end->ending});
}
