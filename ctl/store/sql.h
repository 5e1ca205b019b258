/* Running SQL, inside the store. After a failure, statements do nothing until store_check. */
#pragma once

#include "store/store.h"

#include <sqlite3.h>

#define STORE_APPLICATION_ID 1953525612 /* "tpol" */

#define STATE_OK "0"
#define STATE_CANCELLED "4"
#define STATE_QUEUED "7"
#define STATE_RUNNING "8"
#define STATE_WAITING "9"
_Static_assert(TP_OK == 0 && TP_CANCELLED == 4 && JOB_QUEUED == 7 && JOB_RUNNING == 8 && JOB_WAITING == 9,
               "these numbers are in the store");

/* SQLite uses a partial index only if a query repeats its condition. */
#define HAS_ENDED "state < " STATE_QUEUED
#define WENT_WRONG "state IN (1, 2, 3, 6)" /* failed, crashed, timeout or lost */
#define IS_UNFINISHED "state >= " STATE_QUEUED
#define IS_RUNNING IS_UNFINISHED " AND state = " STATE_RUNNING
#define IS_WAITING IS_UNFINISHED " AND state = " STATE_WAITING

/* What a waiting job's waits_for can be. NULL means other jobs. */
#define FOR_TURN "0" /* resources, or room in the queue */
#define FOR_TIME "1"
#define FOR_LARGER_POOL "2"

#define OWN_TURN "id << 20"
#define IS_PLAIN "priority = 0 AND slots = 0 AND line = x''"

#define OPTION_COLUMN(field, ...) ", " #field
#define OPTION_COLUMNS JOB_OPTIONS(OPTION_COLUMN)

struct sql_value {
    int type; /* SQLITE_INTEGER, SQLITE_BLOB or SQLITE_NULL; 0 ends a list */
    int64_t integer;
    struct bytes blob;
};

#define SQL_INT(value) ((struct sql_value){.type = SQLITE_INTEGER, .integer = (int64_t)(value)})
#define SQL_BYTES(value) ((struct sql_value){.type = SQLITE_BLOB, .blob = (value)})

/* Users' strings need not be UTF-8, so they are blobs too. NULL stays NULL. */
struct sql_value sql_string(const char *string);

/* Each use of QUERY has one. It is prepared when it is first needed. */
struct statement {
    const char *text;
    sqlite3_stmt *prepared;
    struct statement *next;
};

/* The values must outlive the rows. */
sqlite3_stmt *sql_query(struct statement *statement, const struct sql_value *values);
#define QUERY(sql, ...)                                         \
    sql_query(({                                                \
                  static struct statement it = {.text = (sql)}; \
                  &it;                                          \
              }),                                               \
              (const struct sql_value[]){__VA_ARGS__ __VA_OPT__(, ){0}})

/* Steps to the next row. A query that is not read to its end needs sqlite3_reset. */
bool sql_next(sqlite3_stmt *query);

/* Runs it to its end, and returns the first column of the last row, or 0. */
int64_t sql_finish(sqlite3_stmt *query);
#define SQL(...) sql_finish(QUERY(__VA_ARGS__))

/* Appends the first column of each row to a list of ids. */
void sql_collect_ids(sqlite3_stmt *query, struct buffer *ids);

struct bytes column_bytes(sqlite3_stmt *query, int column);
const char *column_string(sqlite3_stmt *query, int column);

/* Since the last store_check. */
bool sql_has_failed(void);

/* The pool's directory. */
int store_dir(void);

void sql_script(const char *script);

/* Makes store_check say that the store `problem`, as in "is damaged". */
void sql_refuse(const char *problem, const char *detail, const char *way_on);
#define REPLACE_STORE "restore it from a copy, or move jobs.db* away to start again with no jobs"
#define MAKE_ROOM "make room on its disk, as `tpctl clean` does"

/* transactions.c: for store_on_end. */
void announce_after_commit(uint64_t id, enum tp_outcome outcome);

/* schedule.c: as a job enters the queue, and as it ends or goes back to waiting. */
void take_shares(uint64_t id);
void release_shares(uint64_t id);

/* waiting.c: the sentence is valid until the next call. What it learns of the pool lasts until forgotten. */
const char *why_waiting(const struct record *record);
void forget_pool_facts(void);

/* migrations.c */
extern const int store_version;
void migrate_from(int version);
