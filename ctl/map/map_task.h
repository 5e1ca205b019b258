/* One input of `tpctl map`, as a task: what goes to the worker, and how the command's output comes back. */
#pragma once

#include "map/spool.h"
#include "runner/in_worker.h"

/* Input: a map_request, then a packed command. `arg` points to the descriptor of the pool's directory, or
 * to -1. */
#define MAP_HANDLER " map"
int handle_map(tp_task *task, const void *in, size_t len, void *arg);

struct map_request {
    struct spool_id spool_id;
    uint32_t limit_ms, kills_leftovers;
};

struct map_reply {
    int64_t started_ms, ended_ms;
    struct bytes output[STREAMS];
    bool is_spooled[STREAMS];
};

/* *reply points into the result. False, with *reply empty, if the task never ran or its worker died. */
bool read_map_reply(const tp_result *result, struct map_reply *reply);
