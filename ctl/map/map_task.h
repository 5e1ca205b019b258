/* One input of `tpctl map`, as a task: what goes to the worker, and how the command's output comes back. */
#pragma once

#include "runner/in_worker.h"

/* Input: a map_request, then a packed command. `arg` points to the descriptor of the pool's directory. */
#define MAP_HANDLER " map"
int handle_map(tp_task *task, const void *in, size_t len, void *arg);

/* Names the task's spool files, which take the output that is too long for a reply. */
struct spool_id {
    uint64_t owner, line;
};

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

/* The file is in the scratch directory. */
enum { SPOOL_NAME_BYTES = 48 };
const char *spool_name(struct spool_id spool_id, enum stream stream, char name[SPOOL_NAME_BYTES]);

/* Returns an owner for spool ids, whose files are kept for as long as that descriptor stays open. */
uint64_t become_spool_owner(int scratch);

/* Removes the files whose owner has died. An owner that holds its lock through `scratch` itself counts as
 * dead. */
void sweep_spools(int scratch);
