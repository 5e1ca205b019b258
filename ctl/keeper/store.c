/* Opening the job store and running statements. Runs in the keeper, and read-only in the commands that show
 * records. */
#include "keeper/store.h"

#include "keeper/schema.h"
#include "shared/clock.h"
#include "shared/error.h"
#include "shared/fault.h"
#include "shared/home.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RESERVE_FILE "jobs.reserve"
#define NEW_STORE_FILE "jobs.new"

enum { RESERVE_BYTES = 512 << 10, RESERVE_STEP_BYTES = 16 << 10 };
enum { MOST_STATEMENTS = 64, BUSY_MS = 10000, CHECKPOINT_BUSY_MS = 100 };

static struct {
    sqlite3 *db;
    int dir, lock;
    int error;
    char cause[512];
    bool has_reserve, has_made_room;
    struct {
        const char *text;
        sqlite3_stmt *prepared;
    } statements[MOST_STATEMENTS];
} store = {.lock = -1};

static const char *store_path(void)
{
    static char path[PATH_MAX + sizeof STORE_FILE];
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", store.dir);
    ssize_t length = MAX(readlink(link, path, PATH_MAX - 1), 0);
    snprintf(path + length, sizeof path - (size_t)length, "/" STORE_FILE);
    return path;
}

static void refuse(const char *problem, const char *detail)
{
    store.error = -EBADMSG;
    snprintf(store.cause, sizeof store.cause, "%s (%.200s), and has been left as it is", problem, detail);
}

static bool succeeds(int code)
{
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE || store.error)
        return !store.error;
    int system_error = code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(store.db) : 0;
    store.error = code == SQLITE_FULL || system_error == ENOSPC || system_error == EDQUOT ? -ENOSPC : -EIO;
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
        refuse("is damaged", sqlite3_errmsg(store.db));
    else
        snprintf(store.cause, sizeof store.cause, "cannot be used: %s",
                 system_error ? strerror(system_error) : sqlite3_errmsg(store.db));
    return false;
}

struct sql_value sql_string(const char *string)
{
    return string ? (struct sql_value){.type = SQLITE_BLOB, .blob = {string, strlen(string)}}
                  : (struct sql_value){.type = SQLITE_NULL};
}

static sqlite3_stmt *prepare(const char *text)
{
    size_t i = 0;
    while (store.statements[i].text && store.statements[i].text != text)
        if (++i == MOST_STATEMENTS)
            abort();
    if (!store.statements[i].text &&
        succeeds(sqlite3_prepare_v2(store.db, text, -1, &store.statements[i].prepared, NULL)))
        store.statements[i].text = text;
    return store.statements[i].prepared;
}

sqlite3_stmt *store_query(const char *text, const struct sql_value *values)
{
    sqlite3_stmt *query = store.error ? NULL : prepare(text);
    sqlite3_reset(query);
    for (int i = 1; query && values->type; i++, values++) {
        if (values->type == SQLITE_INTEGER)
            succeeds(sqlite3_bind_int64(query, i, values->integer));
        else if (values->type == SQLITE_BLOB)
            succeeds(sqlite3_bind_blob64(query, i, values->blob.at ? values->blob.at : "",
                                         values->blob.length, SQLITE_STATIC));
        else
            succeeds(sqlite3_bind_null(query, i));
    }
    return query;
}

bool store_next(sqlite3_stmt *query)
{
    int code = store.error ? SQLITE_DONE : sqlite3_step(query);
    if (succeeds(code) && code == SQLITE_ROW)
        return true;
    sqlite3_reset(query);
    return false;
}

int64_t store_finish(sqlite3_stmt *query)
{
    int64_t value = 0;
    while (store_next(query))
        value = sqlite3_column_int64(query, 0);
    return value;
}

void store_collect_ids(sqlite3_stmt *query, struct buffer *ids)
{
    while (store_next(query))
        buffer_add(ids, &(int64_t){sqlite3_column_int64(query, 0)}, sizeof(int64_t));
}

struct bytes column_bytes(sqlite3_stmt *query, int column)
{
    const char *at = sqlite3_column_blob(query, column);
    return (struct bytes){at, (size_t)sqlite3_column_bytes(query, column)};
}

static void execute(const char *script)
{
    if (!store.error)
        succeeds(sqlite3_exec(store.db, script, NULL, NULL, NULL));
}

int store_check(void)
{
    int error = store.error;
    store.error = 0;
    return error ? tp_fail(-error, "the job store %s %s", store_path(), store.cause) : 0;
}

/* Returns whether any was left. */
static bool release_reserve(off_t bytes)
{
    int fd = openat(store.dir, RESERVE_FILE, O_WRONLY | O_CLOEXEC);
    off_t left = lseek(fd, 0, SEEK_END);
    bool released = left > 0 && ftruncate(fd, MAX(left - bytes, 0)) == 0;
    if (fd >= 0)
        close(fd);
    store.has_reserve = false;
    return released;
}

int store_reserve_space(void)
{
    if (store.has_reserve)
        return 0;
    int fd = openat(store.dir, RESERVE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    int error = fd < 0 ? errno : posix_fallocate(fd, 0, RESERVE_BYTES);
    if (fd >= 0)
        close(fd);
    store.has_reserve = error == 0;
    return error ? tp_fail(ENOSPC, "the job store %s cannot take another job: %s", store_path(),
                           strerror(error))
                 : 0;
}

/* After a checkpoint the log is written from its start again, in space that it already has. The reserve goes
 * a step at a time: the log would fill all of it, and leave none for the next checkpoint. */
static bool make_room(void)
{
    int code, frames;
    sqlite3_busy_timeout(store.db, CHECKPOINT_BUSY_MS);
    do
        code = sqlite3_wal_checkpoint_v2(store.db, NULL, SQLITE_CHECKPOINT_RESTART, &frames, NULL);
    while ((code == SQLITE_FULL || code == SQLITE_IOERR) && release_reserve(RESERVE_STEP_BYTES));
    sqlite3_busy_timeout(store.db, BUSY_MS);
    /* A log that was empty is too short for this one transaction. */
    return code == SQLITE_OK && (frames > 0 || release_reserve(RESERVE_STEP_BYTES));
}

void store_begin(void)
{
    SQL("BEGIN IMMEDIATE");
}

int store_commit(void)
{
    TP_FAULT_POINT("store.before_commit");
    SQL("COMMIT");
    TP_FAULT_POINT("store.committed");
    if (store.error)
        sqlite3_exec(store.db, "ROLLBACK", NULL, NULL, NULL);
    store.has_made_room = store.error == -ENOSPC && make_room();
    return store_check();
}

bool store_should_retry(int rc)
{
    bool has_made_room = store.has_made_room;
    store.has_made_room = false;
    return rc == -ENOSPC && has_made_room;
}

static int keep_path(sqlite3_vfs *vfs, const char *path, int room, char *full)
{
    (void)vfs;
    snprintf(full, (size_t)room, "%s", path);
    return SQLITE_OK;
}

/* Through /proc, unresolved, because SQLite takes no path over 512 bytes. */
static void connect_to(const char *file, int flags)
{
    static sqlite3_vfs vfs;
    char path[64];
    if (!vfs.zName) {
        vfs = *sqlite3_vfs_find(NULL);
        vfs.zName = "unresolved";
        vfs.xFullPathname = keep_path;
        sqlite3_vfs_register(&vfs, false);
    }
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", store.dir, file);
    succeeds(sqlite3_open_v2(path, &store.db, flags | SQLITE_OPEN_NOMUTEX, vfs.zName));
    sqlite3_busy_timeout(store.db, BUSY_MS);
}

static void disconnect(void)
{
    for (size_t i = 0; i < MOST_STATEMENTS; i++)
        sqlite3_finalize(store.statements[i].prepared);
    memset(store.statements, 0, sizeof store.statements);
    sqlite3_close(store.db);
    store.db = NULL;
}

void store_close(void)
{
    disconnect();
    if (store.lock >= 0)
        close(store.lock);
    store.lock = -1;
}

static void check_format(void)
{
    char detail[64];
    int64_t application = SQL("PRAGMA application_id"), version = SQL("PRAGMA user_version");
    snprintf(detail, sizeof detail, "format %lld, where this one knows %d", (long long)version,
             STORE_VERSION);
    if (!store.error && (application != STORE_APPLICATION_ID || version < 1))
        refuse("is damaged", "it is not a job store");
    else if (!store.error && version > STORE_VERSION)
        refuse("is from a newer release", detail);
}

int store_open_to_read(int dir)
{
    store.dir = dir;
    if (faccessat(dir, STORE_FILE, F_OK, 0) < 0)
        return tp_fail(ENOENT, "the pool has no job records");
    connect_to(STORE_FILE, SQLITE_OPEN_READONLY);
    check_format();
    /* The first reader needs room for the log's index, so no keeper can be counting on the reserve. */
    if (store.error == -ENOSPC) {
        store.error = 0;
        release_reserve(RESERVE_BYTES);
        disconnect();
        connect_to(STORE_FILE, SQLITE_OPEN_READONLY);
        check_format();
    }
    return store_check();
}

static void check_integrity(void)
{
    sqlite3_stmt *check = QUERY("PRAGMA quick_check(1)");
    if (store_next(check) && strcmp((const char *)sqlite3_column_text(check, 0), "ok") != 0)
        refuse("is damaged", "its integrity check fails");
    sqlite3_reset(check);
}

/* Under another name, so that a store which exists is always whole. */
static int create_store(void)
{
    unlinkat(store.dir, NEW_STORE_FILE, 0);
    connect_to(NEW_STORE_FILE, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
    execute("PRAGMA journal_mode = MEMORY");
    execute(store_schema);
    execute("PRAGMA journal_mode = WAL");
    disconnect();
    /* Left by a store that somebody has removed, this would be replayed into the new one. */
    unlinkat(store.dir, STORE_FILE "-wal", 0);
    int rc = store_check();
    if (rc == 0 && renameat(store.dir, NEW_STORE_FILE, store.dir, STORE_FILE) < 0)
        rc = tp_fail(errno, "cannot create %s: %m", store_path());
    if (rc < 0)
        unlinkat(store.dir, NEW_STORE_FILE, 0);
    return rc;
}

/* Read-only first: even closing a writable connection would change a store that has to be refused. */
static int vet(int dir, bool verify)
{
    int rc = store_open_to_read(dir);
    if (rc == 0 && verify) {
        check_integrity();
        rc = store_check();
    }
    disconnect();
    return rc;
}

int store_open_to_write(int dir, bool verify, uint64_t lock_deadline)
{
    umask(077);
    while ((store.lock = tp_lock(dir, STORE_LOCK)) == -EAGAIN && tp_now() < lock_deadline)
        poll(NULL, 0, 5);
    if (store.lock < 0)
        return store.lock;
    int rc = vet(dir, verify);
    if (rc == -ENOENT)
        rc = create_store();
    if (rc < 0)
        return rc;
    connect_to(STORE_FILE, SQLITE_OPEN_READWRITE);
    /* A commit survives the death of any process, though not always a power cut. */
    execute("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY");
    return store_check();
}
