#include "kills/ledger.h"

#include <err.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct ledger *ledger;

void reset_ledger(void)
{
    if (!ledger)
        ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ledger == MAP_FAILED)
        err(EXIT_FAILURE, "cannot map the ledger");
    memset(ledger, 0, offsetof(struct ledger, entries) + ledger->count * sizeof *ledger->entries);
}

void record_kill(pid_t victim, bool is_worker)
{
    ledger->victims[ledger->victim_count++] = victim;
    ledger->worker_kills += is_worker;
}

void breach(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(ledger->breach, sizeof ledger->breach, format, arguments);
    va_end(arguments);
    ledger->is_broken = true;
    _exit(EXIT_FAILURE);
}

static bool was_killed(pid_t pid)
{
    for (uint32_t i = 0; i < ledger->victim_count; i++)
        if (ledger->victims[i] == pid)
            return true;
    return false;
}

static bool has_earned_outcome(const struct entry *task)
{
    switch (task->outcome) {
    case TP_OK:
    case TP_FAILED:
        return task->progress == REPLIED && (task->outcome == TP_FAILED) == !!(task->traits & FAILING);
    case TP_CRASHED:
        return !task->runner || was_killed(task->runner);
    case TP_TIMEOUT:
        return task->traits & TIMED;
    case TP_CANCELLED:
        return task->is_cancelled || ledger->was_stopped_now;
    case TP_DISCARDED:
        return ledger->may_discard && task->runs == 0;
    case TP_LOST:
        break;
    }
    return false;
}

/* Whether only the death of its worker can explain how it ended. */
static bool is_casualty(const struct entry *task)
{
    if (task->has_outcome)
        return task->outcome == TP_CRASHED;
    bool outlives_submitter = task->answer == ACCEPTED && (task->traits & DETACHED || task->is_released);
    bool is_excused = task->is_cancelled || task->traits & TIMED || (ledger->may_discard && task->runs == 0);
    return outlives_submitter && !is_excused && task->progress != REPLIED;
}

static const char *fault_in(const struct entry *task)
{
    if (task->runs > 1)
        return "ran twice";
    if (task->answer == REFUSED && task->runs)
        return "was rejected, and ran";
    if (task->has_outcome && !has_earned_outcome(task))
        return "has an outcome that nothing explains";
    if (task->answer == ACCEPTED && !task->has_outcome && !(task->traits & DETACHED) && !task->is_released &&
        !was_killed(task->submitter))
        return "was accepted, and its submitter was never told how it ended";
    if (is_casualty(task) && task->runner && !was_killed(task->runner))
        return "was cut short in a worker that nobody killed";
    return NULL;
}

const char *audit_ledger(void)
{
    static char text[160];
    uint32_t crashes = 0;
    if (ledger->is_broken)
        return ledger->breach;
    for (uint32_t number = 0; number < ledger->count; number++) {
        const struct entry *task = &ledger->entries[number];
        const char *fault = fault_in(task);
        crashes += is_casualty(task);
        if (fault) {
            snprintf(text, sizeof text, "task %u %s (traits %#x, runs %u, outcome %d)", number, fault,
                     task->traits, task->runs, task->has_outcome ? (int)task->outcome : -1);
            return text;
        }
    }
    snprintf(text, sizeof text, "%u tasks crashed or vanished, but %u workers were killed", crashes,
             ledger->worker_kills);
    return crashes > ledger->worker_kills ? text : NULL;
}
