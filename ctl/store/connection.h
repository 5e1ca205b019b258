/* This process's connection to the store, for the files that open it, run statements and keep its log. */
#pragma once

#include "store/sql.h"

#define STORE_FILE "jobs.db"

enum { BUSY_MS = 10000 };

struct connection {
    sqlite3 *db;
    int dir;
    int error;
    char cause[512];
    bool is_synced; /* false at first, since the last writer may have died before its sync */
    struct statement *prepared;
};

extern struct connection store;

/* statements.c */
const char *store_path(void);

/* Whether nothing has failed, given one more of SQLite's result codes. */
bool sql_succeeds(int code);

/* disk.c */
void manage_log(void);

/* Gives up all of the reserve file. */
void release_whole_reserve(void);

/* After a transaction has found the disk full. Returns whether the log has more room now. */
bool make_room(bool may_grow_log);
