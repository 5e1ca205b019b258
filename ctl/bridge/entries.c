#include "bridge/entries.h"

#include "cli/client.h"
#include "cli/report.h"
#include "cli/units.h"
#include "os/clock.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_PREFETCH = 256,
    SHORT_QUEUE_PER_WORKER = 4,
    OVERDUE_MS = 3 * SOON_MS,
};

void entries_open(struct entries *entries, const char *pool_name, tp_pool *pool, uint64_t attempts)
{
    tp_settings settings = {.size = sizeof settings};
    *entries = (struct entries){.pool = pool, .attempts = attempts, .room_fd = -1};
    TAILQ_INIT(&entries->list);
    int rc = tp_get_settings(pool, &settings);
    if (rc < 0 || (rc = tp_poll_fd(pool, &entries->ended_fd)) < 0)
        die_of_pool_error(pool_name, rc);
    entries->queue_size = settings.queue;
}

void entries_close(struct entries *entries)
{
    for (struct entry *entry = TAILQ_FIRST(&entries->list), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        entries_drop(entries, entry);
    }
    close_fd(&entries->room_fd);
    tp_close(entries->pool);
}

static void move(struct entries *entries, struct entry *entry, enum entry_state state)
{
    entries->counts[entry->state]--;
    entries->counts[entry->state = state]++;
}

static void release_task(struct entries *entries, struct entry *entry)
{
    if (entry->task)
        tp_release(entries->pool, entry->task);
    entry->task = 0;
}

void entries_drop(struct entries *entries, struct entry *entry)
{
    if (entry->state == ENTRY_SUBMITTED)
        tp_cancel(entries->pool, entry->task);
    release_task(entries, entry);
    entries->counts[entry->state]--;
    TAILQ_REMOVE(&entries->list, entry, link);
    buffer_free(&entry->input);
    free(entry);
}

void entries_fail(struct entries *entries, struct entry *entry, enum tp_outcome outcome, int code,
                  const char *reason)
{
    complain("%s %s: %s", entry->stream->key, entry->id, reason);
    release_task(entries, entry);
    entry->result = (tp_result){.outcome = outcome, .code = code};
    entry->reason = reason;
    move(entries, entry, ENTRY_ENDED);
}

/* An entry comes a second time if its lease ran out here, or its group was made anew. After Redis has lost
 * its data, the same id may also stand for another entry. */
static bool is_held_already(struct entries *entries, const struct delivery *delivery)
{
    struct entry *entry;
    TAILQ_FOREACH (entry, &entries->list, link) {
        if (entry->stream != delivery->stream || strcmp(entry->id, delivery->id) != 0)
            continue;
        size_t length = entry->input.length;
        if (length == delivery->input.length &&
            (length == 0 || memcmp(entry->input.at, delivery->input.at, length) == 0))
            return true;
        entries_drop(entries, entry);
        break;
    }
    return false;
}

static bool read_time_limit(struct bytes field, uint32_t *timeout_ms)
{
    uint64_t ms = 0;
    if (field.at && (strlen(field.at) != field.length || !parse_count(field.at, &ms) || ms > UINT32_MAX))
        return false;
    *timeout_ms = (uint32_t)ms;
    return true;
}

void entries_add(struct entries *entries, const struct delivery *delivery)
{
    if (is_held_already(entries, delivery))
        return;
    struct entry *entry = must(malloc(sizeof *entry));
    *entry = (struct entry){.stream = delivery->stream, .state = ENTRY_WAITING, .taken_at = tp_now()};
    snprintf(entry->id, sizeof entry->id, "%s", delivery->id);
    buffer_add(&entry->input, delivery->input.at, delivery->input.length);
    TAILQ_INSERT_TAIL(&entries->list, entry, link);
    entries->counts[ENTRY_WAITING]++;

    if (!delivery->input.at)
        entries_fail(entries, entry, TP_FAILED, -EINVAL, "the entry has no field \"input\"");
    else if (!read_time_limit(delivery->timeout_ms, &entry->timeout_ms))
        entries_fail(entries, entry, TP_FAILED, -EINVAL,
                     "the field \"timeout_ms\" is not a 32-bit whole number");
    else if (delivery->attempt > entries->attempts)
        entries_fail(entries, entry, TP_LOST, 0, "no attempt is left: each one ended without a result");
}

void entries_withdraw(struct entries *entries, struct entry *entry)
{
    if (entry->state == ENTRY_WAITING ||
        (entry->state == ENTRY_SUBMITTED && tp_withdraw(entries->pool, entry->task) == 0)) {
        release_task(entries, entry);
        move(entries, entry, ENTRY_WITHDRAWN);
    }
}

/* Only what the task itself brought about is its result. The rest is this machine's doing. */
static enum entry_state state_after(enum tp_outcome outcome)
{
    switch (outcome) {
    case TP_OK:
    case TP_FAILED:
    case TP_CRASHED:
    case TP_TIMEOUT:
        return ENTRY_ENDED;
    case TP_CANCELLED:
    case TP_DISCARDED:
        return ENTRY_WITHDRAWN;
    case TP_LOST:
        break;
    }
    return ENTRY_LOST;
}

void entries_collect(struct entries *entries)
{
    tp_id task;
    tp_result result;
    int rc;
    while ((rc = tp_next(entries->pool, 0, &task, &result)) == 0) {
        struct entry *entry = (struct entry *)(uintptr_t)result.user; /* NOLINT(performance-no-int-to-ptr) */
        entry->result = result;
        move(entries, entry, state_after(result.outcome));

        entries->last_ended_at = tp_now();
        bool was_quick = entries->last_ended_at < tp_after_ms(entry->taken_at, SOON_MS);
        entries->prefetch = was_quick ? MIN(entries->prefetch + 1, MOST_PREFETCH) : entries->prefetch / 2;
    }
    if (rc == -EPIPE)
        entries->ended_fd = -1;
}

/* False if it has to wait. TP_POLL keeps the pool's policy out of this: none suits a task that can wait. */
static bool submit(struct entries *entries, struct entry *entry)
{
    tp_task_options options = {
        .size = sizeof options, .timeout_ms = entry->timeout_ms, .flags = TP_POLL, .user = (uintptr_t)entry};
    int rc = tp_submit(entries->pool, entry->stream->handler, entry->input.at, entry->input.length, &options,
                       &entry->task);
    if (rc == 0) {
        move(entries, entry, ENTRY_SUBMITTED);
    } else if (rc == -EAGAIN) {
        tp_room_fd(entries->pool, &entries->room_fd);
    } else if (rc == -ESHUTDOWN || rc == -EPIPE || rc == -ENOENT) {
        move(entries, entry, ENTRY_WITHDRAWN);
    } else if (rc == -EMSGSIZE) {
        entries_fail(entries, entry, TP_FAILED, rc, "the input is over the limit of 1 GiB");
    } else if (entries->counts[ENTRY_SUBMITTED] + entries->counts[ENTRY_ENDED] == 0) {
        /* None of our own tasks will free any memory, but another machine may have more. */
        complain("%s %s: handed back, since the pool has no memory for it (%s)", entry->stream->key,
                 entry->id, strerror(-rc));
        move(entries, entry, ENTRY_LOST);
    }
    return entry->state != ENTRY_WAITING;
}

void entries_submit(struct entries *entries)
{
    if (entries->room_fd >= 0 && poll(&(struct pollfd){entries->room_fd, POLLIN, 0}, 1, 0) <= 0)
        return;
    close_fd(&entries->room_fd);
    struct entry *entry;
    TAILQ_FOREACH (entry, &entries->list, link)
        if (entry->state == ENTRY_WAITING && !submit(entries, entry))
            return;
}

static void count_others(struct entries *entries)
{
    tp_stats stats = {.size = sizeof stats};
    if (tp_now() < tp_after_ms(entries->counted_at, SOON_MS) || tp_get_stats(entries->pool, &stats) < 0)
        return;
    size_t tasks = (size_t)stats.active + stats.queued;
    entries->others = (uint32_t)(tasks - MIN(tasks, entries->counts[ENTRY_SUBMITTED]));
    entries->counted_at = tp_now();
    if (entries->counted_at > tp_after_ms(entries->last_ended_at, OVERDUE_MS))
        entries->prefetch = 0;
}

/* How many entries the pool can start soon. */
static size_t limit(struct entries *entries)
{
    tp_outline info = outline_of(entries->pool);
    if (info.paused || info.state != TP_RUNNING)
        return 0;
    count_others(entries);

    /* Workers above core start only when the queue is full, which is worth bringing about if it is short. */
    size_t capacity = (size_t)info.max + entries->queue_size;
    bool can_grow = info.max > info.core && entries->queue_size <= SHORT_QUEUE_PER_WORKER * (size_t)info.max;
    size_t workers = MIN((size_t)info.workers, (size_t)info.max);
    size_t width = can_grow ? capacity : MAX(MAX((size_t)info.core, workers), 1);
    if (entries->others < width)
        return MIN(width + entries->prefetch, capacity) - entries->others;
    /* One still joins a short queue, or a pool that is always busy would never serve Redis. */
    return entries->others <= (1 + SHORT_QUEUE_PER_WORKER) * width && entries->others < capacity;
}

size_t entries_room(struct entries *entries)
{
    if (entries->counts[ENTRY_WAITING])
        return 0;
    /* Results count too, so that the bridge stops taking while Redis accepts none. */
    size_t most = limit(entries), held = entries->counts[ENTRY_SUBMITTED] + entries->counts[ENTRY_ENDED];
    return most - MIN(most, held);
}

void entries_withdraw_excess(struct entries *entries)
{
    if (TAILQ_EMPTY(&entries->list))
        return;
    size_t most = limit(entries);
    for (struct entry *entry = TAILQ_LAST(&entries->list, entry_list);
         entry && entries->counts[ENTRY_WAITING] + entries->counts[ENTRY_SUBMITTED] > most;
         entry = TAILQ_PREV(entry, entry_list, link))
        if (tp_now() > tp_after_ms(entry->taken_at, OVERDUE_MS))
            entries_withdraw(entries, entry);
}

void entries_withdraw_all(struct entries *entries)
{
    struct entry *entry;
    TAILQ_FOREACH (entry, &entries->list, link)
        entries_withdraw(entries, entry);
}

void entries_interrupt_all(struct entries *entries)
{
    struct entry *entry;
    TAILQ_FOREACH (entry, &entries->list, link)
        if (entry->state == ENTRY_SUBMITTED)
            tp_cancel(entries->pool, entry->task);
}
