/* A `run` that asks for its turn through the keeper. It has a row among the jobs, and so is ranked and
 * promised resources as they are, but the row goes when the run does. Runs in the keeper.
 *
 * A borrower is such a run that has the place of the job or run around it. It needs no task, and goes before
 * everything else, since that place is idle meanwhile. */
#include "keeper/keeper.h"

#include "control/home.h"
#include "jobs/caller_runs.h"
#include "os/clock.h"
#include "os/error.h"

#include <errno.h>
#include <string.h>

void wake_run(uint64_t id)
{
    struct peer *peer;
    TAILQ_FOREACH (peer, &keeper.peers, link)
        if (peer->run == id)
            break;
    if (peer)
        close_peer(peer);
}

static uint64_t held_around(const struct entry *entry, const char *name)
{
    struct buffer running = {0};
    struct job job;
    uint64_t held = 0;
    store_select_holders(&running);
    FOR_EACH_ID (id, bytes_of(running))
        for (size_t i = 0; i < MOST_HOLDERS && entry->holders[i] && store_read_job(id, &job); i++)
            held += job.holder == entry->holders[i] ? store_share(id, name) : 0;
    buffer_free(&running);
    return held;
}

/* It goes on using what the job around it holds, since it would wait for that for ever. */
static int leave_out_held(const struct entry *entry, struct job_options *options)
{
    struct amounts needs, rest = {0};
    parse_needs(options->needs, options->gpu_count, &needs);
    for (const struct amount *need = needs.at; need < needs.at + needs.count; need++) {
        bool is_gpus = strcmp(need->name, GPU_RESOURCE) == 0;
        uint64_t held = held_around(entry, need->name);
        if (held < need->value && held + need->value > amount_of(&keeper.resources.totals, need->name))
            return tp_fail(EINVAL,
                           "the job or run around this one holds too little of %s to share, and too much "
                           "to leave enough: give it all that is needed",
                           is_gpus ? "the GPUs" : need->name);
        if (is_gpus && held >= need->value)
            options->gpu_count = 0;
        if (!is_gpus && held < need->value)
            rest.at[rest.count++] = *need;
    }
    options->needs = needs_text(&rest);
    return 0;
}

static int add_run(uint64_t id, pid_t guardian, struct bytes body)
{
    struct entry entry;
    struct submission run = {0};
    uint32_t depth = 0;
    if (!bytes_take_copy(&body, &entry, sizeof entry) || !take_job_options(&body, &run.options) ||
        !is_run(id))
        return tp_fail(EPROTO, "the request is malformed");
    if (tp_pool_info(keeper.pool).state > (entry.has_place ? TP_SHUTDOWN : TP_RUNNING))
        return tp_fail(ESHUTDOWN, "the pool is shutting down");
    if (check_request(&run.options) < 0 || leave_out_held(&entry, &run.options) < 0)
        return -EINVAL;
    if (entry.has_place) {
        run.options.priority = MOST_PRIORITY + 1;
        run.options.slots -= run.options.slots > 0;
    }
    while (depth < MOST_HOLDERS && entry.holders[depth])
        depth++;
    keeper.may_have_runs = true;
    store_begin();
    store_add(id, &run, -id, JOB_WAITING, NO_SLOT);
    store_hold(id, guardian, depth, NULL);
    return store_commit();
}

int enter_run(struct peer *peer, uint64_t id, struct bytes body, struct keeper_head *answer,
              struct buffer *gpus)
{
    struct job run;
    peer->run = id;
    if (!is_run(id) || !store_read_job(id, &run))
        return store_check() < 0 ? -EIO : add_run(id, tp_peer(peer->socket), body);
    if (run.state != JOB_RUNNING)
        return 0;
    if (is_borrower(&run) || task_of(&run)) {
        answer->number = RUN_GRANTED;
        store_read_gpus(id, gpus);
        return store_check();
    }
    /* Its worker has died, and since it is still asking, nothing has run. */
    store_begin();
    store_requeue(id);
    return store_commit();
}

int end_run(uint64_t id)
{
    struct job run;
    if (!is_run(id) || !store_read_job(id, &run))
        return store_check();
    store_begin();
    store_end(id, TP_OK, 0, 0, NULL);
    int rc = store_commit();
    /* A running one's task ends by itself. */
    if (rc == 0 && run.state == JOB_QUEUED && task_of(&run))
        abandon_task(task_of(&run));
    return rc;
}

/* Its lock lasts as long as tpctl or the guardian, one of which outlives the command's tree. */
static bool is_over(const struct job *run)
{
    if (run->state == JOB_WAITING && !is_borrower(run) && tp_pool_info(keeper.pool).state != TP_RUNNING)
        return true;
    return !(run->state == JOB_RUNNING && task_of(run)) && !is_run_alive(keeper.dir, run->token);
}

void check_runs(void)
{
    static uint64_t check_at;
    struct buffer ids = {0};
    struct job run;
    if (tp_now() >= check_at) {
        store_select_runs(&ids);
        keeper.may_have_runs = ids.length;
        check_at = tp_deadline(CALLER_CHECK_MS);
    }
    FOR_EACH_ID (id, bytes_of(ids))
        if (store_read_job(id, &run) && is_over(&run) && end_run(id) == 0)
            wake_run(id);
    buffer_free(&ids);
    if (keeper.may_have_runs)
        keeper.wake_at = MIN(keeper.wake_at, check_at);
}
