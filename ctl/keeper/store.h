/* The job store: one SQLite file in the pool's directory, with one writer, which holds STORE_LOCK.
 *
 * A failure sticks: later statements do nothing, and the next store_commit or store_check reports it. */
#pragma once

#include "common/bytes.h"

#include <sqlite3.h>
#include <stdint.h>

#define STORE_FILE "jobs.db"
#define STORE_LOCK "jobs.lock"

/* These set tp_last_error. A store that is damaged or from a newer release is refused, and left as it is. */
int store_open_to_read(int dir);                                       /* -ENOENT: there is none */
int store_open_to_write(int dir, bool verify, uint64_t lock_deadline); /* -EAGAIN: another has the lock */
void store_close(void);

struct sql_value {
    int type; /* SQLITE_INTEGER, SQLITE_BLOB or SQLITE_NULL; 0 ends a list */
    int64_t integer;
    struct bytes blob;
};

#define SQL_INT(value)                                      \
    {                                                       \
        .type = SQLITE_INTEGER, .integer = (int64_t)(value) \
    }
#define SQL_BYTES(value)                     \
    {                                        \
        .type = SQLITE_BLOB, .blob = (value) \
    }
#define SQL_STRING(value) sql_string(value)

/* Users' strings need not be UTF-8, so they are blobs too. NULL stays NULL. */
struct sql_value sql_string(const char *string);

/* The text must be a literal: its address finds its prepared statement. Values must outlive the rows. */
sqlite3_stmt *store_query(const char *text, const struct sql_value *values);
#define QUERY(text, ...) store_query(text, (const struct sql_value[]){__VA_ARGS__ __VA_OPT__(, ){0}})

/* Steps to the next row. A query that is not read to its end needs sqlite3_reset. */
bool store_next(sqlite3_stmt *query);

/* Runs it to its end, and returns the first column of the last row, or 0. */
int64_t store_finish(sqlite3_stmt *query);
#define SQL(...) store_finish(QUERY(__VA_ARGS__))

/* Appends the first column of each row to a list of ids. */
void store_collect_ids(sqlite3_stmt *query, struct buffer *ids);

struct bytes column_bytes(sqlite3_stmt *query, int column);

void store_begin(void);
int store_commit(void);
int store_check(void);

/* Whether a commit that gave rc found the disk full, and has made some room for another try. */
bool store_should_retry(int rc);

/* A full disk is met from a reserve, so that accepted jobs can finish. This makes sure that the reserve is
 * whole, before another job is accepted. */
int store_reserve_space(void);
