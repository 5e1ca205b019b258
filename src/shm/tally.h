/* Counts the ring's holes, so that the queue's length is known without a look at each cell. A hole is a
 * position whose cell is no longer live, though the head has not passed it.
 *
 * The lowest level has a bit for each position, and each entry above it has the sum of 16 below. Every entry
 * begins with its lap and only grows, so adding a hole is safe to repeat, and to do late. */
#pragma once

#include "shm/shm.h"

/* How much of the segment's tally this ring uses. */
size_t tp_tally_bytes(const struct tp_shm *shm);

void tp_tally_add(struct tp_shm *shm, uint64_t position);

/* The holes in [from, limit). It leaves out any that the tail has passed by two laps. */
uint64_t tp_tally_count(const struct tp_shm *shm, uint64_t from, uint64_t limit);
