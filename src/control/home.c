/* Pool directories, sockets and locks. Runs in every process. */
#include "control/home.h"

#include "bounds.h"
#include "os/error.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

const char *tp_pool_name(const char *name)
{
    if (name)
        return name;
    name = getenv("TPOOL_NAME");
    return name && *name ? name : "default";
}

int tp_check_pool_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    if (length == 0 || name[length] || length > TP_MAX_NAME || name[0] == '.' || name[0] == '-')
        return tp_fail(EINVAL,
                       "\"%.100s\" is not a valid pool name: use 1 to %d letters, digits, '.', '_' and '-', "
                       "not starting with '.' or '-'",
                       name, TP_MAX_NAME);
    return 0;
}

int tp_home_path(char path[PATH_MAX])
{
    const char *base = getenv("TPOOL_HOME"), *suffix = "";
    char buffer[4096];
    struct passwd entry, *user = NULL;
    if (!base || !*base) {
        /* Not $HOME, which cron, su and env -i each see differently. */
        getpwuid_r(geteuid(), &entry, buffer, sizeof buffer, &user);
        if (!user)
            return tp_fail(ENOTDIR, "user %u has no home directory: set TPOOL_HOME", geteuid());
        base = user->pw_dir;
        suffix = "/.local/state/tpool";
    }
    /* Room is left for a pool's name. */
    if (snprintf(path, PATH_MAX, "%s%s", base, suffix) >= PATH_MAX - TP_MAX_NAME - 1)
        return tp_fail(ENAMETOOLONG, "TPOOL_HOME is too long for a path");
    return 0;
}

static int make_directories(char *path)
{
    for (char *end = path + 1;; end++) {
        if (*end != '/' && *end != '\0')
            continue;
        char kept = *end;
        *end = '\0';
        /* chmod, because the umask may take away even the owner's rights. */
        if (mkdir(path, 0700) == 0)
            chmod(path, 0700);
        else if (errno != EEXIST)
            return tp_fail(errno == ENOENT ? ENOTDIR : errno, "cannot create %s: %m", path);
        *end = kept;
        if (kept == '\0')
            return 0;
    }
}

int tp_open_pool_dir(const char *name, bool create)
{
    char path[PATH_MAX];
    int rc;
    if ((rc = tp_check_pool_name(name)) < 0 || (rc = tp_home_path(path)) < 0)
        return rc;
    size_t length = strlen(path);
    snprintf(path + length, sizeof path - length, "/%s", name);
    if (create && (rc = make_directories(path)) < 0)
        return rc;

    int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return errno == ENOENT ? tp_fail(ENOENT, "pool \"%s\" is not running", name)
                               : tp_fail(errno, "cannot open %s: %m", path);
    struct stat about;
    if (fstat(dir, &about) < 0 || about.st_uid != geteuid()) {
        close(dir);
        return tp_fail(EACCES, "%s belongs to another user", path);
    }
    if (create && (about.st_mode & 0777) != 0700)
        fchmod(dir, 0700);
    return dir;
}

/* Through /proc, because the directory's own path may be too long for a socket address. */
static struct sockaddr_un address_in(int dir, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", dir, name);
    return address;
}

static int close_failing(int fd, int rc)
{
    if (fd >= 0)
        close(fd);
    return rc;
}

int tp_listen(int dir, const char *name, int type)
{
    struct sockaddr_un address = address_in(dir, name);
    unlinkat(dir, name, 0);
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fchmodat(dir, name, 0600, 0) < 0 || listen(fd, SOMAXCONN) < 0)
        return close_failing(fd, tp_fail(errno, "cannot create the pool's socket: %m"));
    return fd;
}

pid_t tp_peer(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != geteuid())
        return -EACCES;
    return peer.pid;
}

int tp_connect(int dir, const char *name, int type)
{
    struct sockaddr_un address = address_in(dir, name);
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) < 0)
        return close_failing(fd, errno == ENOENT || errno == ECONNREFUSED
                                     ? tp_fail(ENOENT, "the pool is not running")
                                     : tp_fail(errno, "cannot connect to the pool: %m"));
    if (tp_peer(fd) < 0)
        return close_failing(fd, tp_fail(EACCES, "the pool belongs to another user"));
    return fd;
}

pid_t tp_lock_holder(int dir, const char *name)
{
    struct flock lock = {.l_type = F_WRLCK};
    int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
    bool held = fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    return close_failing(fd, held ? lock.l_pid : -1);
}

int tp_lock(int dir, const char *name)
{
    struct flock lock = {.l_type = F_WRLCK};
    int fd = openat(dir, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return tp_fail(errno, "cannot create the pool's lock file: %m");
    if (fcntl(fd, F_SETLK, &lock) < 0)
        return close_failing(fd, tp_fail(errno == EACCES ? EAGAIN : errno, "cannot lock the pool: %m"));
    return fd;
}
