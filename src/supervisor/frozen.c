/* Idle workers that a debugger or a cgroup freezer has stopped, which no SIGCHLD reports. Runs in the
 * supervisor. Unnoticed, one in a low seat would get every kick and every hand-off. */
#include "supervisor/supervisor.h"

#include "shared/doorbell.h"

enum { PULSE_MS = 50 };

/* Whether it has been woken or never slept, and still counts as idle. That should last for microseconds. */
static bool is_due_to_move(const struct tp_supervisor *sup, const struct tp_worker_record *worker)
{
    return worker->ready && tp_seat_is_marked(sup->shm.header->idle, tp_seat_number(sup, worker)) &&
           (tp_load(&tp_seat_of(sup, worker)->rest) & TP_REST_MASK) != TP_REST_ASLEEP;
}

/* It changes with each sleep and each task. */
static uint64_t pulse_of(const struct tp_seat *seat)
{
    return tp_load(&seat->rest) + tp_load(&seat->activity);
}

static bool has_not_moved(const struct tp_supervisor *sup, const struct tp_worker_record *worker)
{
    return is_due_to_move(sup, worker) && pulse_of(tp_seat_of(sup, worker)) == worker->pulse;
}

static void look_for_pulse(struct tp_supervisor *sup, struct tp_worker_record *worker)
{
    /* One that only waits for a processor is slow, and not frozen. It may get one and fall asleep while its
     * state is being read, hence the second look. */
    bool frozen = has_not_moved(sup, worker) && !tp_is_runnable(worker->pid) && has_not_moved(sup, worker);
    if (frozen != worker->frozen)
        tp_note_worker_stop(sup, worker, frozen);
    worker->frozen = frozen;
    worker->pulse_at = frozen ? tp_deadline(PULSE_MS) : 0;
    if (frozen)
        tp_doorbell_shake(&tp_seat_of(sup, worker)->doorbell);
}

void tp_tend_frozen(struct tp_supervisor *sup, struct tp_worker_record *worker)
{
    if (worker->stopped && !worker->frozen) {
        worker->pulse_at = 0;
    } else if (!worker->pulse_at && is_due_to_move(sup, worker)) {
        worker->pulse = pulse_of(tp_seat_of(sup, worker));
        worker->pulse_at = tp_deadline(PULSE_MS);
    } else if (worker->pulse_at && tp_now() >= worker->pulse_at) {
        look_for_pulse(sup, worker);
    }
    if (worker->pulse_at)
        sup->wake_at = MIN(sup->wake_at, worker->pulse_at);
}
