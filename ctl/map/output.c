#include "map/output.h"

#include "cli/report.h"
#include "map/crashes.h"
#include "map/halt.h"
#include "map/progress.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 65536,
    MOST_BUFFERED_BYTES = 16 << 20,
    MOST_BUFFERED_SPOOL_BYTES = 1 << 30,
};

/* A reader that has gone did not want the rest, and nor did a caller that closed stderr. After any other
 * error, output is missing that somebody did want. */
static void note_error(struct output *output, enum stream stream, int error)
{
    output->errors[stream] = error;
    start_own_line();
    if (error == EPIPE) {
        halt_for_closed_output();
    } else if (stream == STREAM_OUT || error != EBADF) {
        output->has_lost_some = true;
        if (error != EINTR)
            complain("cannot write the output: %s", strerror(error));
        halt_with_status(STATUS_FAILED);
    }
}

static void write_stream(struct output *output, enum stream stream, struct bytes bytes)
{
    int fd = stream == STREAM_OUT ? STDOUT_FILENO : STDERR_FILENO;
    if (bytes.length == 0 || output->errors[stream])
        return;
    hide_progress();
    if (write_unless_overdue(fd, bytes) < bytes.length)
        note_error(output, stream, errno);
    note_written(fd, bytes.at[bytes.length - 1]);
}

/* Output first, so that --resume never skips an input whose output was not written. */
void flush_output(struct output *output)
{
    write_stream(output, STREAM_OUT, bytes_of(output->waiting));
    output->waiting.length = 0;
    if (output->results && output->has_lost_some)
        drop_unflushed_results(output->results);
    else if (output->results)
        flush_results(output->results);
}

static void print_bytes(struct output *output, enum stream stream, struct bytes bytes)
{
    if (bytes.length == 0)
        return;
    if (stream == STREAM_ERR || output->waiting.length + bytes.length > BLOCK_BYTES)
        flush_output(output);
    if (stream == STREAM_OUT && bytes.length < BLOCK_BYTES)
        buffer_add(&output->waiting, bytes.at, bytes.length);
    else
        write_stream(output, stream, bytes);
}

/* False if the file cannot be read. */
static bool print_spool(struct output *output, const struct input *input, enum stream stream)
{
    static char block[BLOCK_BYTES];
    int spool = open_spool(input->line, stream);
    if (spool < 0)
        return false;
    ssize_t length = 0;
    while (!output->errors[stream] && (length = read(spool, block, sizeof block)) > 0)
        print_bytes(output, stream, (struct bytes){block, (size_t)length});
    close(spool);
    return length >= 0;
}

static void print_command_output(struct output *output, const struct input *input, const tp_result *result,
                                 bool is_wanted, struct record *record)
{
    struct map_reply reply;
    bool has_reply = read_map_reply(result, &reply);
    record->reason = task_reason(result);
    record->started_ms = reply.started_ms;
    record->ended_ms = has_reply ? reply.ended_ms : record->ended_ms;
    for (enum stream stream = 0; stream < STREAMS; stream++) {
        if (is_wanted)
            print_bytes(output, stream, reply.output[stream]);
        if (is_wanted && reply.is_spooled[stream] && !print_spool(output, input, stream) &&
            record->state == TP_OK) {
            record->state = TP_FAILED;
            record->code = STATUS_FAILED;
            record->reason = "its output could not be read back from its temporary file";
        }
        /* A worker that died may have left files that no reply mentions. */
        if (reply.is_spooled[stream] || !has_reply)
            remove_spool(input->line, stream);
    }
}

/* Adds a newline if the reply lacks one, so that replies do not run together. */
static void print_handler_reply(struct output *output, const tp_result *result)
{
    struct bytes reply = {result->data, result->len};
    print_bytes(output, STREAM_OUT, reply);
    if (reply.length && reply.at[reply.length - 1] != '\n')
        print_bytes(output, STREAM_OUT, (struct bytes){"\n", 1});
}

static void record_input(struct output *output, const struct input *input, struct record *record)
{
    const struct work *work = output->work;
    if (work->command && !input->refusal)
        record->argv = words_for(work, input);
    record->cwd = work->command ? work->command->cwd.at : NULL;
    add_result(output->results, record, text_of(input), work->command ? NULL : work->handler);
}

static void finish_input(struct output *output, const struct input *input, const tp_result *result)
{
    /* What was cut short by map's own end is no result, and would come a second time with --resume. */
    bool is_abandoned = output->is_abandoning && result->outcome == TP_CANCELLED;
    struct record record = {
        .id = input->line,
        .state = (int)result->outcome,
        .code = result->code,
        .signal = result->signal,
        .reason = input->refusal,
        .attempts = 1,
        .submitted_ms = input->submitted_ms,
        .ended_ms = input->ended_ms,
    };
    if (output->work->command && !input->refusal)
        print_command_output(output, input, result, !is_abandoned, &record);
    else if (!is_abandoned)
        print_handler_reply(output, result);
    if (output->results)
        record_input(output, input, &record);

    if (record.state == TP_OK) {
        count_ok();
        if (record.reason && !output->results)
            remark_on(input->line, text_of(input), record.reason);
    } else if (is_abandoned) {
        count_abandoned();
    } else {
        flush_output(output);
        count_bad(&record, text_of(input));
        if (input->crash_report)
            print_bytes(output, STREAM_ERR, describe_crash(input->line, input->crash_report));
    }
}

static uint64_t buffered_size(const struct input *input)
{
    return sizeof *input + input->length + input->result.len +
           (input->crash_report ? strlen(input->crash_report) : 0);
}

/* Keeps a copy of a result until its turn to print, so that the pool gets its slot and shared memory back. */
static void buffer_result(struct output *output, struct input *input, const tp_result *result)
{
    struct map_reply reply = {0};
    input->is_buffered = true;
    input->result = *result;
    input->result.data = result->len ? memcpy(must(malloc(result->len)), result->data, result->len) : NULL;
    if (output->work->command)
        read_map_reply(result, &reply);
    for (enum stream stream = 0; stream < STREAMS; stream++)
        if (reply.is_spooled[stream])
            input->spooled_bytes += spool_bytes(input->line, stream);
    output->buffered_count++;
    output->buffered_bytes += buffered_size(input);
    output->buffered_spool_bytes += input->spooled_bytes;
}

static void finish_buffered(struct output *output)
{
    for (struct input *input; (input = STAILQ_FIRST(&output->order)) && input->is_buffered;
         free_input(input)) {
        STAILQ_REMOVE_HEAD(&output->order, in_order);
        finish_input(output, input, &input->result);
        output->buffered_count--;
        output->buffered_bytes -= buffered_size(input);
        output->buffered_spool_bytes -= input->spooled_bytes;
        free((void *)input->result.data);
    }
}

void expect_input(struct output *output, struct input *input)
{
    if (output->results)
        input->submitted_ms = unix_ms();
    if (output->keeps_order)
        STAILQ_INSERT_TAIL(&output->order, input, in_order);
}

void deliver_input(struct output *output, struct input *input, const tp_result *result)
{
    if (output->results)
        input->ended_ms = unix_ms();
    if (output->keeps_order && input != STAILQ_FIRST(&output->order)) {
        buffer_result(output, input, result);
        return;
    }
    finish_input(output, input, result);
    forget_input(output, input);
}

void forget_input(struct output *output, struct input *input)
{
    if (output->keeps_order) {
        STAILQ_REMOVE(&output->order, input, input, in_order);
        finish_buffered(output);
    }
    free_input(input);
}

bool is_backed_up(const struct output *output)
{
    return output->buffered_bytes > MOST_BUFFERED_BYTES ||
           output->buffered_spool_bytes > MOST_BUFFERED_SPOOL_BYTES || holds_many_spools();
}
