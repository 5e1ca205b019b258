/* Finding tasks that a stray write has stranded, so that nobody waits for them for ever. Runs in clients. */
#include "client/pool.h"

#include "os/clock.h"
#include "shm/doorbell.h"
#include "shm/regions.h"
#include "shm/ring.h"

/* The more tasks a handle has, the less often they are looked at. */
enum { TASKS_PER_MS = 16 };

static void audit_task(tp_pool *pool, uint32_t index, uint32_t state)
{
    struct tp_shm *shm = &pool->shm;
    uint64_t word = tp_load(&shm->slots[index].word);
    /* Halfway through another thread's submit, a task looks just like a stranded one. */
    bool may_be_in_submit =
        tp_may_be_unsubmitted(pool, state, word) || (tp_word_is_pending(word) && !__libc_single_threaded);
    tp_regions_add(&tp_own_client(shm)->regions, index);
    if (tp_word_phase(word) == TP_PHASE_ENDED) {
        /* The feed's mark was lost, or whoever ended the task was frozen before setting it. */
        tp_note_end(pool, index);
    } else if (!may_be_in_submit && tp_is_stranded(shm, index, word) &&
               tp_load(&pool->id_states[index]) == state) {
        tp_report_damage(shm);
    }
}

void tp_audit(tp_pool *pool)
{
    uint32_t left = tp_load_relaxed(&pool->live_ids);
    if (tp_now() < tp_load_relaxed(&pool->audit_at))
        return;
    tp_store_relaxed(&pool->audit_at, tp_deadline(left / TASKS_PER_MS));
    if (pool->feed_fd >= 0)
        tp_store(&pool->shm.header->has_feed[pool->shm.client], 1);
    /* Not bounded by slot_count, which a stray write could have changed. */
    for (uint32_t index = 0; left > 0 && index < TP_SLOTS; index++) {
        uint32_t state = tp_load(&pool->id_states[index]);
        if (state & TP_ID_LIVE) {
            audit_task(pool, index, state);
            left--;
        }
    }
    /* An id is missing: a stray write freed its slot, and a later submit overwrote its id state. */
    if (left > 0 && __libc_single_threaded)
        tp_report_damage(&pool->shm);
}

void tp_check_progress(tp_pool *pool)
{
    struct tp_shm *shm = &pool->shm;
    struct tp_front front;
    tp_audit(pool);
    if (tp_ctl(shm).paused || (shm->capacity && tp_ring_front(shm, &front) == TP_RING_EMPTY))
        return;
    tp_wake_all_workers(shm);
    tp_wake_supervisor(shm);
}
