/* What is in use, as the records of the running jobs show it. Runs in the keeper. */
#include "keeper/keeper.h"

#include "cli/report.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_COMMAND_BYTES = 4096 };

void find_gpu_holders(uint64_t holders[MOST_GPUS])
{
    struct buffer running = {0}, gpus = {0};
    memset(holders, 0, MOST_GPUS * sizeof *holders);
    store_select_holders(&running);
    FOR_EACH_ID (id, bytes_of(running)) {
        const char *list = store_read_gpus(id, &gpus);
        for (int gpu; (gpu = next_gpu(&keeper.resources, &list)) != NO_MORE_GPUS;)
            if (gpu >= 0)
                holders[gpu] = id;
    }
    buffer_free(&running);
    buffer_free(&gpus);
}

static json_t *gpus_json(void)
{
    uint64_t holders[MOST_GPUS];
    json_t *gpus = json_array();
    find_gpu_holders(holders);
    for (size_t i = 0; i < keeper.resources.gpu_count; i++)
        json_array_append_new(
            gpus, json_pack("{ss sb so}", "id", keeper.resources.gpus[i], "busy", holders[i] != 0, "job",
                            (int64_t)holders[i] > 0 ? json_integer((json_int_t)holders[i]) : json_null()));
    return gpus;
}

static json_t *command_json(struct bytes argv)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = must(open_memstream(&text, &length));
    print_words(out, argv);
    fclose(out);
    json_t *command = json_text(text, MIN(length, MOST_COMMAND_BYTES));
    free(text);
    return command;
}

static json_t *running_json(void)
{
    struct buffer ids = {0};
    struct record record;
    struct job job;
    json_t *running = json_array();
    store_select(JOBS_RUNNING, &ids);
    FOR_EACH_ID (id, bytes_of(ids))
        if (store_read_job(id, &job) && store_read_record(id, &record))
            json_array_append_new(running,
                                  json_pack("{sI si so}", "job", (json_int_t)id, "slots", (int)job.slots_held,
                                            "command", command_json(record.argv)));
    buffer_free(&ids);
    return running;
}

int describe_usage(struct buffer *text)
{
    const struct amounts *totals = &keeper.resources.totals;
    json_t *resources = json_object(), *sizes = json_array();
    for (const struct amount *total = totals->at; total < totals->at + totals->count; total++) {
        if (strcmp(total->name, GPU_RESOURCE) == 0)
            continue;
        json_object_set_new(resources, total->name,
                            json_pack("{sI sI}", "total", (json_int_t)total->value, "used",
                                      (json_int_t)store_in_use(total->name)));
        if (total->is_size)
            json_array_append_new(sizes, json_string(total->name));
    }
    json_t *usage = json_pack("{sI so so so so}", "waiting", (json_int_t)store_count_waiting(), "resources",
                              resources, "sizes", sizes, "gpus", gpus_json(), "running", running_json());
    char *dumped = must(json_dumps(must(usage), JSON_COMPACT));
    buffer_add(text, dumped, strlen(dumped));
    free(dumped);
    json_decref(usage);
    return store_check();
}
