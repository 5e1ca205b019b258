/* Settings, statistics and shutdown: requests to the supervisor. Runs in clients. */
#include "client/pool.h"

#include "control/settings.h"
#include "control/sized.h"
#include "os/clock.h"
#include "os/error.h"

#include <errno.h>
#include <stdlib.h>

static bool has_terminated(const tp_pool *pool)
{
    return tp_ctl(&pool->shm).state == TP_TERMINATED;
}

/* -ESHUTDOWN: the pool has terminated. */
static int ask(tp_pool *pool, struct tp_request request, struct tp_answer *answer)
{
    int rc = tp_explain_handle(pool);
    if (rc == 0)
        rc = tp_pool_ask(pool, request, answer);
    return rc == -EPIPE && has_terminated(pool) ? tp_fail(ESHUTDOWN, "the pool has terminated") : rc;
}

static int read_status(tp_pool *pool, tp_stats *stats, tp_settings *settings)
{
    struct tp_answer answer = {.status = malloc(sizeof *answer.status)};
    if (!answer.status)
        return tp_fail(ENOMEM, "out of memory");
    int rc = ask(pool, (struct tp_request){.verb = TP_ASK_STATUS}, &answer);
    if (rc == 0) {
        TP_COPY_SIZED(stats, &answer.status->stats);
        TP_COPY_SIZED(settings, &answer.status->settings);
    } else if (rc == -ESHUTDOWN) {
        *stats = pool->shm.header->final_stats;
        *settings = pool->shm.header->final_settings;
    }
    free(answer.status);
    return rc == -ESHUTDOWN ? 0 : rc;
}

int tp_get_stats(tp_pool *pool, tp_stats *stats)
{
    tp_stats ours;
    int rc = read_status(pool, &ours, &(tp_settings){0});
    return rc < 0 ? rc : TP_EXPORT(stats, &ours);
}

int tp_get_settings(tp_pool *pool, tp_settings *settings)
{
    tp_settings ours;
    int rc = read_status(pool, &(tp_stats){0}, &ours);
    if (rc < 0 || (rc = TP_EXPORT(settings, &ours)) < 0)
        return rc;
    /* The caller may pass the struct back, and must not then give settings that it has no fields for. */
    TP_FOR_EACH_SETTING (setting)
        if (setting->offset >= settings->size)
            settings->given &= ~setting->bit;
    return 0;
}

int tp_set_settings(tp_pool *pool, const tp_settings *settings)
{
    struct tp_request request = {.verb = TP_ASK_SET};
    tp_settings ours;
    if (TP_IMPORT(&ours, settings) < 0)
        return -EINVAL;
    TP_COPY_SIZED(&request.settings, &ours);
    return ask(pool, request, &(struct tp_answer){0});
}

int tp_prestart(tp_pool *pool, uint32_t limit, uint32_t *started)
{
    struct tp_answer answer = {0};
    int rc = ask(pool, (struct tp_request){.verb = TP_ASK_PRESTART, .argument = limit}, &answer);
    if (started)
        *started = (uint32_t)answer.reply.value;
    return rc == -ESHUTDOWN ? 0 : rc;
}

int tp_shutdown(tp_pool *pool)
{
    int rc = ask(pool, (struct tp_request){.verb = TP_ASK_SHUTDOWN}, &(struct tp_answer){0});
    return rc == -ESHUTDOWN ? 0 : rc;
}

int tp_shutdown_now(tp_pool *pool, tp_id **drained, size_t *count)
{
    struct tp_answer answer = {0};
    struct tp_drained *tasks = NULL;
    int rc = ask(pool, (struct tp_request){.verb = TP_ASK_SHUTDOWN_NOW}, &answer);
    if (rc == 0)
        rc = tp_answer_drained(&answer, &tasks);
    size_t total = rc == 0 ? answer.reply.value : 0;

    /* In place: an id is smaller than the entry that it comes from. */
    tp_id *ids = (tp_id *)tasks;
    for (size_t i = 0; i < total; i++)
        ids[i] = tasks[i].tag;
    if (count)
        *count = total;
    if (drained)
        *drained = ids;
    else
        free(ids);
    return rc == -ESHUTDOWN ? 0 : rc;
}

int tp_await_termination(tp_pool *pool, int timeout_ms)
{
    int rc = tp_explain_handle(pool);
    if (rc < 0)
        return rc;
    bool ended = tp_pool_has_ended(pool, tp_deadline(timeout_ms));
    if (has_terminated(pool))
        return 0;
    return ended ? tp_fail(EPIPE, "the pool's supervisor died")
                 : tp_fail(ETIMEDOUT, "the pool has not terminated yet");
}
