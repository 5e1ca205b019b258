/* Spool files, which take a command's output when it is too long for a reply. In a named pool they are in the
 * scratch directory. In a private one they have no name, so no kill can leave one behind, and the worker
 * passes their descriptors to map. */
#pragma once

#include "runner/tree.h"

struct spool_id {
    uint64_t owner, line;
};

/* ---- In a worker ---- */

struct spool_writer {
    struct spool_id id;
    int pool_dir, scratch, files[STREAMS]; /* -1 for none */
};

/* Returns the descriptor, which stays the writer's. -1 sets errno. */
int create_spool(struct spool_writer *writer, enum stream stream);

/* Leaves the files to map, and closes the writer's descriptors. */
void hand_over_spools(struct spool_writer *writer);

/* ---- In map ---- */

/* One of these comes first, and dies on failure. The first returns the owner for spool ids. The second comes
 * before the private pool is forked, whose supervisor then calls the third. */
uint64_t use_named_spools(int pool_dir);
void use_nameless_spools(void);
void drop_spool_receiver(void);

/* A new descriptor, at the file's start; or -1. */
int open_spool(uint64_t line, enum stream stream);
uint64_t spool_bytes(uint64_t line, enum stream stream);
void remove_spool(uint64_t line, enum stream stream);

/* So many files are open that no further input should start. */
bool holds_many_spools(void);
