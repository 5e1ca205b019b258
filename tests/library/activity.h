/* What the kernel knows of whether processes are doing anything. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct activity {
    uint32_t tasks, awake; /* processes and their threads; a zombie counts as awake */
    uint64_t switches;     /* how often they have left a CPU */
    uint64_t cpu_ns;
};

/* Sums over a process and all its descendants. */
struct activity activity_under(pid_t root);

/* Whether they were all asleep at one moment, so that only a timer or another process can wake any. */
bool is_at_rest(pid_t root);

/* Of one thread, in any process. */
struct activity activity_of(pid_t thread);
