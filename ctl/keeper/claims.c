/* Which queued job starts. Runs in the keeper.
 *
 * The pool's queue is first in, first out, so a worker that claims a task is given the best queued job, which
 * trades tasks with the one that was there. A job's further slots are workers whose claims are parked: left
 * unanswered. Where there are too few queued jobs to park them on, fillers are queued. Only the best job
 * gathers workers, so two wide ones cannot deadlock, and nothing overtakes it. */
#include "keeper/keeper.h"

#include "control/home.h"
#include "os/error.h"
#include "os/io.h"

#include <errno.h>
#include <string.h>

enum { WORKERS_CHECK_MS = 20 }; /* nothing tells the keeper that a worker has left */

static struct buffer fillers;

/* Tasks whose parked workers have died. Until one is released, the supervisor leaves its seat empty, where a
 * new worker would take other work. */
static struct buffer vacancies;

/* False spares a query for each job. */
static bool may_have_reserved = true;

void add_filler(tp_id task)
{
    tp_id_set_tag(keeper.pool, task, FILLER_TAG);
    add_id(&fillers, task);
    sort_ids(&fillers);
}

void forget_filler(tp_id task)
{
    size_t kept = 0;
    FOR_EACH_ID (other, bytes_of(fillers))
        if (other != task)
            memcpy(fillers.at + kept++ * sizeof other, &other, sizeof other);
    fillers.length = kept * sizeof task;
}

static struct peer *claimant_of(tp_id task)
{
    struct peer *peer;
    TAILQ_FOREACH (peer, &keeper.claims, awaiting_link)
        if (peer->task == task)
            break;
    return peer;
}

void release_task(tp_id task)
{
    tp_result result;
    if (tag_of(task) < TP_TAG_UNBEGUN || tp_wait(keeper.pool, task, 0, &result) < 0 ||
        result.outcome != TP_CRASHED || result.len) {
        tp_release(keeper.pool, task);
        return;
    }
    if (claimant_of(task))
        close_peer(claimant_of(task));
    tp_id_set_tag(keeper.pool, task, FILLER_TAG);
    add_id(&vacancies, task);
    sort_ids(&vacancies);
}

static uint32_t workers_held(void)
{
    return keeper.claim_count + (uint32_t)id_count(bytes_of(vacancies));
}

static void fill_spare_vacancies(void)
{
    while (vacancies.length && workers_held() > store_reserved_slots() && store_check() == 0) {
        tp_release(keeper.pool, id_at(bytes_of(vacancies), id_count(bytes_of(vacancies)) - 1));
        vacancies.length -= sizeof(tp_id);
        /* A request, so that the supervisor looks at the seat again. */
        tp_prestart(keeper.pool, 0, NULL);
    }
}

static void answer(struct peer *peer, const struct job *job)
{
    struct buffer body = {0};
    tp_id_set_tag(keeper.pool, peer->task, job->id);
    if (!is_run(job->id)) {
        struct buffer gpus = {0};
        store_read_gpus(job->id, &gpus);
        buffer_add(&body, &(char){keeper.resources.gpu_count || gpus.at[0]}, 1);
        buffer_add(&body, gpus.at, gpus.length);
        buffer_free(&gpus);
        store_pack_submission(job->id, &body);
    }
    int rc = store_check();
    if (rc < 0)
        reply_with_error(peer, rc);
    else
        reply(peer, (struct keeper_head){.job = job->id, .number = job->attempts}, bytes_of(body));
    buffer_free(&body);
}

static void refuse(struct peer *peer)
{
    int rc = store_check();
    reply_with_error(peer, rc < 0 ? rc : tp_fail(ESRCH, "the job's record is missing"));
}

void take_claim(struct peer *peer, struct keeper_head request)
{
    struct job job;
    /* A claim may wait in the socket until its task has ended. That task may be kept as a vacancy, or the
     * next may have the same slot. */
    peer->task = tp_task_in_slot(keeper.pool, (uint32_t)request.number);
    if (!peer->task || tp_id_info(keeper.pool, peer->task).ticket != request.token ||
        tp_wait(keeper.pool, peer->task, 0, NULL) == 0) {
        refuse(peer);
        return;
    }
    bool has_job = job_of(peer->task, &job);
    if (has_job && job.state == JOB_RUNNING)
        answer(peer, &job);
    else if (has_job || tag_of(peer->task) >= TP_TAG_UNBEGUN)
        start_awaiting(peer, KEEPER_CLAIM);
    else
        refuse(peer);
}

/* "0,2": the first of the pool's GPUs that nothing running has. */
static const char *choose_gpus(uint32_t count)
{
    static struct buffer chosen;
    uint64_t holders[MOST_GPUS];
    if (count == 0)
        return NULL;
    find_gpu_holders(holders);
    chosen.length = 0;
    for (size_t i = 0; count && i < keeper.resources.gpu_count; i++) {
        if (holders[i])
            continue;
        buffer_add(&chosen, keeper.resources.gpus[i], strlen(keeper.resources.gpus[i]));
        buffer_add(&chosen, --count ? "," : "", 1);
    }
    return count ? NULL : chosen.at;
}

/* The start is committed before anybody is told, so no restart can run a job twice. `peer` is NULL for a
 * borrower. */
static int start(struct job *job, struct peer *peer, uint32_t slots, const char *gpus)
{
    struct job other;
    tp_id own = task_of(job), task = peer ? peer->task : 0;
    bool has_other = task != own && job_of(task, &other);
    int rc;
    do {
        store_begin();
        if (task != own) {
            store_forget_trades();
            store_trade(job->id, slot_of(task));
        }
        if (has_other)
            store_trade(other.id, slot_of(own));
        store_start(job->id, false);
        store_hold(job->id, peer && !is_run(job->id) ? tp_peer(peer->socket) : job->holder, slots, gpus);
    } while (store_should_retry(rc = store_commit()));
    if (rc < 0)
        return rc;
    may_have_reserved |= slots > 1 || is_run(job->id);
    if (has_other)
        tp_id_set_tag(keeper.pool, own, other.id);
    else if (task != own)
        add_filler(own);
    if (peer) {
        forget_filler(task);
        job->attempts++;
        answer(peer, job);
    }
    if (is_run(job->id))
        wake_run(job->id);
    return 0;
}

/* How many workers it takes, of a pool that may have shrunk. A borrower has one already. */
static uint32_t slots_for(const struct job *job, struct tp_pool_info pool)
{
    uint32_t all = MAX(pool.core, 1);
    return is_borrower(job) ? MIN(job->slots, all - 1) : MIN(MAX(job->slots, 1), all);
}

static bool has_workers_for(const struct job *job, uint32_t slots, uint32_t reserved,
                            struct tp_pool_info pool)
{
    uint32_t parked = workers_held();
    /* After a shutdown idle workers leave, and their places are as good as held. */
    uint32_t held = parked + (pool.state == TP_SHUTDOWN ? pool.core - MIN(pool.core, pool.workers) : 0);
    /* Where every other worker waits for a borrower, there will never be more. */
    if (is_borrower(job))
        return slots == 0 || held >= reserved + slots ||
               MAX(pool.workers, pool.core) <= held + store_places_awaiting_borrowers();
    if (keeper.claim_count == 0 || held < reserved + slots)
        return false;
    /* A worker looks at `pause` and `max` before it takes a task, which for these was some time ago. */
    return !TAILQ_FIRST(&keeper.claims)->is_parked ||
           (!pool.paused && pool.workers + reserved + slots <= pool.max + parked);
}

/* For a queued job whose task has been lost. */
static bool requeue(uint64_t id)
{
    if (keeper.recovered_to != ALL_RECOVERED)
        return false;
    store_begin();
    store_requeue(id);
    wake_in(0);
    return commit_slice();
}

/* Returns how many workers should be parked. */
static uint32_t start_jobs(void)
{
    for (struct job job;;) {
        struct tp_pool_info pool = tp_pool_info(keeper.pool);
        uint32_t reserved = may_have_reserved ? store_reserved_slots() : 0;
        may_have_reserved = reserved || keeper.may_have_runs;
        if ((!keeper.claim_count && !keeper.may_have_runs) || !store_read_job(store_best_queued(), &job))
            return reserved;
        uint32_t slots = slots_for(&job, pool);
        if (!is_borrower(&job) && !task_of(&job)) {
            requeue(job.id);
            return reserved + keeper.claim_count;
        }
        const char *gpus = NULL;
        if (!has_workers_for(&job, slots, reserved, pool) || (job.has_needs && !are_promises_good()) ||
            (job.gpu_count && !(gpus = choose_gpus(job.gpu_count)))) {
            if ((keeper.claim_count || is_borrower(&job)) &&
                (pool.state != TP_RUNNING || pool.workers > pool.max))
                wake_in(WORKERS_CHECK_MS);
            return reserved + slots;
        }
        struct peer *peer = claimant_of(task_of(&job));
        if (!peer && !is_borrower(&job))
            peer = TAILQ_FIRST(&keeper.claims);
        int rc = start(&job, peer, slots, gpus);
        /* The worker asks again. */
        if (rc < 0 && peer)
            reply_with_error(peer, rc);
        if (rc < 0) {
            wake_in(AGAIN_MS);
            return reserved + slots;
        }
    }
}

/* Those that are held, and those that the fillers and the best job's own task will bring. The tasks of other
 * jobs do not count, since work that would overtake the best job may be queued ahead of them. */
static uint32_t workers_assured(void)
{
    struct job best;
    uint32_t count = workers_held();
    FOR_EACH_ID (task, bytes_of(fillers))
        count += !claimant_of(task);
    return count +
           (store_read_job(store_best_queued(), &best) && task_of(&best) && !claimant_of(task_of(&best)));
}

/* A parked filler stays until another worker has taken its place. */
static void drop_spare_fillers(uint32_t wanted, uint32_t *tasks)
{
    if (fillers.length == 0 || *tasks <= wanted)
        return;
    uint32_t assured = workers_assured();
    for (size_t i = id_count(bytes_of(fillers)); i-- > 0 && MIN(*tasks, assured) > wanted;) {
        tp_id task = id_at(bytes_of(fillers), i);
        struct peer *peer = claimant_of(task);
        /* One that a worker has taken may have been parked by the last keeper, and will claim again. */
        if (peer ? workers_held() <= wanted : !tp_id_info(keeper.pool, task).is_pending)
            continue;
        if (peer)
            reply(peer, (struct keeper_head){0}, (struct bytes){0});
        else
            tp_cancel(keeper.pool, task);
        forget_filler(task);
        tp_release(keeper.pool, task);
        assured--;
        --*tasks;
    }
}

static void tend_fillers(uint32_t wanted)
{
    struct tp_pool_info pool = tp_pool_info(keeper.pool);
    uint32_t tasks = store_count_queued_tasks(wanted) +
                     (uint32_t)(id_count(bytes_of(fillers)) + id_count(bytes_of(vacancies)));
    drop_spare_fillers(wanted, &tasks);
    if (pool.state != TP_RUNNING || pool.paused)
        return;
    /* Tasks that are queued already bring no new worker. */
    if (keeper.claim_count < wanted && pool.workers < MIN(pool.core, wanted))
        tp_prestart(keeper.pool, wanted - pool.workers, NULL);
    for (tp_id task; tasks < MIN(wanted, pool.max); tasks++) {
        int verdict = offer_job(FILLER_TAG, false, &task);
        if (verdict != TP_ACCEPTED) {
            await_room(verdict);
            break;
        }
        add_filler(task);
    }
}

/* Has the supervisor keep the seat if this worker dies. If it is dead already, the tag may have come too
 * late, and neither the claim nor a vacancy may count as holding a worker. */
static void mark_unbegun(struct peer *peer)
{
    uint64_t tag = tag_of(peer->task);
    if (tag >= TP_TAG_UNBEGUN)
        return;
    tp_id_set_tag(keeper.pool, peer->task, tag | TP_TAG_UNBEGUN);
    if (!tp_await_fd(peer->socket, 0, 0))
        return;
    tp_id_set_tag(keeper.pool, peer->task, tag);
    refuse(peer);
}

void tend_claims(void)
{
    struct peer *peer, *next;
    for (peer = TAILQ_FIRST(&keeper.claims); peer; peer = next) {
        next = TAILQ_NEXT(peer, awaiting_link);
        if (tp_task_in_slot(keeper.pool, slot_of(peer->task)) != peer->task)
            refuse(peer);
        else if (keeper.claim_count > 1)
            mark_unbegun(peer);
    }
    /* Every worker that waits is about to be interrupted. */
    if (tp_pool_info(keeper.pool).state >= TP_STOP)
        return;
    uint32_t wanted = start_jobs();
    fill_spare_vacancies();
    if ((wanted > 1 || may_have_reserved || fillers.length) && keeper.recovered_to == ALL_RECOVERED)
        tend_fillers(wanted);
    int rc = store_check();
    for (peer = TAILQ_FIRST(&keeper.claims); peer; peer = next) {
        next = TAILQ_NEXT(peer, awaiting_link);
        peer->is_parked = true;
        if (rc < 0)
            reply_with_error(peer, rc);
        else
            mark_unbegun(peer);
    }
}
