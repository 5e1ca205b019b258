/* A pool in a program that is started afresh. tp_spawn_program runs in the starter, and tp_serve in that
 * program. It finds the launcher's socket as descriptor 3, with the plan waiting there. */
#include "supervisor/supervisor.h"

#include "os/error.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Its value is the socket's inode, so that a process which only inherited the variable is not misled. */
#define VARIABLE "TPOOL_SERVE"

enum { LAUNCHER_FD = 3 };

/* It comes with the starter's pidfd and a named pool's directory, and is followed by the modules' paths. */
struct plan_message {
    uint32_t layout_version;
    uint16_t preload, prestart;
    tp_settings settings;
    char name[TP_MAX_NAME + 8];
};

static struct {
    atomic_bool is_called;
    int (*_Atomic init)(tp_module *module);
} served;

static bool is_launchers_socket(const char *inode)
{
    struct stat file;
    return inode && fstat(LAUNCHER_FD, &file) == 0 && S_ISSOCK(file.st_mode) &&
           file.st_ino == strtoumax(inode, NULL, 10);
}

static _Noreturn void give_up(int error)
{
    tp_send_launch_report(LAUNCHER_FD, false, error, -1);
    _exit(EXIT_FAILURE);
}

/* A program that gets this far with the variable still set would start copies of itself without end. */
static int refuse_before_serve(void)
{
    if (!getenv(VARIABLE))
        return 0;
    int rc = tp_fail(ENOEXEC, "%s calls tp_create before tp_serve, which has to come first%s",
                     program_invocation_name,
                     secure_getenv(VARIABLE) ? "" : ", and does nothing in a program that gains privileges");
    if (is_launchers_socket(getenv(VARIABLE)))
        give_up(rc);
    return rc;
}

static int send_plan(const struct tp_plan *plan, int socket, int starter)
{
    struct plan_message message = {TP_LAYOUT_VERSION, plan->preload, plan->prestart, plan->settings, ""};
    snprintf(message.name, sizeof message.name, "%s", plan->name ? plan->name : "");
    const char *paths = plan->sources.module_paths;
    ssize_t sent = tp_send_with_fds(socket, &message, sizeof message, paths, tp_path_list_bytes(paths),
                                    (int[]){starter, plan->dir}, plan->dir < 0 ? 1 : 2);
    return sent < 0 ? tp_fail((int)-sent, "cannot start the pool: %m") : 0;
}

static char **environment_with(char *variable)
{
    char **inherited = environ;
    size_t count = 0;
    while (inherited && inherited[count])
        count++;
    char **all = calloc(count + 2, sizeof *all);
    for (size_t i = 0; all && i <= count; i++)
        all[i] = i < count ? inherited[i] : variable;
    return all;
}

static int spawn(const struct tp_plan *plan, int socket, char **environment, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    /* Those that the pool leaves to its starter must not end it before it is ready for them. */
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int *number = tp_quit_signals; *number; number++)
        sigaddset(&blocked, *number);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawn_file_actions_init(&actions);
    int error;
    if (!(error = posix_spawn_file_actions_adddup2(&actions, socket, LAUNCHER_FD)) &&
        !(error = posix_spawn_file_actions_addclosefrom_np(&actions, LAUNCHER_FD + 1)) &&
        !(error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0)))
        error =
            posix_spawnp(pid, plan->program, &actions, &attributes, (char *const *)plan->argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

pid_t tp_spawn_program(const struct tp_plan *plan, const int pair[2], int starter)
{
    int rc = refuse_before_serve();
    if (rc < 0 || (rc = send_plan(plan, pair[0], starter)) < 0)
        return rc;
    char variable[64];
    struct stat file = {0};
    fstat(pair[1], &file);
    snprintf(variable, sizeof variable, VARIABLE "=%ju", (uintmax_t)file.st_ino);
    char **environment = environment_with(variable);
    pid_t pid = -1;
    int error = environment ? spawn(plan, pair[1], environment, &pid) : ENOMEM;
    free((void *)environment);
    bool is_shortage = error == EAGAIN || error == ENOMEM || error == EMFILE;
    errno = error;
    return error ? tp_fail(is_shortage ? error : ENOEXEC, "cannot run %s: %m", plan->program) : pid;
}

bool tp_served_init(int (**init)(tp_module *module))
{
    *init = tp_load(&served.init);
    return tp_load(&served.is_called);
}

void tp_serve(int (*init)(tp_module *module))
{
    tp_store(&served.init, init);
    tp_store(&served.is_called, true);
    /* A program that gains privileges must not load whatever modules its caller names. */
    if (!is_launchers_socket(secure_getenv(VARIABLE)))
        return;
    unsetenv(VARIABLE);
    tp_hold_standard_fds();
    fcntl(LAUNCHER_FD, F_SETFD, FD_CLOEXEC);

    static struct plan_message message;
    static char paths[TP_MODULE_PATHS_BYTES + 2];
    int fds[] = {-1, -1};
    size_t fd_count = 2;
    ssize_t length = tp_receive_with_fds(LAUNCHER_FD, &message, sizeof message, paths, TP_MODULE_PATHS_BYTES,
                                         fds, &fd_count);
    if (length < 0)
        give_up(tp_fail((int)-length, "%s cannot read its plan: %s", program_invocation_name,
                        strerror((int)-length)));
    if ((size_t)length < sizeof message || message.layout_version != TP_LAYOUT_VERSION)
        give_up(tp_fail(EPROTO, "%s has another release of libtpool than the program that started it",
                        program_invocation_name));
    if (!init && !*paths)
        give_up(tp_fail(EINVAL, "the pool would have no handlers: %s gave tp_serve no init",
                        program_invocation_name));
    struct tp_plan plan = {
        .name = message.name,
        .dir = fds[1],
        .settings = message.settings,
        .sources = {.module_paths = paths, .init = init},
        .tie = TP_TIED_TO_HANDLE,
        .prestart = message.prestart,
        .preload = message.preload,
    };
    fflush(NULL);
    tp_fork_supervisor(&plan, LAUNCHER_FD, fds[0]);
}
