/* How many CPUs this process can keep busy. */
#pragma once

/* The lower of its affinity and its cgroups' quotas, rounded up. At least 1. */
long tp_usable_cpus(void);
