/* The payloads that bench_pool and bench_socket_pool both send. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MOST_BYTES = 16 << 20 };

/* In place of a size: sizes from 12 bytes to 768 KiB, each twice another, in a scattered order. */
enum {
    MIXED = 0,
    MIXED_SIZES = 17,
    LEAST_MIXED_BYTES = 12,
    MOST_MIXED_BYTES = LEAST_MIXED_BYTES << (MIXED_SIZES - 1)
};

static inline size_t payload_size(size_t bytes, uint64_t serial)
{
    return bytes == MIXED ? (size_t)LEAST_MIXED_BYTES << serial * 7 % MIXED_SIZES : bytes;
}

static inline double mean_payload_size(size_t bytes)
{
    return bytes == MIXED ? (2.0 * MOST_MIXED_BYTES - LEAST_MIXED_BYTES) / MIXED_SIZES : (double)bytes;
}
