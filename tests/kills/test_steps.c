/* Single-steps the release build through an operation, and kills the process after its Nth instruction, for
 * each N until the operation ends first. */
#include "client/pool.h"
#include "kills/stage.h"
#include "os/process.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* A sanitizer makes each path many times longer, so that build skips ahead by a random amount. */
#ifdef __SANITIZE_ADDRESS__
enum { DEFAULT_STRIDE = 200 };
#else
enum { DEFAULT_STRIDE = 1 };
#endif

/* An actor's progress, in ledger->cue. The test gives GO. */
enum cue { READY = 1, GO, BEGUN, DONE };

#define WARM_UP (&ledger->entries[0])
#define SUBJECT (&ledger->entries[1]) /* the task that the operation concerns */

struct operation {
    const char *name;
    void (*script)(tp_pool *pool);
    uint32_t traits;

    /* Returns the victim, traced and stopped at the operation's first instruction. */
    pid_t (*approach)(pid_t actor);
    bool (*is_done)(void);
    enum {
        EVERY_WAY = 5,
        RING_ONLY = 2, /* an annex or a hand-off would add nothing that another operation does not try */
        PRELOADED = 1, /* nor would a payload in the arena */
    } variant_count;
};

static const struct variant {
    const char *name;
    uint32_t queue, payload_bytes;
} variants[] = {
    {"ring, inline", 4, INLINE},     {"ring, arena", 4, SMALL},     {"ring, annex", 4, ANNEXED},
    {"hand-off, inline", 0, INLINE}, {"hand-off, arena", 0, SMALL},
};

static const struct operation *operation;
static uint32_t payload_bytes;

/* ---- In the actor ---- */

/* The first task shows that the pool still serves. It also leaves a client that has mapped the arena and is
 * on its usual path, and a worker that has worked, and so is replaced without a back-off. */
static void act(tp_pool *pool)
{
    collect_task(pool, submit_task(pool, BLOCKING, payload_bytes));
    LINGER_UNTIL(all_workers_sleep(pool));
    operation->script(pool);
}

static void await_go(void)
{
    ledger->cue = READY;
    while (ledger->cue != GO)
        usleep(100);
}

/* The test steps through this, and kills the actor by its end at the latest. */
static void perform(void (*call)(tp_pool *pool, struct entry *task), tp_pool *pool, struct entry *task)
{
    ledger->cue = BEGUN;
    call(pool, task);
    ledger->cue = DONE;
}

static void submit(tp_pool *pool)
{
    struct entry *task = draft_task(operation->traits, payload_bytes, payload_bytes);
    await_go();
    perform(send_task, pool, task);
}

static void send_drafted_batch(tp_pool *pool, struct entry *first)
{
    (void)first;
    send_batch(pool);
}

static void submit_batch(tp_pool *pool)
{
    for (int i = 0; i < 2; i++)
        draft_for_batch(operation->traits, payload_bytes, payload_bytes);
    await_go();
    perform(send_drafted_batch, pool, SUBJECT);
}

static struct entry *start_subject(tp_pool *pool)
{
    struct entry *task = submit_task(pool, operation->traits, payload_bytes);
    LINGER_UNTIL(task->progress >= STARTED);
    return task;
}

/* Queued, or in the mailbox of a worker that the test holds still. */
static struct entry *queue_subject(tp_pool *pool)
{
    return submit_task(pool, operation->traits, payload_bytes);
}

static void cancel_pending(tp_pool *pool)
{
    await_go();
    perform(cancel_task, pool, queue_subject(pool));
}

static void release_pending(tp_pool *pool)
{
    await_go();
    perform(release_task, pool, queue_subject(pool));
}

static void cancel_running(tp_pool *pool)
{
    struct entry *task = start_subject(pool);
    await_go();
    perform(cancel_task, pool, task);
}

static void release_running(tp_pool *pool)
{
    struct entry *task = start_subject(pool);
    await_go();
    perform(release_task, pool, task);
}

static void release_ended(tp_pool *pool)
{
    struct entry *task = start_subject(pool);
    await_task(pool, task);
    await_go();
    perform(release_task, pool, task);
}

static void submit_and_wait(tp_pool *pool)
{
    await_go();
    collect_task(pool, queue_subject(pool));
}

/* A worker that has not been idle takes its task by a shorter way. */
static void submit_two_and_wait(tp_pool *pool)
{
    await_go();
    struct entry *first = queue_subject(pool), *second = submit_task(pool, 0, payload_bytes);
    collect_task(pool, second);
    collect_task(pool, first);
}

static void submit_and_poll(tp_pool *pool)
{
    await_go();
    struct entry *task = queue_subject(pool);
    collect_as_they_end(pool, &task, 1);
}

/* ---- In the test ---- */

static pid_t worker, held_worker, victim;
static bool has_victim_exited;

/* Shared. A template writes its pid here when it is about to wait for an order, which is one byte. */
static _Atomic pid_t *waiting_template;

ssize_t __real_recv(int socket, void *bytes, size_t length, int flags);
ssize_t __wrap_recv(int socket, void *bytes, size_t length, int flags);

ssize_t __wrap_recv(int socket, void *bytes, size_t length, int flags)
{
    if (length == 1)
        *waiting_template = getpid();
    return __real_recv(socket, bytes, length, flags);
}

static void await_trap(pid_t pid)
{
    int status;
    REQUIRE(waitpid(pid, &status, __WALL) == pid, "the traced process has vanished");
    has_victim_exited = status == 0 && pid == victim && stage.preloads;
    REQUIRE(WIFSTOPPED(status) || has_victim_exited, "the traced process has ended");
}

static void seize(pid_t pid)
{
    REQUIRE(ptrace(PTRACE_SEIZE, pid, NULL, NULL) == 0 && ptrace(PTRACE_INTERRUPT, pid, NULL, NULL) == 0,
            "ptrace is not permitted");
    await_trap(pid);
}

static void step(pid_t pid)
{
    REQUIRE(ptrace(PTRACE_SINGLESTEP, pid, NULL, NULL) == 0, "cannot single-step");
    await_trap(pid);
}

static pid_t approach_client(pid_t actor)
{
    seize(actor);
    ledger->cue = GO;
    while (ledger->cue != BEGUN)
        step(actor);
    return actor;
}

static void hold_worker(void)
{
    EVENTUALLY(state_of(worker) == 'S', "the worker does not sleep");
    seize(held_worker = worker);
}

static pid_t approach_client_alone(pid_t actor)
{
    hold_worker();
    return approach_client(actor);
}

/* Lets the actor submit, and then either sleep for the outcome or exit. */
static void let_submit(pid_t actor)
{
    ledger->cue = GO;
    EVENTUALLY(SUBJECT->answer == ACCEPTED && (state_of(actor) == 'S' || has_exited(actor)),
               "the client does not submit");
}

static pid_t approach_take(pid_t actor)
{
    hold_worker();
    let_submit(actor);
    return worker;
}

static pid_t approach_finish(pid_t actor)
{
    let_submit(actor);
    EVENTUALLY(SUBJECT->progress == STARTED, "the task does not start");
    hold_worker();
    ledger->gates_open = true;
    while (SUBJECT->progress < PAST_GATE)
        step(worker);
    return worker;
}

/* Leaves a task waiting for a worker that the template has yet to fork. */
static pid_t approach_template(pid_t actor)
{
    EVENTUALLY(state_of(*waiting_template) == 'S', "no template waits for an order");
    pid_t template = atomic_exchange(waiting_template, 0);
    seize(template);
    kill(worker, SIGKILL);
    EVENTUALLY(state_of(worker) == 0, "the dead worker is not reaped");
    let_submit(actor);
    return template;
}

/* Lets the traced parent go, and returns its next child, traced and stopped. */
static pid_t follow_child(pid_t parent)
{
    unsigned long child = 0;
    ptrace(PTRACE_SETOPTIONS, parent, NULL, PTRACE_O_TRACEVFORK | PTRACE_O_TRACEFORK);
    ptrace(PTRACE_CONT, parent, NULL, NULL);
    await_trap(parent);
    REQUIRE(ptrace(PTRACE_GETEVENTMSG, parent, NULL, &child) == 0 && child,
            "the traced process does not fork");
    await_trap((pid_t)child);
    ptrace(PTRACE_SETOPTIONS, (pid_t)child, NULL, NULL);
    ptrace(PTRACE_DETACH, parent, NULL, NULL);
    return (pid_t)child;
}

static pid_t approach_between(pid_t actor)
{
    return follow_child(approach_template(actor));
}

static pid_t approach_spare(pid_t actor)
{
    return follow_child(approach_between(actor));
}

static bool template_waits(void)
{
    return *waiting_template == victim;
}

static bool has_left(void)
{
    return has_victim_exited;
}

/* From there on it is a worker like any other. */
static bool has_own_mark(void)
{
    return tp_mark_of(victim) == victim;
}

static bool client_is_done(void)
{
    return ledger->cue == DONE;
}

static bool has_taken(void)
{
    return SUBJECT->runs > 0;
}

static bool has_taken_next(void)
{
    return SUBJECT[1].runs > 0;
}

static bool has_gone_to_sleep(void)
{
    return all_workers_sleep(stage.pool);
}

static const struct operation operations[] = {
    {"submit", submit, 0, approach_client, client_is_done, EVERY_WAY},
    {"submit detached", submit, DETACHED, approach_client, client_is_done, EVERY_WAY},
    {"submit batch", submit_batch, DETACHED, approach_client, client_is_done, RING_ONLY},
    {"take", submit_and_wait, 0, approach_take, has_taken, EVERY_WAY},
    {"finish", submit_and_wait, GATED, approach_finish, has_gone_to_sleep, EVERY_WAY},
    {"finish and take", submit_two_and_wait, GATED, approach_finish, has_taken_next, RING_ONLY},
    {"finish polled", submit_and_poll, GATED, approach_finish, has_gone_to_sleep, RING_ONLY},
    {"finish detached", submit_and_wait, GATED | DETACHED, approach_finish, has_gone_to_sleep, RING_ONLY},
    {"cancel pending", cancel_pending, 0, approach_client_alone, client_is_done, EVERY_WAY},
    {"cancel running", cancel_running, ENDLESS, approach_client, client_is_done, RING_ONLY},
    {"release pending", release_pending, 0, approach_client_alone, client_is_done, EVERY_WAY},
    {"release running", release_running, GATED, approach_client, client_is_done, RING_ONLY},
    {"release ended", release_ended, 0, approach_client, client_is_done, RING_ONLY},
    {"fork: template", submit_and_wait, 0, approach_template, template_waits, PRELOADED},
    {"fork: between", submit_and_wait, 0, approach_between, has_left, PRELOADED},
    {"fork: spare", submit_and_wait, 0, approach_spare, has_own_mark, PRELOADED},
};

/* Returns whether the operation was done by then. */
static bool kill_after(uint64_t instructions)
{
    reset_ledger();
    pid_t actor = start_actor(act);
    EVENTUALLY(ledger->cue == READY && state_of(actor) == 'S', "the pool no longer serves");
    worker = WARM_UP->runner;
    held_worker = victim = 0;
    victim = operation->approach(actor);
    for (uint64_t done = 0; done < instructions && !operation->is_done(); done++)
        step(victim);
    bool is_done = operation->is_done();

    record_kill(victim, victim == worker);
    /* A traced worker's parent hears of its death only after its tracer. */
    REQUIRE(has_victim_exited || (kill(victim, SIGKILL) == 0 && waitpid(victim, NULL, __WALL) == victim),
            "the victim has vanished");
    if (victim != actor) {
        await_actor(actor);
        EVENTUALLY(state_of(victim) == 0, "the victim is not reaped");
    } else {
        /* Recovery is to find the pool as the death left it. The supervisor answers this after it. */
        REQUIRE(tp_get_stats(stage.pool, &(tp_stats){.size = sizeof(tp_stats)}) == 0, tp_last_error());
        if (held_worker)
            ptrace(PTRACE_DETACH, held_worker, NULL, NULL);
    }
    ledger->gates_open = true;
    require_clean_rest();
    return is_done;
}

/* Returns how many kills it took. */
static uint64_t kill_at_every_step(const struct variant *variant, uint64_t stride)
{
    char name[80];
    snprintf(name, sizeof name, "%s, %s", operation->name, variant->name);
    payload_bytes = variant->payload_bytes;
    if (!is_selected(name))
        return 0;
    SET_SCENE("%s", name);
    reset_ledger();
    stage.preloads = operation->variant_count == PRELOADED;
    open_stage((tp_settings){.core = 1, .max = 1, .queue = variant->queue});
    uint64_t kills = 0, instructions = 0;
    for (;; instructions += 1 + (uint64_t)random() % stride) {
        SET_SCENE("%s, killed after %" PRIu64 " instructions", name, instructions);
        kills++;
        if (kill_after(instructions))
            break;
    }
    require_service();
    close_stage();
    printf("%-36s %5" PRIu64 " instructions, %5" PRIu64 " kills\n", name, instructions, kills);
    fflush(stdout);
    REQUIRE(instructions > 0, "the operation was over before the first step");
    return kills;
}

START_TEST(promises_hold_after_a_kill_at_every_instruction)
{
    uint64_t kills = 0, stride = MAX(number_from("KILLS_STRIDE", DEFAULT_STRIDE), 1);
    srandom((unsigned)number_from("KILLS_SEED", 1));
    share_one_cpu();
    waiting_template = mmap(NULL, sizeof(pid_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(waiting_template, MAP_FAILED);
    for (operation = operations; operation < operations + sizeof operations / sizeof *operations;
         operation++) {
        for (const struct variant *variant = variants; variant < variants + operation->variant_count;
             variant++)
            kills += kill_at_every_step(variant, stride);
    }
    printf("%" PRIu64 " kills\n", kills);
    ck_assert_msg(kills > 0, "no operation has that name");
}
END_TEST

static void add(TCase *tests)
{
    /* Every wait has its own deadline. */
    tcase_set_timeout(tests, 0);
    tcase_add_test(tests, promises_hold_after_a_kill_at_every_instruction);
}

int main(void)
{
    return run_suite("steps", add);
}
