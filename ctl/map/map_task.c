/* The handler runs in workers, and the rest in `tpctl map` too. A reply is the reason and its NUL, a
 * reply_head, and the streams that are not spooled. */
#include "map/map_task.h"

#include "cli/report.h"
#include "cli/text.h"

#include <string.h>

enum { SPOOLED = UINT16_MAX };

struct reply_head {
    int64_t started_ms;
    uint32_t took_ms;
    uint16_t lengths[STREAMS]; /* or SPOOLED */
};
_Static_assert(1 + sizeof(struct reply_head) <= 24,
               "a reply with no output must fit in its slot, which cannot fail");

struct capture {
    struct spool_writer writer;
    struct buffer buffered[STREAMS];
};

/* Moves what is held of a stream to its spool file. False sets errno. */
static bool spill(struct capture *capture, enum stream stream)
{
    int spool = create_spool(&capture->writer, stream);
    if (spool < 0)
        return false;
    size_t length = capture->buffered[stream].length;
    capture->buffered[stream].length = 0;
    return write_all(spool, capture->buffered[stream].at, length);
}

static bool capture_output(void *context, enum stream stream, const char *bytes, size_t length)
{
    struct capture *capture = context;
    if (capture->writer.files[stream] < 0 && capture->buffered[stream].length + length < SPOOLED) {
        buffer_add(&capture->buffered[stream], bytes, length);
        return true;
    }
    return (capture->writer.files[stream] >= 0 || spill(capture, stream)) &&
           write_all(capture->writer.files[stream], bytes, length);
}

static int send_reply(tp_task *task, const struct capture *capture, struct reply_head head,
                      const char *reason)
{
    struct buffer reply = {0};
    for (enum stream stream = 0; stream < STREAMS; stream++)
        head.lengths[stream] =
            capture->writer.files[stream] >= 0 ? SPOOLED : (uint16_t)capture->buffered[stream].length;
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

int handle_map(tp_task *task, const void *in, size_t len, void *arg)
{
    struct capture capture = {.writer = {.pool_dir = *(const int *)arg, .scratch = -1, .files = {-1, -1}}};
    struct bytes input = {in, len};
    struct command command;
    struct ending ending = {.code = STATUS_CANNOT_EXECUTE, .reason = "the task holds no command"};
    struct reply_head head = {.started_ms = unix_ms()};
    struct map_request request;
    if (bytes_take_copy(&input, &request, sizeof request) && command_unpack(input, &command)) {
        capture.writer.id = request.spool_id;
        run_in_worker(
            task,
            &(struct run){&command, request.limit_ms, request.kills_leftovers, .capture = capture_output,
                          .context = &capture},
            &ending);
    }
    int64_t took_ms = unix_ms() - head.started_ms;
    head.took_ms = took_ms > 0 ? (uint32_t)took_ms : 0;
    reply(task, &capture, head, ending.reason);
    /* The time that map takes to accept the files is not the command's. */
    tp_task_set_limit(task, 0);
    hand_over_spools(&capture.writer);
    for (enum stream stream = 0; stream < STREAMS; stream++)
        buffer_free(&capture.buffered[stream]);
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
