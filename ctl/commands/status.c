/* status. */
#include "commands/commands.h"

#include "commands/status.h"
#include "common/link.h"
#include "common/record.h"
#include "common/report.h"
#include "common/units.h"
#include "shared/error.h"
#include "shared/home.h"
#include "shared/names.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

static json_t *workers_json(const struct tp_status *status)
{
    json_t *list = json_array();
    for (const struct tp_worker_status *worker = status->workers;
         worker < status->workers + status->worker_count; worker++) {
        const char *handler = worker->active ? status_handler_name(status, worker->handler) : "";
        bool is_users = handler[0] && handler[0] != TP_BUILTIN_MARK;
        json_array_append_new(
            list,
            json_pack("{si sb so so sb}", "pid", worker->pid, "active", worker->active, "job",
                      worker->job ? json_integer((json_int_t)worker->job) : json_null(), "handler",
                      json_text(is_users ? handler : NULL, strlen(handler)), "stopped", worker->stopped));
    }
    return list;
}

static json_t *modules_json(const struct tp_status *status)
{
    json_t *list = json_array();
    for (const char *path = status_module_paths(status); *path; path += strlen(path) + 1)
        json_array_append_new(list, json_text(path, strlen(path)));
    return list;
}

static json_t *handlers_json(const struct tp_status *status)
{
    json_t *list = json_array();
    for (const char **name = status_handlers(status); *name; name++)
        json_array_append_new(list, json_text(*name, strlen(*name)));
    return list;
}

json_t *status_json(const char *pool, const struct tp_status *status)
{
    if (!status)
        return json_pack("{ss ss}", "name", pool, "state", tp_state_name(TP_TERMINATED));
    const tp_settings *settings = &status->settings;
    const tp_stats *stats = &status->stats;
    /* clang-format off */
    return json_pack("{ss ss si si si si sI sb ss sb  si si si si si si sI sI sI so  sI sI sI sI sI so so so}",
        "name", pool,
        "state", tp_state_name(stats->state),
        "pid", status->pid,
        "core", settings->core,
        "max", settings->max,
        "queue", settings->queue,
        "keep_alive_ms", (json_int_t)MIN(settings->keep_alive_ms, INT64_MAX),
        "core_timeout", settings->core_timeout,
        "policy", policy_name(settings->policy),
        "paused", stats->paused,

        "workers", stats->workers,
        "idle", stats->idle,
        "active", stats->active,
        "largest", stats->largest,
        "queued", stats->queued,
        "slots_used", stats->slots_used,
        "completed", (json_int_t)stats->completed,
        "crashed", (json_int_t)stats->crashed,
        "rejected", (json_int_t)stats->rejected,
        "worker_list", workers_json(status),

        "grace_ms", (json_int_t)MIN(settings->grace_ms, INT64_MAX),
        "max_tasks", (json_int_t)MIN(settings->max_tasks, INT64_MAX),
        "memory_bytes", (json_int_t)MIN(settings->memory_bytes, INT64_MAX),
        "replaced", (json_int_t)status->replaced,
        "recycled", (json_int_t)status->recycled,
        "modules", modules_json(status),
        "handlers", handlers_json(status),
        "start_error", json_text(status->start_error[0] ? status->start_error : NULL, strlen(status->start_error)));
    /* clang-format on */
}

static void print_line(const char *name, const char *text)
{
    printf("%-9s ", name);
    print_visibly(stdout, text, strlen(text));
    putchar('\n');
}

static void print_settings(const tp_settings *settings)
{
    char keep_alive[UNIT_TEXT_BYTES], grace[UNIT_TEXT_BYTES], memory[UNIT_TEXT_BYTES];
    printf("%-9s core %u, max %u, queue %u, policy %s, keep-alive %s%s, grace %s", "settings", settings->core,
           settings->max, settings->queue, policy_name(settings->policy),
           format_duration(settings->keep_alive_ms, keep_alive),
           settings->core_timeout ? " with core-timeout" : "", format_duration(settings->grace_ms, grace));
    if (settings->max_tasks)
        printf(", max-tasks %" PRIu64, settings->max_tasks);
    if (settings->memory_bytes)
        printf(", memory %s", format_size(settings->memory_bytes, memory));
    putchar('\n');
}

static void print_handlers(const char **names)
{
    if (!*names)
        return;
    printf("%-9s", "handlers");
    for (; *names; names++) {
        putchar(' ');
        print_visibly(stdout, *names, strlen(*names));
    }
    putchar('\n');
}

static void print_status(const char *pool, const struct tp_status *status)
{
    const tp_stats *stats = &status->stats;
    char uptime[UNIT_TEXT_BYTES];
    printf("%-9s %s: %s%s, pid %d, up %s\n", "pool", pool, tp_state_name(stats->state),
           stats->paused ? " (paused)" : "", status->pid,
           format_duration(status->uptime_ms / 1000 * 1000, uptime));
    print_settings(&status->settings);
    for (const char *path = status_module_paths(status); *path; path += strlen(path) + 1)
        print_line("module", path);
    print_handlers(status_handlers(status));
    printf("%-9s %u: %u active, %u idle; largest %u, replaced %" PRIu64 "\n", "workers", stats->workers,
           stats->active, stats->idle, stats->largest, status->replaced);
    printf("%-9s %u queued, %" PRIu64 " completed, %" PRIu64 " crashed, %" PRIu64 " rejected\n", "tasks",
           stats->queued, stats->completed, stats->crashed, stats->rejected);
    if (status->start_error[0]) {
        print_line("trouble", "workers cannot start, and are being tried again:");
        print_line("", status->start_error);
    }
    if (status->worker_count)
        printf("\n%-9s %s\n", "PID", "DOING");
    for (const struct tp_worker_status *worker = status->workers;
         worker < status->workers + status->worker_count; worker++) {
        char pid[16];
        snprintf(pid, sizeof pid, "%d", worker->pid);
        print_line(pid, describe_worker(status, worker));
    }
}

int command_status(const struct arguments *arguments)
{
    bool as_json = option(arguments, "json"), as_metrics = option(arguments, "prometheus");
    if (as_json && as_metrics)
        misuse(arguments, "--json and --prometheus are two formats: give one of them");

    const struct tp_status *status = NULL;
    int dir = tp_open_pool_dir(arguments->pool, false), rc = dir < 0 ? dir : read_status(dir, &status);
    /* To a program, that the pool is not running is a status like any other. */
    if (rc == -ENOENT && (as_json || as_metrics))
        status = NULL;
    else if (rc < 0)
        die_of_pool_error(arguments->pool, rc);

    if (as_json) {
        print_json(stdout, status_json(arguments->pool, status));
        putchar('\n');
    } else if (as_metrics) {
        print_metrics(arguments->pool, status);
    } else {
        print_status(arguments->pool, status);
    }
    return status ? STATUS_OK : STATUS_NOT_RUNNING;
}
