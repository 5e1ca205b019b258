#include "jobs/scheduled_run.h"

#include "cli/link.h"
#include "cli/report.h"
#include "jobs/caller_runs.h"
#include "os/clock.h"
#include "runner/guardian.h"

#include <errno.h>
#include <stdlib.h>

enum {
    ASK_AGAIN_MS = 100, /* when the worker does not call */
    BORROW_AGAIN_MS = 10,
    LEAVE_MS = 2000, /* after which the keeper finds the lock gone */
};

static struct keeper_link keeper = {.socket = -1};
static uint64_t token;

static bool is_still_wanted(void *context)
{
    (void)context;
    await_in_turn(-1, -1, 0);
    return true;
}

/* Returns whether it has been granted. A pool that is shutting down has no place to give, but a nested run
 * can still wait for the one around it. */
static bool ask_for_turn(const char *pool, const struct entry *entry, const struct job_options *options)
{
    struct buffer body = {0};
    buffer_add(&body, entry, sizeof *entry);
    pack_job_options(options, &body);
    close_keeper_link(&keeper);
    keeper.keeps_waiting = is_still_wanted;
    int rc = ask_keeper(&keeper, (struct keeper_head){.verb = KEEPER_ENTER, .token = token}, bytes_of(body),
                        TP_NEVER);
    buffer_free(&body);
    if (rc < 0 && !(rc == -ESHUTDOWN && entry->holders[0] && !entry->has_place))
        die_of_keeper_error(pool, keeper.dir, rc);
    return rc == 0 && keeper.reply.number == RUN_GRANTED;
}

void end_scheduled_run(void)
{
    close_keeper_link(&keeper);
    keeper.keeps_waiting = NULL;
    if (token)
        ask_keeper(&keeper, (struct keeper_head){.verb = KEEPER_LEAVE, .token = token}, (struct bytes){0},
                   tp_deadline(LEAVE_MS));
    close_keeper_link(&keeper);
    token = 0;
}

static void take_gpus(void)
{
    if (keeper.body.length > 1 && bytes_are_strings(bytes_of(keeper.body))) {
        setenv(GPU_VARIABLE, keeper.body.at, true);
        setenv(GRANTED_VARIABLE, keeper.body.at, true);
    }
    close_keeper_link(&keeper);
}

/* Returns false if it has got the place around it first, for which `locks` is not -1. */
static bool await_pool_place(const char *pool, const struct entry *entry, const struct job_options *options,
                             int locks, struct place *place)
{
    listen_for_worker(pool, keeper.dir, token, place);
    for (bool is_granted = ask_for_turn(pool, entry, options);;) {
        bool has_news = await_in_turn(keeper.socket, is_granted ? place->listener : -1,
                                      is_granted   ? ASK_AGAIN_MS
                                      : locks >= 0 ? BORROW_AGAIN_MS
                                                   : -1);
        if (is_granted && accept_place(place))
            return true;
        if (locks >= 0 && borrow_place(locks, entry->holders[0])) {
            stop_listening();
            return false;
        }
        /* Or it would go on with the next pool, which has removed its socket. */
        if (has_news && tp_await_termination(place->pool, 0) == -EPIPE)
            die(STATUS_FAILED, "the command was lost");
        if (has_news || is_granted)
            is_granted = ask_for_turn(pool, entry, options);
    }
}

struct place take_scheduled_place(const char *pool, int dir, const struct job_options *options)
{
    struct entry entry = {0};
    struct place place = {.worker = -1};
    bool is_nested = list_place_holders(dir, entry.holders, MOST_HOLDERS);
    /* Locks on it last as long as either of tpctl and the guardian. */
    int locks = open_run_locks(dir);
    keeper.dir = dir;
    fork_guardian();
    entry.has_place = is_nested && (!options->slots || borrow_place(locks, entry.holders[0]));
    if (!entry.has_place) {
        show_run_alive(locks, token = random_token());
        entry.has_place = !await_pool_place(pool, &entry, options, is_nested ? locks : -1, &place);
        if (entry.has_place)
            end_scheduled_run();
    }
    if (entry.has_place && (options->slots > 1 || asks_for_resources(options))) {
        show_run_alive(locks, token = random_token());
        while (!ask_for_turn(pool, &entry, options))
            await_in_turn(keeper.socket, -1, -1);
    }
    take_gpus();
    /* So that the runs inside it share its place, and not the one that it has taken. */
    mark_as_inside_pool(dir);
    return place;
}
