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

/* Add the jobs that the operands name, and those with the --label. The first dies on an id that does not
 * exist. The second complains and returns false if no job has the label. */
void select_named(const struct arguments *arguments, struct buffer *ids);
bool select_labelled(const struct arguments *arguments, struct buffer *ids);

/* Adds the jobs in whose process trees this process is. */
void select_enclosing(int dir, struct buffer *ids);

/* Sends a request about some jobs to the keeper, or dies. Adds the reply to `answer`, unless that is NULL. */
void tell_keeper(const char *pool, int dir, enum keeper_verb verb, struct bytes ids, struct buffer *answer);

/* Sends the request if there is a keeper, and else makes the change under the store's lock. */
void change_records(int dir, struct keeper_head request, struct bytes body);

int command_show(const struct arguments *arguments);
int command_list(const struct arguments *arguments);
int command_logs(const struct arguments *arguments);
int command_wait(const struct arguments *arguments);
int command_cancel(const struct arguments *arguments);
int command_retry(const struct arguments *arguments);
int command_clean(const struct arguments *arguments);
