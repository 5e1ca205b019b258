/* Percentiles of timings. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

static inline int compare_samples(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

/* Sorts the samples. `percent` is below 100. */
static inline uint64_t percentile(uint64_t *samples, size_t count, size_t percent)
{
    qsort(samples, count, sizeof *samples, compare_samples);
    return samples[count * percent / 100];
}
