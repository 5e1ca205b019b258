/* The demo's client. It has the pool compress the files named on stdin, a piece a task, and checks each
 * reply by inflating it. Its last line is "totals FILES TASKS BYTES PACKED_BYTES UNREADABLE SECONDS".
 *
 *     find /usr/include -type f -print0 | demo_client [--faults | --alone]
 *
 * --faults mixes in tasks that crash. --alone does the same work with no pool, for comparison. */
#include <tpool.h>

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

enum { PIECE_BYTES = 256 << 10, IN_FLIGHT = 16, FAULTS = 2, PIECES_BETWEEN_FAULTS = 100, MOST_SECONDS = 20 };

struct piece {
    tp_id id; /* 0 unless it is in the pool */
    size_t len;
    Bytef bytes[PIECE_BYTES];
};

static tp_pool *pool;
static struct piece pieces[IN_FLIGHT];
static size_t files, tasks, bytes, packed_bytes, unreadable;
static tp_id faults[FAULTS];
static size_t faults_sent, faults_wanted;
static double started_s;

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool is_out_of_time(void)
{
    return now_s() - started_s > MOST_SECONDS;
}

static tp_id submit(const char *handler, const void *in, size_t len)
{
    tp_id id;
    int rc = tp_submit(pool, handler, in, len, NULL, &id);
    if (rc < 0)
        errx(1, "cannot submit to %s: %s", handler, strerror(-rc));
    return id;
}

static tp_result await_outcome(tp_id id, enum tp_outcome expected)
{
    tp_result result;
    int rc = tp_wait(pool, id, -1, &result);
    if (rc < 0)
        errx(1, "cannot wait for a task: %s", strerror(-rc));
    if (result.outcome != expected)
        errx(1, "a task has outcome %d in place of %d (code %d, signal %d)", result.outcome, expected,
             result.code, result.signal);
    return result;
}

static void check_reply(const struct piece *piece, const void *packed, size_t packed_len)
{
    static Bytef inflated[PIECE_BYTES];
    uLongf len = sizeof inflated;
    if (uncompress(inflated, &len, packed, packed_len) != Z_OK || len != piece->len ||
        memcmp(inflated, piece->bytes, len) != 0)
        errx(1, "a reply does not inflate to its input");
    bytes += len;
    packed_bytes += packed_len;
}

static void collect(struct piece *piece)
{
    if (!piece->id)
        return;
    tp_result result = await_outcome(piece->id, TP_OK);
    check_reply(piece, result.data, result.len);
    tp_release(pool, piece->id);
    piece->id = 0;
}

static void compress_here(const struct piece *piece)
{
    static Bytef packed[2 * PIECE_BYTES];
    uLongf packed_len = sizeof packed;
    if (compress(packed, &packed_len, piece->bytes, piece->len) != Z_OK)
        errx(1, "zlib is out of memory");
    check_reply(piece, packed, packed_len);
}

static void send_damaged_record(void)
{
    size_t record[8] = {SIZE_MAX / 2};
    faults[faults_sent++] = submit("checksum-record", record, sizeof record);
}

static void report_faults(void)
{
    while (faults_sent < faults_wanted)
        send_damaged_record();
    for (size_t i = 0; i < faults_sent; i++) {
        int signal = await_outcome(faults[i], TP_CRASHED).signal;
        printf("client %d: a checksum-record task crashed with signal %d (%s)\n", getpid(), signal,
               strsignal(signal));
        tp_release(pool, faults[i]);
    }
}

/* Returns whether the file could be read. An empty one is a task too. */
static bool compress_file(FILE *file)
{
    for (bool is_first = true; !feof(file) && !is_out_of_time(); is_first = false) {
        struct piece *piece = &pieces[tasks % IN_FLIGHT];
        collect(piece);
        piece->len = fread(piece->bytes, 1, PIECE_BYTES, file);
        if (ferror(file))
            return false;
        if (piece->len == 0 && !is_first)
            break;
        if (pool)
            piece->id = submit("deflate", piece->bytes, piece->len);
        else
            compress_here(piece);
        if (++tasks % PIECES_BETWEEN_FAULTS == 0 && faults_sent < faults_wanted)
            send_damaged_record();
    }
    return true;
}

int main(int argc, char **argv)
{
    bool is_alone = argc == 2 && strcmp(argv[1], "--alone") == 0;
    faults_wanted = argc == 2 && strcmp(argv[1], "--faults") == 0 ? FAULTS : 0;
    if (argc > 1 && !is_alone && !faults_wanted)
        errx(2, "usage: find FOLDER -type f -print0 | demo_client [--faults | --alone]");
    if (!is_alone && tp_open(NULL, &pool) < 0)
        errx(1, "%s", tp_last_error());

    char *path = NULL;
    started_s = now_s();
    for (size_t room = 0; !is_out_of_time() && getdelim(&path, &room, '\0', stdin) > 0;) {
        FILE *file = fopen(path, "rbe");
        if (file && compress_file(file))
            files++;
        else
            unreadable++;
        if (file)
            fclose(file);
    }
    free(path);
    if (is_out_of_time())
        printf("client %d: stopping after %d seconds, with the rest left unread\n", getpid(), MOST_SECONDS);
    for (size_t i = 0; i < IN_FLIGHT; i++)
        collect(&pieces[i]);
    report_faults();
    printf("totals %zu %zu %zu %zu %zu %.6f\n", files, tasks, bytes, packed_bytes, unreadable,
           now_s() - started_s);
    if (pool)
        tp_close(pool);
    return 0;
}
