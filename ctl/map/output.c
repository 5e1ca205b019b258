#include "map/output.h"

#include "cli/report.h"
#include "map/crashes.h"
#include "map/halt.h"
#include "map/progress.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    MOST_BUFFERED_BYTES = 16 << 20,
    MOST_BUFFERED_SPOOL_BYTES = 1 << 30,
};

/* Without a character that the cut would split. Valid until the next call. */
static struct bytes stderr_tail(const struct input *input, const struct map_reply *reply)
{
    static char copy[STDERR_TAIL_BYTES];
    struct bytes tail = reply->output[STREAM_ERR];
    int spool = reply->is_spooled[STREAM_ERR] ? open_spool(input->line, STREAM_ERR) : -1;
    uint64_t whole = spool < 0 ? tail.length : spool_bytes(input->line, STREAM_ERR);
    uint64_t cut = whole - MIN(whole, sizeof copy);
    if (spool >= 0) {
        ssize_t length = pread(spool, copy, sizeof copy, (off_t)cut);
        tail = (struct bytes){copy, (size_t)MAX(length, 0)};
        close(spool);
    } else if (cut) {
        tail = (struct bytes){tail.at + cut, sizeof copy};
    }
    for (int i = 0; cut && i < 3 && tail.length && (*tail.at & 0xc0) == 0x80; i++)
        tail = (struct bytes){tail.at + 1, tail.length - 1};
    return tail;
}

/* A worker that died may have left files that no reply mentions. */
static void remove_spools(const struct input *input, const tp_result *result)
{
    struct map_reply reply;
    bool has_reply = read_map_reply(result, &reply);
    for (enum stream stream = 0; stream < STREAMS; stream++)
        if (reply.is_spooled[stream] || !has_reply)
            remove_spool(input->line, stream);
}

static void print_command_output(struct output *output, struct input *input, const tp_result *result,
                                 bool is_wanted, struct outcome *outcome)
{
    struct record *record = &outcome->record;
    struct map_reply reply;
    bool has_reply = read_map_reply(result, &reply);
    record->reason = task_reason(result);
    record->started_ms = reply.started_ms;
    record->ended_ms = has_reply ? reply.ended_ms : record->ended_ms;
    /* Such output is in files from the start, so it outlives a worker. */
    if (!has_reply && output->work->options->buffers_lines)
        reply.is_spooled[STREAM_OUT] = reply.is_spooled[STREAM_ERR] = true;
    for (enum stream stream = 0; is_wanted && stream < STREAMS; stream++) {
        print_output(&output->printer, input, stream, reply.output[stream]);
        if (reply.is_spooled[stream] && !print_spool(&output->printer, input, stream) &&
            record->state == TP_OK) {
            record->state = TP_FAILED;
            record->code = STATUS_FAILED;
            record->reason = "its output could not be read back from its temporary file";
        }
        end_output(&output->printer, stream);
    }
    if (record->state != TP_OK && output->printer.results)
        outcome->stderr_tail = stderr_tail(input, &reply);
    remove_spools(input, result);
}

static void record_input(struct output *output, const struct input *input, struct outcome *outcome)
{
    const struct work *work = output->work;
    if (work->command && !input->refusal)
        outcome->record.argv = words_for(work, input);
    outcome->record.cwd = work->command ? work->command->cwd.at : NULL;
    add_results(output->printer.results, input, outcome);
}

static void finish_input(struct output *output, struct input *input, const tp_result *result)
{
    struct printer *printer = &output->printer;
    /* What was cut short by map's own end is no result, and would come a second time with --resume. */
    bool is_abandoned = output->is_abandoning && result->outcome == TP_CANCELLED;
    struct outcome outcome = {.record = {
                                  .id = input->line,
                                  .state = (int)result->outcome,
                                  .code = result->code,
                                  .signal = result->signal,
                                  .reason = input->refusal,
                                  .attempts = input->retries + 1,
                                  .submitted_ms = input->submitted_ms,
                                  .ended_ms = input->ended_ms,
                              }};
    const struct record *record = &outcome.record;
    if (output->work->command && !input->refusal) {
        print_command_output(output, input, result, !is_abandoned, &outcome);
    } else if (!is_abandoned) {
        print_output(printer, input, STREAM_OUT, (struct bytes){result->data, result->len});
        end_output(printer, STREAM_OUT);
    }
    if (printer->results)
        record_input(output, input, &outcome);

    if (record->state == TP_OK) {
        count_ok(input);
        if (record->reason && !printer->results)
            remark_on(input, record->reason);
    } else if (is_abandoned) {
        count_abandoned(input);
    } else {
        flush_printer(printer);
        count_bad(input, record);
        if (input->crash_report)
            print_bytes(printer, STREAM_ERR, describe_crash(input->line, input->crash_report));
    }
}

void discard_attempt(struct output *output, struct input *input, const tp_result *result)
{
    if (output->work->command)
        remove_spools(input, result);
    free(input->crash_report);
    input->crash_report = NULL;
}

bool follow_input(struct output *output, struct input *input)
{
    return (!output->keeps_order || input == STAILQ_FIRST(&output->order)) && !output->is_abandoning &&
           print_new_lines(&output->printer, input);
}

void open_output(struct output *output, const struct work *work, struct results *results)
{
    *output = (struct output){.work = work,
                              .printer = {.options = work->options, .results = results},
                              .keeps_order = work->options->keeps_order};
    STAILQ_INIT(&output->order);
}

static uint64_t buffered_size(const struct input *input)
{
    return sizeof *input + input->item_count * sizeof *input->items + input->length + input->result.len +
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
    output->buffered_count += input->item_count;
    output->buffered_bytes += buffered_size(input);
    output->buffered_spool_bytes += input->spooled_bytes;
}

static void finish_buffered(struct output *output)
{
    for (struct input *input; (input = STAILQ_FIRST(&output->order)) && input->is_buffered;
         free_input(input)) {
        STAILQ_REMOVE_HEAD(&output->order, in_order);
        finish_input(output, input, &input->result);
        output->buffered_count -= input->item_count;
        output->buffered_bytes -= buffered_size(input);
        output->buffered_spool_bytes -= input->spooled_bytes;
        free((void *)input->result.data);
    }
}

void expect_input(struct output *output, struct input *input)
{
    if (output->printer.results)
        input->submitted_ms = unix_ms();
    if (output->keeps_order)
        STAILQ_INSERT_TAIL(&output->order, input, in_order);
}

void deliver_input(struct output *output, struct input *input, const tp_result *result)
{
    if (output->printer.results)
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
