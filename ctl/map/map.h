/* tpctl map: a command or a handler for each line of stdin. */
#pragma once

#include "map/output.h"
#include "map/pool.h"
#include "map/source.h"

int command_map(const struct arguments *arguments);

/* The event loop, in flow.c: lines become tasks, a few at a time, and go to the output as they end. Returns
 * when the list is done, or map has halted and its tasks have ended. `jobs` is -j, or 0. */
void run_flow(const struct map_pool *map_pool, struct source *source, struct output *output, uint32_t jobs);
