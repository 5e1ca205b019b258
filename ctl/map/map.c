#include "map/map.h"

#include "cli/link.h"
#include "cli/report.h"
#include "map/dry_run.h"
#include "map/halt.h"
#include "map/progress.h"

#include <errno.h>

static bool was_ok_earlier(void *results, const struct item *item)
{
    if (!take_earlier_ok(results, item))
        return false;
    count_skipped();
    return true;
}

static void prepare_work(struct work *work, const struct map_pool *map_pool)
{
    if (!work->command) {
        if (map_pool->is_private &&
            (*work->handler == TP_BUILTIN_MARK || !pool_serves(map_pool->handle, work->handler)))
            die(STATUS_MISUSE, "no module registers a handler \"%.200s\"", work->handler);
        require_handler(map_pool->name, map_pool->dir, map_pool->handle, work->handler);
        return;
    }
    if (!pool_serves(map_pool->handle, work->handler))
        die_of_submit_error(map_pool->name, -ENOENT);
    if (!map_pool->is_private)
        work->owner = use_named_spools(map_pool->dir);
}

int command_map(const struct arguments *arguments)
{
    static struct work work;
    static struct output output;
    const struct map_options *options = read_map_options(arguments);
    work = (struct work){
        .options = options,
        .handler = options->handler ? options->handler : MAP_HANDLER,
        .command = options->handler ? NULL : command_from_here(options->words),
        .reader = open_reader(options),
    };
    work.template = options->handler ? NULL : parse_template(options, work.reader->header);
    work.uses_slot = work.template && has_slot_number(work.template);
    if (options->is_dry_run)
        return print_commands(&work, open_source(&work, options->resumes ? was_ok_earlier : NULL,
                                                 options->resumes ? peek_results(options) : NULL));

    /* The pool first, so that a private one inherits neither the results' lock nor their memory. */
    const struct map_pool *map_pool = open_map_pool(arguments, options->jobs);
    if (work.command && map_pool->dir >= 0)
        work.command = without_pool_gpus(work.command, map_pool->dir);
    insist_on_whole_json();
    prepare_work(&work, map_pool);
    struct results *results = options->results_path ? open_results(options) : NULL;
    struct source *source = open_source(&work, options->resumes ? was_ok_earlier : NULL, results);
    open_output(&output, &work, results);
    start_progress(options->block_bytes);
    catch_signals();

    run_flow(map_pool, source, &output, options->jobs);
    if (results)
        close_results(results);
    close_map_pool();
    return final_status(summarise() ? STATUS_OK : STATUS_FAILED);
}
