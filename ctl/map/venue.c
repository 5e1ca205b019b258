#include "map/venue.h"

#include "commands/setup.h"
#include "common/link.h"
#include "common/report.h"
#include "jobs/builtins.h"
#include "shared/home.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static struct venue venue;
static char private_path[PATH_MAX];
static pid_t starter;

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    remove(path);
    return 0;
}

static void remove_private_dir(void)
{
    nftw(private_path, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* In the supervisor, which outlives a map that was killed. */
static void tidy_when_terminated(const struct tp_plan *plan, enum tp_state state)
{
    (void)plan;
    if (state == TP_TERMINATED)
        remove_private_dir();
}

/* In the supervisor. What a handler prints reaches the user, but it can neither take lines from the list nor
 * get between the replies. */
static int redirect_workers(struct tp_plan *plan)
{
    (void)plan;
    int null = open("/dev/null", O_RDONLY);
    dup2(null, STDIN_FILENO);
    close(null);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setvbuf(stdout, NULL, _IOLBF, 0);
    return 0;
}

static int make_private_dir(void)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || *parent != '/')
        parent = "/tmp";
    snprintf(private_path, sizeof private_path, "%s/tpool-map-XXXXXX", parent);
    if (!mkdtemp(private_path)) {
        suggest("TMPDIR says where it goes");
        die(STATUS_FAILED, "cannot create a directory for a private pool in %s: %m", parent);
    }
    chmod(private_path, 0700);
    return open(private_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void start_private_pool(tp_settings settings, const char *module_paths)
{
    venue.is_private = true;
    venue.dir = make_private_dir();
    starter = getpid();
    atexit(close_venue);
    struct tp_plan plan = {
        .name = venue.name,
        .dir = venue.dir,
        .settings = settings,
        .sources = {.module_paths = module_paths, .builtins = builtin_handlers(venue.dir)},
        .ends_with_starter = true,
        .prepare = redirect_workers,
        .state_changed = tidy_when_terminated,
    };
    if (tp_launch(&plan) < 0 || tp_open_at(venue.dir, false, &venue.pool) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
}

/* Returns false if it is not running. */
static bool join_running_pool(void)
{
    int rc = venue.dir < 0 ? venue.dir : tp_open_at(venue.dir, false, &venue.pool);
    /* A home that is missing or cannot exist holds no pool either. */
    if (rc == -ENOENT || rc == -ENOTDIR || rc == -EPIPE || (rc == -EACCES && venue.dir < 0))
        return false;
    if (rc < 0)
        die_of_pool_error(venue.name, rc);
    return true;
}

/* A job that waited for its own pool could wait for ever, so it gets a likeness of that pool instead. */
static const char *copy_enclosing_pool(tp_settings *settings)
{
    const struct tp_status *status;
    if (venue.dir < 0 || !is_inside_pool(venue.dir) || read_status(venue.dir, &status) < 0)
        return NULL;
    *settings = status->settings;
    settings->core = settings->max;
    settings->given = TP_SET_CORE | TP_SET_MAX | TP_SET_GRACE | TP_SET_MAX_TASKS | TP_SET_MEMORY;
    return status_module_paths(status);
}

const struct venue *open_venue(const struct arguments *arguments, uint32_t jobs)
{
    static struct buffer modules;
    tp_settings settings = {.size = sizeof settings};
    const char *handler = option(arguments, "handler");
    modules_from_options(arguments, &modules);
    venue = (struct venue){.name = arguments->pool, .dir = tp_open_pool_dir(arguments->pool, false)};

    const char *enclosing_modules = copy_enclosing_pool(&settings);
    if (!*modules.at && !enclosing_modules) {
        if (join_running_pool())
            return &venue;
        if (handler) {
            suggest("name the handler's module with --module FILE.so, or start a pool that loads it");
            die(STATUS_NOT_RUNNING, "pool \"%s\" is not running", venue.name);
        }
    }
    if (venue.dir >= 0)
        close(venue.dir);
    if (jobs) {
        settings.core = settings.max = jobs;
        settings.given |= TP_SET_CORE | TP_SET_MAX;
    }
    start_private_pool(settings, handler && !*modules.at ? enclosing_modules : modules.at);
    return &venue;
}

void close_venue(void)
{
    if (venue.is_private && getpid() != starter)
        return;
    if (venue.is_private && venue.pool && tp_shutdown_now(venue.pool, NULL, NULL) == 0)
        tp_await_termination(venue.pool, -1);
    if (venue.pool)
        tp_close(venue.pool);
    /* In case the supervisor did not live to do it. */
    if (venue.is_private)
        remove_private_dir();
    venue = (struct venue){0};
}
