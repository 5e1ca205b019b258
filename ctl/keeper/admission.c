/* Which waiting jobs enter the queue. Runs in the keeper.
 *
 * A job is promised its resources as it enters, so whatever is queued can start. Jobs that need the same set
 * of resources form a line. What stops the head of a line stops all of it, so only the heads are looked at.
 */
#include "keeper/keeper.h"

#include "os/clock.h"
#include "os/error.h"
#include "os/fault.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>

/* By their places among the pool's totals: the resources that a job ahead is waiting for. */
static bool is_awaited[MOST_RESOURCES + 1];

static bool are_resources_new;

/* What a slice has done to tasks, which depends on its commit. */
static struct buffer admitted, withdrawn;

static uint64_t total_of(const struct amount *need)
{
    return amount_of(&keeper.resources.totals, need->name);
}

/* The pool must have that resource. */
static bool *awaited(const struct amount *need)
{
    return &is_awaited[find_amount(&keeper.resources.totals, need->name) - keeper.resources.totals.at];
}

static bool is_short(const struct amount *need)
{
    return store_promised(need->name) + need->value > total_of(need);
}

int read_resources(void)
{
    static struct resources latest;
    int rc = load_resources(keeper.dir, &latest);
    if (rc == 0)
        keeper.resources = latest;
    are_resources_new = store_may_have_ready = true;
    return rc;
}

bool are_promises_good(void)
{
    return !are_resources_new;
}

int check_request(const struct job_options *options)
{
    struct amounts needs;
    uint32_t core = MAX(tp_pool_info(keeper.pool).core, 1);
    char wanted[UNIT_TEXT_BYTES], total[UNIT_TEXT_BYTES];
    if (options->slots > core)
        return tp_fail(EINVAL, "--slots is %" PRIu64 ", but the pool has only %u (its core size)",
                       options->slots, core);
    if (options->gpu_count > keeper.resources.gpu_count)
        return tp_fail(EINVAL,
                       "--gpus is %" PRIu64 ", but the pool has %zu: `tpctl set --gpus ID,...` names them",
                       options->gpu_count, keeper.resources.gpu_count);
    parse_needs(options->needs, 0, &needs);
    for (const struct amount *need = needs.at; need < needs.at + needs.count; need++) {
        const struct amount *has = find_amount(&keeper.resources.totals, need->name);
        if (!has)
            return tp_fail(EINVAL,
                           "the pool has no resource \"%s\": `tpctl set --resource %s=AMOUNT` adds it",
                           need->name, need->name);
        if (need->value > has->value)
            return tp_fail(EINVAL, "--needs asks for %s of %s, but the pool has only %s",
                           format_amount(need->value, need->is_size, wanted), need->name,
                           format_amount(has->value, has->is_size, total));
    }
    return 0;
}

bool can_be_promised(const struct job_options *options)
{
    struct amounts needs;
    parse_needs(options->needs, options->gpu_count, &needs);
    for (size_t i = 0; i < needs.count; i++)
        if (is_short(&needs.at[i]) || *awaited(&needs.at[i]))
            return false;
    return true;
}

static void withdraw(const struct job *job)
{
    if (task_of(job))
        add_id(&withdrawn, task_of(job));
    store_requeue(job->id);
}

/* A GPU that has left the pool no longer counts against it. */
static void recount_gpus(void)
{
    struct buffer running = {0}, gpus = {0};
    store_select_holders(&running);
    FOR_EACH_ID (id, bytes_of(running)) {
        const char *list = store_read_gpus(id, &gpus);
        uint64_t count = 0;
        for (int gpu; (gpu = next_gpu(&keeper.resources, &list)) != NO_MORE_GPUS;)
            count += gpu >= 0;
        if (gpus.at[0])
            store_set_share(id, GPU_RESOURCE, count);
    }
    buffer_free(&running);
    buffer_free(&gpus);
}

/* Returns false if the slice has ended first. */
static bool fit_to_resources(void)
{
    struct job job;
    recount_gpus();
    while (store_take_step()) {
        if (store_read_job(store_overdrawn_sharer(&keeper.resources.totals), &job))
            withdraw(&job);
        else if (!store_take_back())
            return true;
    }
    return false;
}

enum judgement { MAY_ENTER, IS_STOPPED, CHANGED_THE_LINES };

/* A head that is stopped keeps from those behind it whatever it has lacked so far. Otherwise small jobs could
 * take two resources from it in turn. */
static enum judgement judge(const struct job *job)
{
    struct amounts needs;
    struct job last;
    uint64_t lacks = 0;
    store_read_needs(job->id, &needs);
    for (size_t i = 0; i < needs.count; i++) {
        if (needs.at[i].value > total_of(&needs.at[i])) {
            store_set_aside(job->id);
            return CHANGED_THE_LINES;
        }
    }
    for (size_t i = 0; i < needs.count; i++) {
        if (*awaited(&needs.at[i]))
            return IS_STOPPED;
        lacks |= is_short(&needs.at[i]) ? lack_bit(i) : 0;
    }
    if (!lacks)
        return MAY_ENTER;
    if (lacks & ~job->lacked)
        store_note_lack(job->id, lacks | job->lacked);
    for (size_t i = 0; i < needs.count; i++) {
        /* After a shutdown, a job that left the queue could not come back. */
        if (lacks & lack_bit(i) && tp_pool_info(keeper.pool).state == TP_RUNNING &&
            store_read_job(store_last_sharer(needs.at[i].name), &last) && ranks_before(job, &last)) {
            withdraw(&last);
            return CHANGED_THE_LINES;
        }
        *awaited(&needs.at[i]) |= ((lacks | job->lacked) & lack_bit(i)) != 0;
    }
    return IS_STOPPED;
}

static int enter(const struct job *job)
{
    tp_id task = 0;
    if (!is_borrower(job) && tp_pool_info(keeper.pool).state != TP_RUNNING)
        return -ENODATA;
    int verdict = is_borrower(job) ? TP_ACCEPTED : offer_job(job->id, false, &task);
    if (verdict != TP_ACCEPTED)
        return verdict;
    TP_FAULT_POINT("keeper.admitted");
    if (task)
        add_id(&admitted, task);
    store_enqueue(job->id, task ? (int64_t)slot_of(task) : NO_SLOT);
    return verdict;
}

static int compare_ranks(const void *left, const void *right)
{
    return ranks_before(right, left) - ranks_before(left, right);
}

/* Makes one change. Returns TP_ACCEPTED, TP_MUST_WAIT, -ENODATA if there is none to make, or an error. */
static int admit_first(void)
{
    static struct buffer ids, heads;
    struct job job;
    ids.length = heads.length = 0;
    store_select_line_heads(&ids);
    FOR_EACH_ID (id, bytes_of(ids))
        if (store_read_job(id, &job))
            buffer_add(&heads, &job, sizeof job);
    if (heads.length)
        qsort(heads.at, heads.length / sizeof job, sizeof job, compare_ranks);
    memset(is_awaited, 0, sizeof is_awaited);
    for (struct bytes rest = bytes_of(heads); bytes_take_copy(&rest, &job, sizeof job);) {
        enum judgement judgement = judge(&job);
        if (judgement != IS_STOPPED)
            return judgement == MAY_ENTER ? enter(&job) : TP_ACCEPTED;
    }
    return -ENODATA;
}

/* Likewise, where TP_ACCEPTED means that the slice has ended first. */
static int admit_slice(void)
{
    int verdict = TP_ACCEPTED;
    int64_t now = unix_ms();
    admitted.length = withdrawn.length = 0;
    store_begin();
    bool fits = !are_resources_new || fit_to_resources();
    while (fits && verdict == TP_ACCEPTED && store_take_step())
        if (!store_end_delay(now))
            verdict = admit_first();
    bool is_saved = commit_slice();
    are_resources_new &= !(is_saved && fits);
    FOR_EACH_ID (task, bytes_of(is_saved ? withdrawn : admitted))
        abandon_task(task);
    return is_saved ? verdict : -EIO;
}

/* An absolute time on this clock follows any change to it, and a suspend. */
static void set_alarm(int64_t at_ms)
{
    const struct itimerspec when = {.it_value = {at_ms / 1000, at_ms % 1000 * 1000000}};
    if (at_ms != keeper.alarm_ms)
        timerfd_settime(keeper.alarm, TFD_TIMER_ABSTIME, &when, NULL);
    keeper.alarm_ms = at_ms;
}

void admit_waiting(void)
{
    /* Until all are back, the best of them is not known. */
    keeper.is_admitting = keeper.recovered_to != ALL_RECOVERED;
    if (keeper.is_admitting || !store_may_have_ready || tp_pool_info(keeper.pool).state > TP_SHUTDOWN)
        return;
    int verdict = admit_slice();
    keeper.is_admitting = verdict == TP_ACCEPTED;
    keeper.is_behind |= verdict == TP_ACCEPTED;
    if (verdict != -ENODATA)
        await_room(verdict);
    set_alarm(store_next_time());
    store_may_have_ready = store_check() < 0 || verdict != -ENODATA;
}
