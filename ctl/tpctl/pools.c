/* tpctl pools: lists this user's pools. */
#include "tpctl/commands.h"

#include "cli/link.h"
#include "cli/report.h"
#include "cli/text.h"
#include "control/home.h"
#include "os/clock.h"
#include "tpctl/status.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One supervisor that has been stopped must not hide the other pools for long. */
enum { ANSWER_TIMEOUT_MS = 5000 };

#define UNKNOWN_STATE "UNKNOWN"

static int has_pool_name(const struct dirent *entry)
{
    return tp_check_pool_name(entry->d_name) == 0;
}

/* -ENOENT: it is not running. -ENOTDIR: it is not a pool of this user's. */
static int visit(const char *pool, struct tp_status *status)
{
    int rc = -ENOTDIR, dir = tp_open_pool_dir(pool, false);
    if (dir < 0)
        return dir == -ENOENT || dir == -EACCES || dir == -ELOOP ? rc : dir;
    if (faccessat(dir, TP_LOCK_FILE, F_OK, 0) == 0)
        rc = ask_pool(dir, (struct tp_request){.verb = TP_ASK_STATUS}, &(struct tp_answer){.status = status},
                      tp_deadline(ANSWER_TIMEOUT_MS));
    close(dir);
    return rc;
}

static json_t *pool_json(const char *pool, const struct tp_status *status, int rc)
{
    if (rc == 0 || rc == -ENOENT)
        return status_json(pool, rc == 0 ? status : NULL);
    return json_pack("{ss ss so}", "name", pool, "state", UNKNOWN_STATE, "error",
                     json_c_string(tp_last_error()));
}

static void print_row(int name_width, const char *pool, const struct tp_status *status, int rc)
{
    const struct tp_wire_stats *stats = &status->stats;
    if (rc == 0)
        printf("%-*s  %-10s %8d %8u %7u %7u %10" PRIu64 "%s\n", name_width, pool, tp_state_name(stats->state),
               status->pid, stats->workers, stats->active, stats->queued, stats->completed,
               stats->paused ? "  (paused)" : "");
    else
        printf("%-*s  %s\n", name_width, pool, rc == -ENOENT ? tp_state_name(TP_TERMINATED) : UNKNOWN_STATE);
}

static int scan_home(struct dirent ***entries)
{
    char home[PATH_MAX];
    if (tp_home_path(home) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
    int count = scandir(home, entries, has_pool_name, versionsort);
    if (count < 0 && errno != ENOENT)
        die(STATUS_FAILED, "cannot read %s: %m", home);
    return MAX(count, 0);
}

int command_pools(const struct arguments *arguments)
{
    insist_on_whole_json();
    static struct tp_status status;
    struct dirent **entries = NULL;
    int count = scan_home(&entries), name_width = (int)strlen("NAME"), result = STATUS_OK;
    for (int i = 0; i < count; i++)
        name_width = MAX(name_width, (int)strlen(entries[i]->d_name));

    json_t *list = option(arguments, "json") ? must(json_array()) : NULL;
    if (!list)
        printf("%-*s  %-10s %8s %8s %7s %7s %10s\n", name_width, "NAME", "STATE", "PID", "WORKERS", "ACTIVE",
               "QUEUED", "COMPLETED");
    for (int i = 0; i < count; free(entries[i++])) {
        const char *pool = entries[i]->d_name;
        int rc = visit(pool, &status);
        if (rc == -ENOTDIR)
            continue;
        if (list)
            json_array_append_new(list, pool_json(pool, &status, rc));
        else
            print_row(name_width, pool, &status, rc);
        if (rc < 0 && rc != -ENOENT) {
            complain("pool \"%s\": %s", pool, tp_last_error());
            result = STATUS_FAILED;
        }
    }
    free(entries);
    if (list) {
        print_json(stdout, list);
        putchar('\n');
    }
    return result;
}
