#include "map/pool.h"

#include "cli/link.h"
#include "cli/report.h"
#include "cli/settings.h"
#include "control/home.h"
#include "map/map_task.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static struct map_pool map_pool;
static char private_path[PATH_MAX];
static pid_t starter;

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *position)
{
    (void)about, (void)kind, (void)position;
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
    map_pool.is_private = true;
    map_pool.dir = make_private_dir();
    starter = getpid();
    atexit(close_map_pool);
    struct tp_plan plan = {
        .name = map_pool.name,
        .dir = map_pool.dir,
        .settings = settings,
        .sources = {.module_paths = module_paths,
                    .builtins =
                        (struct tp_entry[]){{MAP_HANDLER, handle_map, &map_pool.dir}, {"", NULL, NULL}}},
        .tie = TP_TIED_TO_STARTER,
        .prepare = redirect_workers,
        .state_changed = tidy_when_terminated,
    };
    if (tp_launch_and_open(&plan, &map_pool.handle) < 0)
        die(STATUS_FAILED, "%s", tp_last_error());
}

/* Returns false if it is not running. */
static bool join_running_pool(void)
{
    int rc = map_pool.dir < 0 ? map_pool.dir : tp_open_at(map_pool.dir, false, &map_pool.handle);
    /* A home that is missing or cannot exist holds no pool either. */
    if (rc == -ENOENT || rc == -ENOTDIR || rc == -EPIPE || (rc == -EACCES && map_pool.dir < 0))
        return false;
    if (rc < 0)
        die_of_pool_error(map_pool.name, rc);
    return true;
}

/* A map inside a job could deadlock on the job's pool, so it gets a private one with the same settings. */
static const char *copy_enclosing_pool(tp_settings *settings)
{
    const struct tp_status *status;
    if (map_pool.dir < 0 || !is_inside_pool(map_pool.dir) || read_status(map_pool.dir, &status) < 0)
        return NULL;
    *settings = settings_of(status);
    settings->core = settings->max;
    settings->given = TP_SET_CORE | TP_SET_MAX | TP_SET_GRACE | TP_SET_MAX_TASKS | TP_SET_MEMORY;
    return status_module_paths(status);
}

const struct map_pool *open_map_pool(const struct arguments *arguments, uint32_t jobs)
{
    static struct buffer modules;
    tp_settings settings = {.size = sizeof settings};
    const char *handler = option(arguments, "handler");
    modules_from_options(arguments, &modules);
    map_pool = (struct map_pool){.name = arguments->pool, .dir = tp_open_pool_dir(arguments->pool, false)};

    const char *enclosing_modules = copy_enclosing_pool(&settings);
    if (!*modules.at && !enclosing_modules) {
        if (join_running_pool())
            return &map_pool;
        /* A pool is named for its limits, which a private one would not have. */
        if (arguments->names_pool)
            die_of_pool_error(map_pool.name, -ENOENT);
        if (handler) {
            suggest("name the handler's module with --module FILE.so, or start a pool that loads it");
            die(STATUS_NOT_RUNNING, "pool \"%s\" is not running", map_pool.name);
        }
    }
    if (map_pool.dir >= 0)
        close(map_pool.dir);
    if (jobs) {
        settings.core = settings.max = jobs;
        settings.given |= TP_SET_CORE | TP_SET_MAX;
    }
    start_private_pool(settings, handler && !*modules.at ? enclosing_modules : modules.at);
    return &map_pool;
}

void close_map_pool(void)
{
    if (map_pool.is_private && getpid() != starter)
        return;
    if (map_pool.is_private && map_pool.handle && tp_shutdown_now(map_pool.handle, NULL, NULL) == 0)
        tp_await_termination(map_pool.handle, -1);
    if (map_pool.handle)
        tp_close(map_pool.handle);
    /* In case the supervisor did not live to do it. */
    if (map_pool.is_private)
        remove_private_dir();
    map_pool = (struct map_pool){0};
}
