#include "map/spool.h"

#include "cli/link.h"
#include "cli/report.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPOOL_PREFIX "map-"

/* ---- Named files ---- */

static struct {
    int scratch;
    uint64_t owner;
} named = {.scratch = -1};

/* The kinds of file besides the streams. */
enum { BLOCK = STREAMS, BAD_COUNT };

/* Valid until the next call. */
static const char *spool_name(uint64_t owner, uint64_t line, unsigned kind)
{
    static const char *const endings[] = {"out", "err", [BLOCK] = "in", [BAD_COUNT] = "bad"};
    static char name[48];
    snprintf(name, sizeof name, SPOOL_PREFIX "%" PRIx64 "-%" PRIu64 ".%s", owner, line, endings[kind]);
    return name;
}

/* An owner is a locked byte of the directory, so the kernel knows when it has died, in any pid namespace. */
static struct flock owner_lock(uint64_t owner, short type)
{
    return (struct flock){.l_type = type, .l_start = (off_t)owner, .l_len = 1};
}

static bool has_died(int scratch, uint64_t owner)
{
    struct flock lock = owner_lock(owner, F_WRLCK);
    return fcntl(scratch, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

/* Removes the files whose owner has died. One that holds its lock through `scratch` itself counts as dead. */
static void sweep_spools(int scratch)
{
    struct dirent **entries = NULL;
    for (int count = scandirat(scratch, ".", &entries, NULL, NULL); count-- > 0; free(entries[count])) {
        const char *name = entries[count]->d_name;
        if (strncmp(name, SPOOL_PREFIX, strlen(SPOOL_PREFIX)) == 0 &&
            has_died(scratch, strtoull(name + strlen(SPOOL_PREFIX), NULL, 16)))
            unlinkat(scratch, name, 0);
    }
    free(entries);
}

uint64_t use_named_spools(int pool_dir)
{
    if ((named.scratch = open_subdir(pool_dir, SCRATCH_DIR)) < 0)
        die(STATUS_FAILED, "cannot create a directory in the pool's: %m");
    sweep_spools(named.scratch);
    struct flock lock = owner_lock(named.owner = random_token(), F_RDLCK);
    fcntl(named.scratch, F_OFD_SETLK, &lock);
    return named.owner;
}

static int open_named(int scratch, struct spool_id id, unsigned kind, int flags)
{
    int file = openat(scratch, spool_name(id.owner, id.line, kind), flags | O_CLOEXEC, 0600);
    if (file >= 0 && flags & O_CREAT)
        fchmod(file, 0600);
    return file;
}

static int scratch_of(struct spool_writer *writer)
{
    if (writer->scratch < 0)
        writer->scratch = open_subdir(writer->pool_dir, SCRATCH_DIR);
    return writer->scratch;
}

static int create_named(struct spool_writer *writer, enum stream stream)
{
    return scratch_of(writer) < 0
               ? -1
               : open_named(writer->scratch, writer->id, stream, O_WRONLY | O_CREAT | O_TRUNC);
}

bool spool_block(uint64_t line, struct bytes block)
{
    if (named.scratch < 0)
        return false;
    int file =
        open_named(named.scratch, (struct spool_id){named.owner, line}, BLOCK, O_WRONLY | O_CREAT | O_TRUNC);
    bool is_written = file >= 0 && write_all(file, block.at, block.length);
    close_fd(&file);
    if (!is_written)
        remove_spooled_block(line);
    return is_written;
}

int open_spooled_block(struct spool_writer *writer)
{
    return open_named(scratch_of(writer), writer->id, BLOCK, O_RDONLY);
}

void remove_spooled_block(uint64_t line)
{
    unlinkat(named.scratch, spool_name(named.owner, line, BLOCK), 0);
}

/* The count is the file's size, since appending needs no lock. */
void add_to_bad_count(struct spool_writer *writer, uint32_t inputs)
{
    char *marks = must(calloc(inputs, 1));
    int file = open_named(scratch_of(writer), (struct spool_id){writer->id.owner, 0}, BAD_COUNT,
                          O_WRONLY | O_CREAT | O_APPEND);
    write_all(file, marks, inputs);
    close_fd(&file);
    free(marks);
}

uint64_t read_bad_count(struct spool_writer *writer)
{
    struct stat about;
    const char *name = spool_name(writer->id.owner, 0, BAD_COUNT);
    return fstatat(scratch_of(writer), name, &about, 0) == 0 ? (uint64_t)about.st_size : 0;
}

void remove_bad_count(void)
{
    if (named.scratch >= 0)
        unlinkat(named.scratch, spool_name(named.owner, 0, BAD_COUNT), 0);
}

/* ---- Nameless files ---- */

/* One message has all of a task's descriptors. So a worker that finds the socket full waits only for map to
 * collect tasks that end without it. With --line-buffer they come one by one, and map keeps asking. */
struct parcel {
    uint64_t line;
    uint32_t has[STREAMS];
};

struct held_spool {
    TAILQ_ENTRY(held_spool) link;
    uint64_t line;
    enum stream stream;
    int file;
};

enum { RECEIVER, SENDER };
static int channel[2] = {-1, -1};
static TAILQ_HEAD(held_spools, held_spool) held = TAILQ_HEAD_INITIALIZER(held);
static size_t held_count, most_held = SIZE_MAX;

void use_nameless_spools(void)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) < 0)
        die(STATUS_FAILED, "cannot start a private pool: %m");
    fcntl(channel[RECEIVER], F_SETFL, O_NONBLOCK);
    /* Commands get the limit that map was started with. Most descriptors are left for those under way. */
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    most_held = limit.rlim_cur / 4;
}

/* The number stays taken, since workers keep whatever has the number of an inherited descriptor. */
void drop_spool_receiver(void)
{
    if (channel[RECEIVER] >= 0)
        dup3(channel[SENDER], channel[RECEIVER], O_CLOEXEC);
}

/* On disk if there is a writable directory, and else in memory. */
static int create_nameless(void)
{
    const char *directory = getenv("TMPDIR");
    char path[PATH_MAX];
    if (!directory || *directory != '/')
        directory = "/tmp";
    int file = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (file < 0 && errno == EOPNOTSUPP) {
        snprintf(path, sizeof path, "%s/tpool-map-XXXXXX", directory);
        if ((file = mkostemp(path, O_CLOEXEC)) >= 0)
            unlink(path);
    }
    return file < 0 ? memfd_create("tpool-map", MFD_CLOEXEC) : file;
}

void share_spools(struct spool_writer *writer)
{
    struct parcel parcel = {.line = writer->id.line};
    int files[STREAMS];
    size_t count = 0;
    for (enum stream stream = 0; stream < STREAMS; stream++) {
        if (writer->files[stream] < 0 || writer->is_shared[stream])
            continue;
        parcel.has[stream] = writer->is_shared[stream] = true;
        files[count++] = writer->files[stream];
    }
    if (count && writer->pool_dir < 0)
        tp_send_with_fds(channel[SENDER], &parcel, sizeof parcel, NULL, 0, files, count);
}

static bool receive_parcel(void)
{
    struct parcel parcel;
    int files[STREAMS], *file = files;
    size_t count = STREAMS;
    ssize_t length = tp_receive_with_fds(channel[RECEIVER], &parcel, sizeof parcel, NULL, 0, files, &count);
    for (enum stream stream = 0; length == sizeof parcel && stream < STREAMS; stream++) {
        if (!parcel.has[stream])
            continue;
        struct held_spool *spool = must(malloc(sizeof *spool));
        *spool = (struct held_spool){.line = parcel.line, .stream = stream, .file = *file++};
        TAILQ_INSERT_TAIL(&held, spool, link);
        held_count++;
    }
    return length > 0 || length == -EMFILE;
}

static bool is_spool_of(const struct held_spool *spool, uint64_t line, enum stream stream)
{
    return spool->line == line && spool->stream == stream;
}

/* From both ends, since the one wanted is among the newest, or with -k among the oldest. */
static struct held_spool *find_held(uint64_t line, enum stream stream)
{
    struct held_spool *old = TAILQ_FIRST(&held), *young = TAILQ_LAST(&held, held_spools);
    for (; old; old = TAILQ_NEXT(old, link), young = TAILQ_PREV(young, held_spools, link))
        if (is_spool_of(old, line, stream) || is_spool_of(young, line, stream))
            return is_spool_of(old, line, stream) ? old : young;
    return NULL;
}

/* What is not wanted yet stays in the socket, where it takes none of map's descriptors. */
static struct held_spool *obtain_held(uint64_t line, enum stream stream)
{
    struct held_spool *spool;
    while (!(spool = find_held(line, stream)) && receive_parcel())
        continue;
    return spool;
}

bool holds_many_spools(void)
{
    return held_count > most_held;
}

/* ---- Either kind ---- */

int create_spool(struct spool_writer *writer, enum stream stream)
{
    return writer->files[stream] = writer->pool_dir < 0 ? create_nameless() : create_named(writer, stream);
}

void hand_over_spools(struct spool_writer *writer)
{
    share_spools(writer);
    for (enum stream stream = 0; stream < STREAMS; stream++)
        close_fd(&writer->files[stream]);
    if (writer->scratch >= 0 && has_died(writer->scratch, writer->id.owner))
        sweep_spools(writer->scratch);
    close_fd(&writer->scratch);
}

int open_spool(uint64_t line, enum stream stream)
{
    if (named.scratch >= 0)
        return open_named(named.scratch, (struct spool_id){named.owner, line}, stream, O_RDWR);
    const struct held_spool *spool = obtain_held(line, stream);
    return spool ? fcntl(spool->file, F_DUPFD_CLOEXEC, 0) : -1;
}

uint64_t spool_bytes(uint64_t line, enum stream stream)
{
    struct stat about;
    int file = open_spool(line, stream);
    uint64_t bytes = file >= 0 && fstat(file, &about) == 0 ? (uint64_t)about.st_size : 0;
    close_fd(&file);
    return bytes;
}

void remove_spool(uint64_t line, enum stream stream)
{
    struct held_spool *spool;
    if (named.scratch >= 0) {
        unlinkat(named.scratch, spool_name(named.owner, line, stream), 0);
    } else if ((spool = obtain_held(line, stream))) {
        TAILQ_REMOVE(&held, spool, link);
        held_count--;
        close(spool->file);
        free(spool);
    }
}
