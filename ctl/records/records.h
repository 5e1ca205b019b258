/* The commands that read job records. They read the store themselves, so they work with no pool and cannot
 * hold up the keeper, which makes every change while it runs. */
#pragma once

#include "store/store.h"

/* Opens the pool's directory and its store, or dies. Returns the directory. */
int open_records(const char *pool);

/* Dies if reading the store has failed. */
void check_records(void);

/* Shows a running job as lost if its pool or caller is gone. The store itself changes at the next start. */
void mark_if_lost(struct record *record);

/* The record is valid until the next call. False if there is none. */
bool find_record(uint64_t id, struct record *record);

/* Likewise, but dies. */
void require_record(uint64_t id, struct record *record);

/* The jobs that the operands and --label name, sorted. Dies on an id that does not exist. */
void select_jobs(const struct arguments *arguments, struct buffer *ids);

/* Sends a request about some jobs to the keeper, or dies. */
void tell_keeper(const char *pool, int dir, enum keeper_verb verb, struct bytes ids);

/* Sends the request if there is a keeper, and else makes the change under the store's lock. */
void change_records(int dir, struct keeper_head request, struct bytes body);

int command_show(const struct arguments *arguments);
int command_list(const struct arguments *arguments);
int command_logs(const struct arguments *arguments);
int command_wait(const struct arguments *arguments);
int command_cancel(const struct arguments *arguments);
int command_retry(const struct arguments *arguments);
int command_clean(const struct arguments *arguments);
