/* Opening the job store and running statements. Runs in the keeper, and in the commands that show records. */
#include "store/sql.h"

#include "control/home.h"
#include "control/protocol.h"
#include "os/clock.h"
#include "os/fault.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define STORE_FILE "jobs.db"
#define RESERVE_FILE "jobs.reserve"
#define NEW_STORE_FILE "jobs.new"

enum { RESERVE_BYTES = 512 << 10, RESERVE_STEP_BYTES = 16 << 10 };
enum { BUSY_MS = 10000, CHECKPOINT_BUSY_MS = 100, CHECKPOINT_FRAMES = 1000 };

static struct {
    sqlite3 *db;
    int dir, lock;
    int error;
    char cause[512];
    bool has_reserve, has_made_room;
    bool is_synced;       /* false at first, since the last writer may have died before its sync */
    bool sync_has_failed; /* so the log on disk may have a hole, which no later sync would fill */
    int version;
    struct statement *prepared;
} store = {.lock = -1};

int store_dir(void)
{
    return store.dir;
}

static const char *store_path(void)
{
    static char path[PATH_MAX + sizeof STORE_FILE];
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", store.dir);
    ssize_t length = MAX(readlink(link, path, PATH_MAX - 1), 0);
    snprintf(path + length, sizeof path - (size_t)length, "/" STORE_FILE);
    return path;
}

void sql_refuse(const char *problem, const char *detail)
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
        sql_refuse("is damaged", sqlite3_errmsg(store.db));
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

sqlite3_stmt *sql_query(struct statement *statement, const struct sql_value *values)
{
    if (!store.error && !statement->prepared &&
        succeeds(sqlite3_prepare_v2(store.db, statement->text, -1, &statement->prepared, NULL))) {
        statement->next = store.prepared;
        store.prepared = statement;
    }
    sqlite3_stmt *query = store.error ? NULL : statement->prepared;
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

bool sql_next(sqlite3_stmt *query)
{
    int code = store.error ? SQLITE_DONE : sqlite3_step(query);
    if (succeeds(code) && code == SQLITE_ROW)
        return true;
    sqlite3_reset(query);
    return false;
}

int64_t sql_finish(sqlite3_stmt *query)
{
    int64_t value = 0;
    while (sql_next(query))
        value = sqlite3_column_int64(query, 0);
    return value;
}

void sql_collect_ids(sqlite3_stmt *query, struct buffer *ids)
{
    while (sql_next(query))
        add_id(ids, (uint64_t)sqlite3_column_int64(query, 0));
}

struct bytes column_bytes(sqlite3_stmt *query, int column)
{
    const char *at = sqlite3_column_blob(query, column);
    return (struct bytes){at, (size_t)sqlite3_column_bytes(query, column)};
}

void sql_script(const char *script)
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

/* Shrinks the reserve file by that many bytes. Returns false if nothing could be freed. */
static bool release_reserve(off_t bytes)
{
    int fd = openat(store.dir, RESERVE_FILE, O_WRONLY | O_CLOEXEC);
    off_t left = lseek(fd, 0, SEEK_END);
    bool released = left > 0 && ftruncate(fd, MAX(left - bytes, 0)) == 0;
    close_fd(&fd);
    store.has_reserve = false;
    return released;
}

/* The kernel reports a failed write once, and does not try it again. A checkpoint writes it all anew. */
static int mend_failed_sync(void)
{
    return store.sync_has_failed && store_empty_log() < 0 ? -EIO : 0;
}

int store_prepare_to_add(void)
{
    if (mend_failed_sync() < 0)
        return -EIO;
    if (store.has_reserve)
        return 0;
    int fd = openat(store.dir, RESERVE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    int error = fd < 0 ? errno : posix_fallocate(fd, 0, RESERVE_BYTES);
    close_fd(&fd);
    store.has_reserve = error == 0;
    return error ? tp_fail(ENOSPC, "the job store %s cannot take another job: %s", store_path(),
                           strerror(error))
                 : 0;
}

/* Copies the log into the database. SQLite syncs the log before that and the database after it, so a power
 * cut during a checkpoint undoes nothing. */
static int checkpoint(int mode, int *frames)
{
    sqlite3_busy_timeout(store.db, CHECKPOINT_BUSY_MS);
    int code = sqlite3_wal_checkpoint_v2(store.db, NULL, mode, frames, NULL);
    store.sync_has_failed |= code == SQLITE_IOERR && sqlite3_extended_errcode(store.db) == SQLITE_IOERR_FSYNC;
    sqlite3_busy_timeout(store.db, BUSY_MS);
    return code;
}

/* The reserve goes a step at a time: the log would fill all of it, and leave none for the next checkpoint. */
static int checkpoint_with_reserve(int mode, int *frames)
{
    int code;
    do
        code = checkpoint(mode, frames);
    while ((code == SQLITE_FULL || code == SQLITE_IOERR) && release_reserve(RESERVE_STEP_BYTES));
    return code;
}

/* After a checkpoint the log is written from its start again, in space that it already has. */
static bool make_room(void)
{
    int frames;
    /* A log that was empty is too short for this one transaction. */
    return checkpoint_with_reserve(SQLITE_CHECKPOINT_RESTART, &frames) == SQLITE_OK &&
           (frames > 0 || release_reserve(RESERVE_STEP_BYTES));
}

int store_empty_log(void)
{
    int code = checkpoint_with_reserve(SQLITE_CHECKPOINT_TRUNCATE, NULL);
    if (code == SQLITE_BUSY)
        return tp_fail(EBUSY, "another process is reading the job store %s", store_path());
    if (succeeds(code))
        store.is_synced = store.sync_has_failed = false;
    return store_check();
}

/* SQLite calls this after each commit that wrote something. It replaces SQLite's own checkpoints, which
 * would keep a failed sync to themselves. */
static int note_commit(void *context, sqlite3 *db, const char *name, int frames)
{
    (void)context, (void)db, (void)name;
    store.is_synced = false;
    if (frames >= CHECKPOINT_FRAMES)
        checkpoint(SQLITE_CHECKPOINT_PASSIVE, NULL);
    return SQLITE_OK;
}

bool store_is_synced(void)
{
    return store.is_synced;
}

/* Through SQLite's own descriptor, which also syncs the directory for a log that is new. */
static int sync_log(void)
{
    sqlite3_file *log = NULL;
    sqlite3_file_control(store.db, NULL, SQLITE_FCNTL_JOURNAL_POINTER, (void *)&log);
    if (!log || !log->pMethods || log->pMethods->xSync(log, SQLITE_SYNC_NORMAL) == SQLITE_OK)
        return 0;
    store.sync_has_failed = true;
    return tp_fail(EIO, "the job store %s cannot be synced: %m", store_path());
}

int store_sync(void)
{
    if (mend_failed_sync() < 0)
        return -EIO;
    int rc = store.is_synced ? 0 : sync_log();
    store.is_synced = rc == 0;
    return rc;
}

int sql_commit(void)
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

/* Opens the file by an unresolved /proc/self/fd path, because SQLite takes no path over 512 bytes. */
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
    for (; store.prepared; store.prepared = store.prepared->next) {
        sqlite3_finalize(store.prepared->prepared);
        store.prepared->prepared = NULL;
    }
    sqlite3_close(store.db);
    store.db = NULL;
    store.is_synced = false;
}

void store_close(void)
{
    disconnect();
    close_fd(&store.lock);
}

static void check_format(void)
{
    char detail[64];
    int64_t application = SQL("PRAGMA application_id");
    store.version = (int)SQL("PRAGMA user_version");
    snprintf(detail, sizeof detail, "format %d, where this one knows %d", store.version, store_version);
    if (!store.error && (application != STORE_APPLICATION_ID || store.version < 1))
        sql_refuse("is damaged", "it is not a job store");
    else if (!store.error && store.version > store_version)
        sql_refuse("is from a newer release", detail);
}

/* Accepts a store in an older format too, without migrating it. */
static int open_read_only(int dir)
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
    if (sql_next(check) && strcmp((const char *)sqlite3_column_text(check, 0), "ok") != 0)
        sql_refuse("is damaged", "its integrity check fails");
    sqlite3_reset(check);
}

/* The pool's directory may be as new as its store, and so may those above it. */
static void sync_ancestors(void)
{
    struct stat below, above;
    int dir = openat(store.dir, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fstat(store.dir, &below);
    while (dir >= 0 && fstat(dir, &above) == 0 && above.st_dev == below.st_dev &&
           above.st_ino != below.st_ino && fsync(dir) == 0) {
        int parent = openat(dir, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        close(dir);
        dir = parent;
        below = above;
    }
    close_fd(&dir);
}

/* EINVAL: the file system has no way to sync a directory. */
static bool sync_dir(void)
{
    return fsync(store.dir) == 0 || errno == EINVAL;
}

/* Builds the store under a temporary name, so that a store which exists is always whole. */
static int create_store(void)
{
    unlinkat(store.dir, NEW_STORE_FILE, 0);
    connect_to(NEW_STORE_FILE, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
    sql_script("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = FULL");
    migrate_from(0);
    store.version = store_version;
    sql_script("PRAGMA journal_mode = WAL");
    disconnect();
    /* Left by a store that somebody has removed, this would be replayed into the new one. */
    bool had_log = unlinkat(store.dir, STORE_FILE "-wal", 0) == 0;
    int rc = store_check();
    if (rc == 0 && ((had_log && !sync_dir()) ||
                    renameat(store.dir, NEW_STORE_FILE, store.dir, STORE_FILE) < 0 || !sync_dir()))
        rc = tp_fail(errno, "cannot create %s: %m", store_path());
    if (rc < 0)
        unlinkat(store.dir, NEW_STORE_FILE, 0);
    else
        sync_ancestors();
    return rc;
}

/* Read-only first: even closing a writable connection would change a store that has to be refused. */
static int inspect(int dir, bool verify)
{
    int rc = open_read_only(dir);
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
    int rc = inspect(dir, verify);
    if (rc == -ENOENT)
        rc = create_store();
    if (rc < 0)
        return rc;
    connect_to(STORE_FILE, SQLITE_OPEN_READWRITE);
    /* A commit survives the death of any process. It takes store_sync to survive a power cut. */
    sql_script("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY;"
               "PRAGMA secure_delete = ON");
    if (!store.error)
        sqlite3_wal_hook(store.db, note_commit, NULL);
    migrate_from(store.version);
    return store_check();
}

int store_open_to_read(int dir)
{
    /* The index of SQLite's log is shared memory, which two hosts cannot share. */
    int rc = tp_refuse_other_host(dir, STORE_LOCK);
    if (rc < 0)
        return rc;
    uint64_t deadline = tp_deadline(BUSY_MS);
    /* A pool of this release migrates the store before it listens. So if a pool was listening and the store
     * is still old, that pool is from an older release. */
    for (int pool = -1; (rc = open_read_only(dir)) == 0 && store.version < store_version;) {
        disconnect();
        if (pool >= 0)
            return tp_other_release();
        if ((pool = tp_connect(dir, TP_SUPERVISOR_SOCKET, SOCK_SEQPACKET)) >= 0)
            close(pool);
        else
            rc = store_open_to_write(dir, false, tp_deadline(100));
        store_close();
        if (rc < 0 && (rc != -EAGAIN || tp_now() > deadline))
            break;
    }
    return rc;
}
