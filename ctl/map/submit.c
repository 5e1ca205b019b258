#include "map/submit.h"

#include <string.h>

/* A running pool's shared memory is everybody's, and may be small. */
enum { MOST_SHARED_BLOCK_BYTES = 4 << 20 };

static struct map_request request_for(const struct work *work, const struct input *input)
{
    const struct map_options *options = work->options;
    bool has_block_in_task = options->block_bytes && !input->is_block_spooled;
    return (struct map_request){
        .spool_id = {work->owner, input->line},
        .limit_ms = options->limit_ms,
        .kills_leftovers = options->kills_leftovers,
        .stdin_from = has_block_in_task         ? STDIN_IN_TASK
                      : input->is_block_spooled ? STDIN_SPOOLED
                                                : STDIN_NONE,
        .block_bytes = has_block_in_task ? (uint32_t)text_of(input).length : 0,
        /* With -k, a command that waited for its turn to be printed would not run in parallel. */
        .delivery = !options->buffers_lines ? DELIVER_AT_END
                    : options->keeps_order  ? DELIVER_LIVE
                                            : DELIVER_PACED,
        /* In a private pool no task of a map that may halt is ever queued behind another. */
        .most_bad = work->owner ? (uint32_t)options->halt_after : 0,
        .bad_weight = input->retries == options->retries ? (uint32_t)input->item_count : 0,
    };
}

static int submit_command(tp_pool *pool, const struct work *work, struct input *input)
{
    static const tp_task_options options = {sizeof options, 0, TP_POLL, 0};
    static struct buffer packed;
    struct bytes block = text_of(input);
    if (work->options->block_bytes && block.length > MOST_SHARED_BLOCK_BYTES && !input->is_block_spooled)
        input->is_block_spooled = spool_block(input->line, block);
    struct map_request request = request_for(work, input);
    struct command command = *work->command;
    command.argv = words_for(work, input);
    packed.length = 0;
    command_pack(&command, &packed);

    size_t length = input->task_bytes = sizeof request + request.block_bytes + packed.length;
    void *task;
    int rc = tp_input_buffer(pool, length, &task, &input->task);
    if (rc < 0)
        return rc;
    memcpy(mempcpy(mempcpy(task, &request, sizeof request), block.at, request.block_bytes), packed.at,
           packed.length);
    if ((rc = tp_submit_buffer(pool, work->handler, input->task, length, &options)) < 0)
        tp_release(pool, input->task);
    return rc;
}

int submit_input(tp_pool *pool, const struct work *work, struct input *input)
{
    if (work->command)
        return submit_command(pool, work, input);
    tp_task_options options = {sizeof options, work->options->limit_ms, TP_POLL, 0};
    input->task_bytes = text_of(input).length;
    return tp_submit(pool, work->handler, text_of(input).at, input->task_bytes, &options, &input->task);
}

void end_submitting(struct input *input)
{
    if (input->is_block_spooled)
        remove_spooled_block(input->line);
    input->is_block_spooled = false;
}
