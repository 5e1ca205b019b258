/* The handler runs in workers, and the rest in `tpctl map` too. A reply is the reason and its NUL, a
 * reply_head, and the streams that are not spooled. */
#include "map/map_task.h"

#include "cli/link.h"
#include "cli/report.h"
#include "cli/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPOOL_PREFIX "map-"

enum { SPOOLED = UINT16_MAX };

struct reply_head {
    int64_t started_ms;
    uint32_t took_ms;
    uint16_t lengths[STREAMS]; /* or SPOOLED */
};
_Static_assert(1 + sizeof(struct reply_head) <= 24,
               "a reply with no output must fit in its slot, which cannot fail");

struct capture {
    int dir, scratch;
    struct spool_id spool_id;
    struct buffer buffered[STREAMS];
    int spools[STREAMS];
};

const char *spool_name(struct spool_id spool_id, enum stream stream, char name[SPOOL_NAME_BYTES])
{
    snprintf(name, SPOOL_NAME_BYTES, SPOOL_PREFIX "%" PRIx64 "-%" PRIu64 ".%s", spool_id.owner, spool_id.line,
             stream == STREAM_OUT ? "out" : "err");
    return name;
}

/* An owner is a locked byte of the directory, so the kernel knows when it has died, in any pid namespace. */
static struct flock owner_lock(uint64_t owner, short type)
{
    return (struct flock){.l_type = type, .l_start = (off_t)owner, .l_len = 1};
}

uint64_t become_spool_owner(int scratch)
{
    uint64_t owner = random_token();
    struct flock lock = owner_lock(owner, F_RDLCK);
    fcntl(scratch, F_OFD_SETLK, &lock);
    return owner;
}

static bool has_died(int scratch, uint64_t owner)
{
    struct flock lock = owner_lock(owner, F_WRLCK);
    return fcntl(scratch, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

void sweep_spools(int scratch)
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

/* Moves what is held of a stream to its spool file. False sets errno. */
static bool spill(struct capture *capture, enum stream stream)
{
    char name[SPOOL_NAME_BYTES];
    if (capture->scratch < 0 && (capture->scratch = open_subdir(capture->dir, SCRATCH_DIR)) < 0)
        return false;
    int spool = openat(capture->scratch, spool_name(capture->spool_id, stream, name),
                       O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (spool < 0)
        return false;
    fchmod(spool, 0600);
    capture->spools[stream] = spool;
    size_t length = capture->buffered[stream].length;
    capture->buffered[stream].length = 0;
    return write_all(spool, capture->buffered[stream].at, length);
}

static bool capture_output(void *context, enum stream stream, const char *bytes, size_t length)
{
    struct capture *capture = context;
    if (capture->spools[stream] < 0 && capture->buffered[stream].length + length < SPOOLED) {
        buffer_add(&capture->buffered[stream], bytes, length);
        return true;
    }
    return (capture->spools[stream] >= 0 || spill(capture, stream)) &&
           write_all(capture->spools[stream], bytes, length);
}

static int send_reply(tp_task *task, const struct capture *capture, struct reply_head head,
                      const char *reason)
{
    struct buffer reply = {0};
    for (enum stream stream = 0; stream < STREAMS; stream++)
        head.lengths[stream] =
            capture->spools[stream] >= 0 ? SPOOLED : (uint16_t)capture->buffered[stream].length;
    buffer_add_string(&reply, reason);
    buffer_add(&reply, &head, sizeof head);
    for (enum stream stream = 0; stream < STREAMS; stream++)
        buffer_add(&reply, capture->buffered[stream].at, capture->buffered[stream].length);
    int rc = tp_reply(task, reply.at, reply.length);
    buffer_free(&reply);
    return rc;
}

/* With shared memory full the output goes by way of the disk, and only the reason is dropped. If the disk is
 * full too, the first reply's error fails the task. */
static void reply(tp_task *task, struct capture *capture, struct reply_head head, const char *reason)
{
    if (send_reply(task, capture, head, reason) == 0)
        return;
    for (enum stream stream = 0; stream < STREAMS; stream++)
        if (capture->buffered[stream].length && !spill(capture, stream))
            return;
    send_reply(task, capture, head, "");
}

static void end_capture(struct capture *capture)
{
    for (enum stream stream = 0; stream < STREAMS; stream++) {
        buffer_free(&capture->buffered[stream]);
        close_fd(&capture->spools[stream]);
    }
    if (capture->scratch < 0)
        return;
    if (has_died(capture->scratch, capture->spool_id.owner))
        sweep_spools(capture->scratch);
    close(capture->scratch);
}

int handle_map(tp_task *task, const void *in, size_t len, void *arg)
{
    struct capture capture = {.dir = *(const int *)arg, .scratch = -1, .spools = {-1, -1}};
    struct bytes input = {in, len};
    struct command command;
    struct ending ending = {.code = STATUS_CANNOT_EXECUTE, .reason = "the task holds no command"};
    struct reply_head head = {.started_ms = unix_ms()};
    struct map_request request;
    if (bytes_take_copy(&input, &request, sizeof request) && command_unpack(input, &command)) {
        capture.spool_id = request.spool_id;
        run_in_worker(
            task,
            &(struct run){&command, request.limit_ms, request.kills_leftovers, capture_output, &capture},
            &ending);
    }
    int64_t took_ms = unix_ms() - head.started_ms;
    head.took_ms = took_ms > 0 ? (uint32_t)took_ms : 0;
    reply(task, &capture, head, ending.reason);
    end_capture(&capture);
    return end_task_as(task, &ending);
}

bool read_map_reply(const tp_result *result, struct map_reply *reply)
{
    struct bytes rest = {result->data, result->len}, reason;
    struct reply_head head;
    *reply = (struct map_reply){0};
    if (rest.length == 0 || !bytes_take(&rest, strnlen(rest.at, rest.length) + 1, &reason) ||
        !bytes_take_copy(&rest, &head, sizeof head))
        return false;
    reply->started_ms = head.started_ms;
    reply->ended_ms = head.started_ms + head.took_ms;
    for (enum stream stream = 0; stream < STREAMS; stream++) {
        reply->is_spooled[stream] = head.lengths[stream] == SPOOLED;
        if (!reply->is_spooled[stream])
            bytes_take(&rest, head.lengths[stream], &reply->output[stream]);
    }
    return true;
}
