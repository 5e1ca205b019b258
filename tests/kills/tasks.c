/* Runs in the tests' clients and workers. */
#include "kills/tasks.h"

#include "client/pool.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { TIME_LIMIT_MS = 2, SLOW_US = 200 };

/* A payload begins with its task's number, and no two tasks share any of the words after that. */
static const void *payload_of(const struct entry *task, size_t bytes)
{
    static uint64_t words[MOST_PAYLOAD_BYTES / sizeof(uint64_t)];
    for (size_t i = 0; i * sizeof *words < bytes; i++)
        words[i] = (uint64_t)i << 32 | (uint64_t)(task - ledger->entries);
    return words;
}

static bool is_payload_of(const struct entry *task, size_t expected_bytes, const void *data, size_t bytes)
{
    return bytes == expected_bytes && memcmp(data, payload_of(task, bytes), bytes) == 0;
}

static bool is_asked_for(const tp_task *call)
{
    const struct tp_segment *segment = call->shm->segment;
    uint32_t client = call->slot->submitter;
    return call->slot->word & TP_WORD_WAITER || segment->header.published.room_wanted ||
           (segment->header.has_feed[client] && segment->clients[client].feed.arming == TP_FEED_ARMED);
}

/* The reply outgrows its first extent. */
static int reply_in_halves(tp_task *call, const char *reply, size_t bytes)
{
    void *out;
    int rc = tp_reply(call, reply, bytes / 2);
    if (rc == 0 && (rc = tp_reply_buffer(call, bytes, &out)) == 0)
        memcpy((char *)out + bytes / 2, reply + bytes / 2, bytes - bytes / 2);
    return rc;
}

static int run_task(tp_task *call, const void *in, size_t len, void *arg)
{
    (void)arg;
    uint64_t number = len < sizeof number ? UINT64_MAX : *(const uint64_t *)in;
    if (number >= ledger->count)
        breach("a handler was given an input that nobody submitted");
    struct entry *task = &ledger->entries[number];
    task->runs++;
    task->runner = getpid();
    task->progress = STARTED;
    if (!is_payload_of(task, task->input_bytes, in, len))
        breach("a task's input was damaged");
    const void *reply = payload_of(task, task->reply_bytes);

    if (task->traits & SLOW)
        usleep(SLOW_US);
    if (task->traits & GATED)
        LINGER_UNTIL(tp_interrupted(call) || (task->traits & UNTIL_ASKED && is_asked_for(call)));
    while (task->traits & ENDLESS && pause() < 0 && (task->traits & STUBBORN || !tp_interrupted(call)))
        continue;
    task->progress = PAST_GATE;
    int rc = task->reply_bytes > LARGE ? reply_in_halves(call, reply, task->reply_bytes)
                                       : tp_reply(call, reply, task->reply_bytes);
    if (rc < 0)
        breach("tp_reply: %s", strerror(-rc));
    task->progress = REPLIED;
    return task->traits & FAILING ? 1 : 0;
}

static int echo(tp_task *call, const void *in, size_t len, void *arg)
{
    (void)arg;
    return tp_reply(call, in, len);
}

int register_handlers(tp_module *module)
{
    int rc = tp_register(module, "task", run_task, NULL);
    return rc < 0 ? rc : tp_register(module, "echo", echo, NULL);
}

static const void *drafted_input;

struct entry *draft_task(uint32_t traits, uint32_t input_bytes, uint32_t reply_bytes)
{
    struct entry *task = &ledger->entries[ledger->count++];
    task->traits = traits;
    task->input_bytes = input_bytes;
    task->reply_bytes = reply_bytes;
    task->submitter = getpid();
    drafted_input = payload_of(task, input_bytes);
    return task;
}

static tp_task_options options_for(uint32_t traits)
{
    return (tp_task_options){
        .size = sizeof(tp_task_options),
        .timeout_ms = traits & TIMED ? TIME_LIMIT_MS : 0,
        .flags = traits & BLOCKING ? TP_BLOCK : 0,
    };
}

static void check_refusal(int rc, uint32_t traits)
{
    if (rc < 0 && rc != -ESHUTDOWN && (rc != -EAGAIN || traits & BLOCKING))
        breach("a submit failed: %s", strerror(-rc));
}

void send_task(tp_pool *pool, struct entry *task)
{
    tp_task_options options = options_for(task->traits);
    int rc = tp_submit(pool, "task", drafted_input, task->input_bytes,
                       task->traits & (TIMED | BLOCKING) ? &options : NULL,
                       task->traits & DETACHED ? NULL : &task->id);
    check_refusal(rc, task->traits);
    task->answer = rc == 0 ? ACCEPTED : REFUSED;
}

static struct {
    size_t count;
    struct entry *tasks[MOST_IN_BATCH];
    tp_input inputs[MOST_IN_BATCH];
    char bytes[MOST_IN_BATCH][SMALL];
} batch;

struct entry *draft_for_batch(uint32_t traits, uint32_t input_bytes, uint32_t reply_bytes)
{
    size_t at = batch.count++;
    batch.tasks[at] = draft_task(traits, input_bytes, reply_bytes);
    batch.inputs[at] = (tp_input){memcpy(batch.bytes[at], drafted_input, input_bytes), input_bytes};
    return batch.tasks[at];
}

void send_batch(tp_pool *pool)
{
    uint32_t traits = batch.tasks[0]->traits;
    tp_task_options options = options_for(traits);
    tp_id ids[MOST_IN_BATCH];
    size_t accepted;
    int rc = tp_submit_batch(pool, "task", batch.inputs, batch.count, &options,
                             traits & DETACHED ? NULL : ids, &accepted);
    check_refusal(rc, traits);
    for (size_t i = 0; i < batch.count; i++) {
        batch.tasks[i]->id = i < accepted && !(traits & DETACHED) ? ids[i] : 0;
        batch.tasks[i]->answer = i < accepted ? ACCEPTED : REFUSED;
    }
    batch.count = 0;
}

struct entry *submit_task(tp_pool *pool, uint32_t traits, uint32_t bytes)
{
    struct entry *task = draft_task(traits, bytes, bytes);
    send_task(pool, task);
    return task;
}

void cancel_task(tp_pool *pool, struct entry *task)
{
    if (!task->id)
        return;
    task->is_cancelled = true;
    int rc = tp_cancel(pool, task->id);
    if (rc < 0 && rc != -EALREADY)
        breach("tp_cancel: %s", strerror(-rc));
}

void release_task(tp_pool *pool, struct entry *task)
{
    if (!task->id)
        return;
    tp_release(pool, task->id);
    task->id = 0;
    task->is_released = true;
}

static void record_result(struct entry *task, const tp_result *result)
{
    if (task->has_outcome && task->outcome != result->outcome)
        breach("a task had outcome %d, and then %d", task->outcome, result->outcome);
    if (result->outcome <= TP_FAILED && !is_payload_of(task, task->reply_bytes, result->data, result->len))
        breach("a task's reply was damaged");
    task->outcome = result->outcome;
    atomic_signal_fence(memory_order_release);
    task->has_outcome = true;
}

void await_task(tp_pool *pool, struct entry *task)
{
    tp_result result;
    if (!task->id)
        return;
    int rc = tp_wait(pool, task->id, -1, &result);
    if (rc < 0)
        breach("tp_wait: %s", strerror(-rc));
    record_result(task, &result);
}

void collect_task(tp_pool *pool, struct entry *task)
{
    await_task(pool, task);
    release_task(pool, task);
}

static void collect_next(tp_pool *pool, struct entry *const *tasks, size_t count)
{
    struct pollfd feed = {.events = POLLIN};
    tp_result result;
    tp_id id = 0;
    int rc = tp_poll_fd(pool, &feed.fd);
    while (rc == 0 && (rc = tp_next(pool, 0, &id, &result)) == -ETIMEDOUT)
        rc = poll(&feed, 1, -1) < 0 ? -errno : 0;
    if (rc != 0)
        breach("tp_next: %s", strerror(-rc));
    for (size_t i = 0; i < count; i++) {
        if (tasks[i]->id == id) {
            record_result(tasks[i], &result);
            release_task(pool, tasks[i]);
            return;
        }
    }
    breach("tp_next yielded a task that is not outstanding");
}

void collect_as_they_end(tp_pool *pool, struct entry *const *tasks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        while (tasks[i]->id)
            collect_next(pool, tasks, count);
}
