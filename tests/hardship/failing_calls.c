/* A preloaded library that fails the Nth write, sync or allocation. Every process maps the file that
 * $FAILURE_PLAN names, so test_failed_calls.sh can aim at a keeper that is running already. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Text as far as it can be, for the script's sake. */
static struct plan {
    char has_failed, has_unsynced_log; /* y or n */
    char victim;                       /* k: the keeper. c: whoever has $IS_CLIENT. s: the supervisor */
    char kind; /* a: allocation. s: sync. w: write. f: every write from then on, as on a full disk */
    char nth[12];
    atomic_uint calls;
} * plan;

static char role;

__attribute__((constructor)) static void map_plan(void)
{
    const char *path = getenv("FAILURE_PLAN");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapped = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    role = strcmp(program_invocation_short_name, "tpool-keeper") == 0 ? 'k' : getenv("IS_CLIENT") ? 'c' : 's';
    plan = mapped;
}

static bool fails(char kind, int error)
{
    if (!plan || plan->victim != role || plan->kind != kind)
        return false;
    unsigned long call = ++plan->calls, nth = strtoul(plan->nth, NULL, 10);
    if (kind == 'f' ? call < nth : call != nth)
        return false;
    plan->has_failed = 'y';
    errno = error;
    return true;
}

/* "" for what is not a file on disk, such as a pipe or shared memory, and for stderr. */
static const char *path_of(int fd)
{
    static char path[PATH_MAX];
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = fd == STDERR_FILENO ? 0 : readlink(link, path, sizeof path - 1);
    path[length > 0 ? length : 0] = '\0';
    return path[0] == '/' && !strstr(path, " (deleted)") ? path : "";
}

static bool write_fails(int fd)
{
    const char *path = path_of(fd);
    if (*path && (fails('w', EIO) || fails('f', ENOSPC)))
        return true;
    if (plan && strstr(path, "/jobs.db-wal"))
        plan->has_unsynced_log = 'y';
    return false;
}

static bool sync_fails(int fd)
{
    if (fails('s', EIO))
        return true;
    if (plan && strstr(path_of(fd), "/jobs.db-wal"))
        plan->has_unsynced_log = 'n';
    return false;
}

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

/* glibc's own names for these, since dlsym allocates. */
void *libc_malloc(size_t bytes) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t bytes) __asm__("__libc_calloc");
void *libc_realloc(void *old, size_t bytes) __asm__("__libc_realloc");

#pragma GCC visibility push(default)

void *malloc(size_t size)
{
    return fails('a', ENOMEM) ? NULL : libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return fails('a', ENOMEM) ? NULL : libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return fails('a', ENOMEM) ? NULL : libc_realloc(ptr, size);
}

ssize_t write(int fd, const void *buf, size_t n)
{
    return write_fails(fd) ? -1 : REAL(write)(fd, buf, n);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    return write_fails(fd) ? -1 : REAL(pwrite64)(fd, buf, n, offset);
}

int posix_fallocate(int fd, off_t offset, off_t len)
{
    return write_fails(fd) ? errno : REAL(posix_fallocate)(fd, offset, len);
}

int fsync(int fd)
{
    return sync_fails(fd) ? -1 : REAL(fsync)(fd);
}

int fdatasync(int fildes)
{
    return sync_fails(fildes) ? -1 : REAL(fdatasync)(fildes);
}

#pragma GCC visibility pop
