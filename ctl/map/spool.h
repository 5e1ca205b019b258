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
    bool is_shared[STREAMS];
};

/* Returns the descriptor, which stays the writer's. -1 sets errno. */
int create_spool(struct spool_writer *writer, enum stream stream);

/* Lets map read the files that there are so far. */
void share_spools(struct spool_writer *writer);

/* Leaves the files to map, and closes the writer's descriptors. */
void hand_over_spools(struct spool_writer *writer);

/* What spool_block wrote, as a new descriptor. -1 sets errno. */
int open_spooled_block(struct spool_writer *writer);

/* In a named pool, one map's workers keep a count of its inputs that were not ok. */
void add_to_bad_count(struct spool_writer *writer, uint32_t inputs);
uint64_t read_bad_count(struct spool_writer *writer);

/* ---- In map ---- */

/* One of these comes first, and dies on failure. The first returns the owner for spool ids. The second comes
 * before the private pool is forked, whose supervisor then calls the third. */
uint64_t use_named_spools(int pool_dir);
void use_nameless_spools(void);
void drop_spool_receiver(void);

/* A new descriptor, or -1. A worker may share its offset, so read it with pread. */
int open_spool(uint64_t line, enum stream stream);
uint64_t spool_bytes(uint64_t line, enum stream stream);
void remove_spool(uint64_t line, enum stream stream);

/* Puts a command's stdin in a named pool's directory. False if it cannot. */
bool spool_block(uint64_t line, struct bytes block);
void remove_spooled_block(uint64_t line);

void remove_bad_count(void);

/* So many files are open that no further input should start. */
bool holds_many_spools(void);
