/* Waiting for a moment without the kernel, as workers and waiters both do before they sleep. */
#pragma once

#include "os/atomics.h"
#include "os/clock.h"

#include <sched.h>

/* About as long as a wake-up takes: a longer spin costs more than sleeping, a shorter one rarely succeeds. */
#define TP_SPIN_NS 60000

struct tp_spin {
    uint64_t until; /* 0: not set yet, since most spins end before the clock is read. 1: do not spin */
    uint32_t rounds, first_pauses;
};

static inline uint8_t tp_cpu(void)
{
    return (uint8_t)sched_getcpu();
}

/* `streak` is how many tasks the caller has handled without waiting. After a run of them, looking again at
 * once would take each cache line from the peer just as it writes it; a pause lets a batch build up. */
static inline struct tp_spin tp_spin_start(uint8_t peer_cpu, uint32_t streak)
{
    /* Spinning for a peer that needs this CPU only delays it. */
    return (struct tp_spin){.until = peer_cpu == tp_cpu(), .first_pauses = streak >= 2 ? 256 : 1};
}

static inline bool tp_spin_again(struct tp_spin *spin)
{
    if (spin->until == 1)
        return false;
    tp_cpu_relax(spin->rounds++ ? 1 : spin->first_pauses);
    if (spin->rounds % 64)
        return true;
    uint64_t now = tp_now();
    if (!spin->until)
        spin->until = now + TP_SPIN_NS;
    return now < spin->until;
}
