#include "library/activity.h"

#include "os/clock.h"
#include "os/process.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_thread(struct activity *sum, pid_t thread)
{
    char path[32], line[256], state = 'X';
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    FILE *status = fopen(path, "re");
    while (status && fgets(line, sizeof line, status)) {
        if (strstr(line, "voluntary_ctxt_switches:"))
            sum->switches += strtoull(strchr(line, ':') + 1, NULL, 10);
        else
            sscanf(line, "State: %c", &state);
    }
    if (status)
        fclose(status);
    sum->tasks++;
    sum->awake += state != 'S';
}

static void add_process(struct activity *sum, pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    for (const struct dirent *entry; threads && (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            add_thread(sum, (pid_t)strtol(entry->d_name, NULL, 10));
    if (threads)
        closedir(threads);

    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0)
        sum->cpu_ns += (uint64_t)used.tv_sec * TP_NS_PER_S + (uint64_t)used.tv_nsec;
}

struct activity activity_of(pid_t thread)
{
    struct activity activity = {0};
    add_thread(&activity, thread);
    return activity;
}

struct activity activity_under(pid_t root)
{
    struct activity sum = {0};
    struct tp_numbers tree = {0};
    tp_numbers_add(&tree, root);
    for (size_t i = 0; i < tree.count; i++) {
        add_process(&sum, tree.at[i]);
        tp_list_children(tree.at[i], &tree);
    }
    tp_numbers_free(&tree);
    return sum;
}

/* One pass could find a process asleep, and then another that has just woken it. */
bool is_at_rest(pid_t root)
{
    struct activity first = activity_under(root);
    if (first.awake)
        return false;
    struct activity second = activity_under(root);
    return !second.awake && second.tasks == first.tasks && second.switches == first.switches;
}
