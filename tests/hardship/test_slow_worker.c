/* The supervisor tells a frozen worker from a slow one by reading /proc. Linker wraps hold a worker on its
 * way to sleep, and let it get there at the worst moment: while the supervisor is reading. */
#include "support/harness.h"

#include "os/process.h"

#include <semaphore.h>
#include <sys/mman.h>

/* Shared with the pool, whose processes are forks of the test. */
static struct {
    _Atomic bool falls_asleep, is_held, is_released, is_asleep, was_examined;
} * scene;

static bool is_worker;

void __real_tp_doorbell_clear(sem_t *doorbell);
void __wrap_tp_doorbell_clear(sem_t *doorbell);
bool __real_tp_doorbell_wait(sem_t *doorbell, uint64_t deadline);
bool __wrap_tp_doorbell_wait(sem_t *doorbell, uint64_t deadline);
struct tp_process __wrap_tp_read_process(pid_t pid);

/* A worker calls this when it is marked as idle, and not yet as asleep. */
void __wrap_tp_doorbell_clear(sem_t *doorbell)
{
    while (is_worker && !scene->is_released) {
        scene->is_held = true;
        usleep(500);
    }
    __real_tp_doorbell_clear(doorbell);
}

bool __wrap_tp_doorbell_wait(sem_t *doorbell, uint64_t deadline)
{
    if (is_worker && scene->is_released)
        scene->is_asleep = true;
    return __real_tp_doorbell_wait(doorbell, deadline);
}

/* Neither a sleeping worker nor a frozen one is runnable. Until it is held, it is only slow. */
struct tp_process __wrap_tp_read_process(pid_t pid)
{
    if (!scene->is_held)
        return (struct tp_process){.state = 'R'};
    if (scene->falls_asleep) {
        scene->is_released = true;
        while (!scene->is_asleep && !is_gone(pid))
            usleep(500);
    }
    scene->was_examined = true;
    return (struct tp_process){.state = 'S'};
}

static int note_worker(tp_module *module)
{
    (void)module;
    is_worker = true;
    return 0;
}

static bool is_taken_for_frozen(bool falls_asleep)
{
    scene = mmap(NULL, sizeof *scene, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(scene, MAP_FAILED);
    scene->falls_asleep = falls_asleep;
    tp_settings settings = {.size = sizeof settings, .given = TP_SET_CORE | TP_SET_MAX, .core = 1, .max = 1};
    tp_pool *pool;
    ck_assert_int_eq(tp_start(NULL, &settings, note_worker, &pool), 0);
    ck_assert_int_eq(shell("tpctl prestart >/dev/null"), 0);
    /* Each request makes the supervisor look at its workers. It answers the last one after its verdict. */
    AWAIT(shell("tpctl status >/dev/null") == 0 && scene->was_examined);
    ck_assert_int_eq(shell("tpctl status >/dev/null"), 0);
    bool is_logged = shell("grep -q 'was stopped' default/log") == 0;
    scene->is_released = true;
    tp_close(pool);
    return is_logged;
}

START_TEST(a_slow_worker_that_falls_asleep_is_not_taken_for_frozen)
{
    ck_assert(!is_taken_for_frozen(true));
}
END_TEST

START_TEST(a_worker_that_stays_where_it_is_is_taken_for_frozen)
{
    ck_assert(is_taken_for_frozen(false));
}
END_TEST

static void add(TCase *tests)
{
    tcase_add_test(tests, a_slow_worker_that_falls_asleep_is_not_taken_for_frozen);
    tcase_add_test(tests, a_worker_that_stays_where_it_is_is_taken_for_frozen);
}

int main(void)
{
    return run_suite("slow worker", add);
}
