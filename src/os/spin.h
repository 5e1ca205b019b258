/* Waiting for a moment without the kernel, as workers and waiters both do before they sleep. */
#pragma once

#include "os/atomics.h"
#include "os/clock.h"

#include <sched.h>
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

/* About as long as a wake-up takes: a longer spin costs more than sleeping, a shorter one rarely succeeds. */
#define TP_SPIN_NS 60000

struct tp_spin {
    uint64_t until; /* 0: not set yet, since most spins end before the clock is read. 1: do not spin */
    uint32_t rounds, first_pauses;
};

static inline uint8_t tp_cpu(void)
{
#ifdef RSEQ_SIG
    /* Where sched_getcpu looks first. The call itself would be a tenth of a task's cost. */
    const volatile struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    int cpu = (int)area->cpu_id;
    if (tp_likely(cpu >= 0))
        return (uint8_t)cpu;
#endif
    return (uint8_t)sched_getcpu();
}

static inline void tp_pause_ns(uint64_t ns)
{
    for (uint64_t until = tp_now() + ns; tp_now() < until;)
        tp_cpu_relax(1);
}

/* `batch` is how many tasks the peer may be about to pass on. Looking again at once would take each cache
 * line from it just as it writes it, so the spin begins with a pause, in which some of them build up. */
static inline struct tp_spin tp_spin_start(uint8_t peer_cpu, uint32_t batch)
{
    /* Spinning for a peer that needs this CPU only delays it. */
    return (struct tp_spin){.until = peer_cpu == tp_cpu(), .first_pauses = MIN(batch / 2, 512) | 1};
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
