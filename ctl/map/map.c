#include "map/map.h"

#include "cli/link.h"
#include "cli/report.h"
#include "cli/resources.h"
#include "map/halt.h"
#include "map/progress.h"

#include <errno.h>

static void check_options(const struct arguments *arguments)
{
    const char *handler = option(arguments, "handler"), *results = option(arguments, "results");
    if (!handler && arguments->operand_count == 0)
        misuse(arguments, "map needs CMD... or --handler H");
    if (handler && arguments->operand_count)
        misuse(arguments, "map takes a command or --handler, but got both (\"%.200s\")",
               arguments->operands[0]);
    if (!handler && option(arguments, "module"))
        misuse(arguments, "--module needs --handler");
    if (handler && option(arguments, "kill-leftovers"))
        misuse(arguments, "--kill-leftovers is for commands, and not for --handler");
    if (!results && option(arguments, "resume"))
        misuse(arguments, "--resume needs --results FILE");
    if (results && !*results)
        misuse(arguments, "--results needs a file's name");
    if (count_option(arguments, "jobs", TP_MAX_WORKERS, 1) == 0)
        misuse(arguments, "-j needs at least 1");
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
    static struct lines lines;
    static struct output output;
    check_options(arguments);
    uint32_t jobs = (uint32_t)count_option(arguments, "jobs", TP_MAX_WORKERS, 0);
    const char *handler = option(arguments, "handler"), *results_path = option(arguments, "results");
    work = (struct work){
        .handler = handler ? handler : MAP_HANDLER,
        .limit_ms = time_limit_option(arguments),
        .kills_leftovers = option(arguments, "kill-leftovers"),
    };

    /* The pool first, so that a private one inherits neither the results' lock nor their memory. */
    const struct map_pool *map_pool = open_map_pool(arguments, jobs);
    if (map_pool->dir >= 0)
        hide_pool_gpus(map_pool->dir);
    work.command = handler ? NULL : command_template(arguments->operands);
    insist_on_whole_json();
    prepare_work(&work, map_pool);
    struct results *results = results_path ? open_results(results_path, option(arguments, "resume")) : NULL;
    lines = open_lines(option(arguments, "null") ? '\0' : '\n', longest_input(&work));
    output =
        (struct output){.work = &work, .results = results, .keeps_order = option(arguments, "keep-order")};
    STAILQ_INIT(&output.order);
    start_progress();
    catch_signals();

    run_flow(map_pool, &lines, &output, jobs);
    if (results)
        close_results(results);
    close_map_pool();
    return final_status(summarise() ? STATUS_OK : STATUS_FAILED);
}
