/* Processes, as /proc shows them. Runs in the supervisor and in workers. */
#include "os/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

bool tp_numbers_add(struct tp_numbers *list, int number)
{
    if (list->count == list->room) {
        int *grown = reallocarray(list->at, 2 * list->room + 16, sizeof *grown);
        if (!grown)
            return false;
        list->at = grown;
        list->room = 2 * list->room + 16;
    }
    list->at[list->count++] = number;
    return true;
}

bool tp_numbers_have(const struct tp_numbers *list, int number)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i] == number)
            return true;
    return false;
}

void tp_numbers_free(struct tp_numbers *list)
{
    free(list->at);
    *list = (struct tp_numbers){0};
}

/* Adds a directory's numeric entries, and returns the descriptor that it read them through. */
static int list_numbered(const char *path, struct tp_numbers *numbers)
{
    DIR *directory = opendir(path);
    if (!directory)
        return -1;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
            tp_numbers_add(numbers, (int)strtol(entry->d_name, NULL, 10));
    int fd = dirfd(directory);
    closedir(directory);
    return fd;
}

enum { STAT_BYTES = 256 };

/* "STATE PARENT ...", or "" if there is no such process. */
static const char *read_stat(pid_t pid, char line[STAT_BYTES])
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return "";
    ssize_t length = read(fd, line, STAT_BYTES - 1);
    close(fd);
    line[length > 0 ? length : 0] = '\0';
    /* It begins "PID (NAME) ", where the name may hold anything. */
    const char *name_end = strrchr(line, ')');
    return name_end && strlen(name_end) > 4 ? name_end + 2 : "";
}

pid_t tp_parent_of(pid_t pid)
{
    char line[STAT_BYTES];
    const char *fields = read_stat(pid, line);
    return *fields ? (pid_t)strtol(fields + 1, NULL, 10) : 0;
}

bool tp_is_runnable(pid_t pid)
{
    char line[STAT_BYTES];
    return *read_stat(pid, line) == 'R';
}

static bool list_thread_children(pid_t parent, pid_t thread, struct tp_numbers *children)
{
    char path[64], *word = NULL;
    size_t room = 0;
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", parent, thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    while (getdelim(&word, &room, ' ', file) > 0)
        tp_numbers_add(children, (int)strtol(word, NULL, 10));
    free(word);
    fclose(file);
    return true;
}

void tp_list_children(pid_t parent, struct tp_numbers *children)
{
    char path[32];
    struct tp_numbers found = {0};
    bool listed = false;
    snprintf(path, sizeof path, "/proc/%d/task", parent);
    list_numbered(path, &found);
    for (size_t i = 0; i < found.count; i++)
        listed |= list_thread_children(parent, found.at[i], children);

    /* A kernel built without CONFIG_PROC_CHILDREN leaves only the slow way. */
    if (!listed && found.count > 0) {
        found.count = 0;
        list_numbered("/proc", &found);
        for (size_t i = 0; i < found.count; i++)
            if (tp_parent_of(found.at[i]) == parent)
                tp_numbers_add(children, found.at[i]);
    }
    tp_numbers_free(&found);
}

void tp_list_fds(struct tp_numbers *fds)
{
    int reader = list_numbered("/proc/self/fd", fds);
    for (size_t i = 0; i < fds->count; i++)
        if (fds->at[i] == reader)
            fds->at[i] = fds->at[--fds->count];
}

void tp_close_fds_except(const int *kept, size_t count)
{
    for (unsigned from = 3;;) {
        unsigned next_kept = UINT_MAX;
        for (size_t i = 0; i < count; i++)
            if (kept[i] >= (int)from && (unsigned)kept[i] < next_kept)
                next_kept = (unsigned)kept[i];
        if (next_kept > from)
            close_range(from, next_kept - 1, 0);
        if (next_kept == UINT_MAX)
            return;
        from = next_kept + 1;
    }
}

void tp_reset_signals(void)
{
    /* The raw call, since sigaction refuses libc's own two signals, which posix_spawn leaves ignored. All
     * zeros is SIG_DFL in every architecture's struct. */
    static const uint64_t default_action[8];
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, NSIG / 8);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}
