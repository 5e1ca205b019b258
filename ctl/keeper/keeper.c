/* The keeper's event loop. */
#include "keeper/keeper.h"

#include "cli/report.h"
#include "os/clock.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { LOCK_TIMEOUT_MS = 10000, LONGEST_UNSYNCED_MS = 200 };

struct keeper keeper = {
    .dir = TP_COMPANION_DIR_FD,
    .listener = TP_COMPANION_LISTENER_FD,
    .room_watch = -1,
    .peers = TAILQ_HEAD_INITIALIZER(keeper.peers),
    .awaiting = TAILQ_HEAD_INITIALIZER(keeper.awaiting),
    .claims = TAILQ_HEAD_INITIALIZER(keeper.claims),
    .held = TAILQ_HEAD_INITIALIZER(keeper.held),
    .closed = TAILQ_HEAD_INITIALIZER(keeper.closed),
    .is_admitting = true,
    .may_have_callers = true,
    .may_have_runs = true,
    .sync_at = TP_NEVER,
};

static void set_up(void)
{
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    prctl(PR_SET_NAME, "tpool-keeper");
    keeper.epoll = epoll_create1(EPOLL_CLOEXEC);
    keeper.signals = signalfd(-1, &term, SFD_CLOEXEC | SFD_NONBLOCK);
    keeper.alarm = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
    if (keeper.epoll < 0 || keeper.signals < 0 || keeper.alarm < 0)
        die(STATUS_FAILED, "cannot set up: %m");
    /* The pool first, so that a keeper whose supervisor is dead already never holds up the next pool's. */
    if (tp_open_at(keeper.dir, TP_COMPANION, &keeper.pool) < 0 ||
        tp_poll_fd(keeper.pool, &keeper.ended_fd) < 0 ||
        store_open_to_write(keeper.dir, false, tp_deadline(LOCK_TIMEOUT_MS)) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    watch_fd(keeper.listener, &keeper.listener);
    watch_fd(keeper.signals, &keeper.signals);
    watch_fd(keeper.ended_fd, &keeper.ended_fd);
    watch_fd(keeper.alarm, &keeper.alarm);
    finish_trades();
    if (store_check() < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    if (read_resources() < 0)
        complain("%s", tp_last_error());
    store_on_end = notify_waiters;
    keeper.adopted_slots = tp_pool_info(keeper.pool).slots;
}

static void handle_event(void *source)
{
    if (source == &keeper.listener) {
        accept_peers();
    } else if (source == &keeper.signals) {
        /* SIGTERM only says to look at the pool again. */
        while (read(keeper.signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0)
            continue;
    } else if (source == &keeper.alarm) {
        if (read(keeper.alarm, &(uint64_t){0}, sizeof(uint64_t)) > 0)
            keeper.alarm_ms = 0;
        store_may_have_ready = true;
    } else if (source == &keeper.room_watch) {
        close_fd(&keeper.room_watch);
    } else if (source != &keeper.ended_fd) {
        serve_peer(source);
    }
}

/* One sync serves all the replies of a round. Commits that nobody waits for, as most outcomes, go with the
 * next one. Returns false if it failed. */
static bool sync_if_due(bool is_exiting)
{
    if (!keeper.syncs)
        return true;
    if (keeper.sync_at == TP_NEVER)
        keeper.sync_at = tp_deadline(LONGEST_UNSYNCED_MS);
    bool can_wait = !is_exiting && TAILQ_EMPTY(&keeper.held) && tp_now() < keeper.sync_at;
    if (can_wait && !store_is_synced())
        return true;
    int rc = store_sync();
    keeper.sync_at = rc < 0 ? tp_deadline(LONGEST_UNSYNCED_MS) : TP_NEVER;
    release_replies(rc);
    return rc == 0;
}

int keeper_main(bool syncs)
{
    keeper.syncs = syncs;
    program_name = "tpool-keeper";
    set_up();
    for (;;) {
        /* Read first: once the pool is tidying, a round that is not behind finds every task ended. */
        bool is_last_round = tp_pool_info(keeper.pool).state >= TP_TIDYING;
        bool all_saved = dispatch();
        tend_waiters(all_saved);
        if (!keeper.is_orphaned)
            tend_claims();
        bool is_exiting = (is_last_round && !keeper.is_behind) || keeper.is_orphaned;
        all_saved &= sync_if_due(is_exiting);
        free_closed_peers();
        if (is_exiting) {
            if (!all_saved)
                complain("%s", tp_last_error());
            store_close();
            /* The SIGCONT of the supervisor's death may yet come, and would hang LeakSanitizer's check. */
            if (keeper.is_orphaned)
                _exit(STATUS_FAILED);
            return all_saved ? STATUS_OK : STATUS_FAILED;
        }
        struct epoll_event events[64];
        int count = epoll_wait(keeper.epoll, events, sizeof events / sizeof *events,
                               tp_ms_until(MIN(keeper.wake_at, keeper.sync_at)));
        for (int i = 0; i < count; i++)
            handle_event(events[i].data.ptr);
    }
}
