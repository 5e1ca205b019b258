/* The affinity, and the CPU quotas of cgroup v1 and v2. Runs in whoever starts a pool. */
#include "os/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* A word of a file in that directory, as a number. 0 if it is missing or is not one, as "max" is not. */
static long read_number(const char *directory, const char *name, int word_index)
{
    char path[PATH_MAX + 32], words[2][24] = {"", ""};
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int count = fscanf(file, "%23s %23s", words[0], words[1]);
    fclose(file);
    return count > word_index ? strtol(words[word_index], NULL, 10) : 0;
}

static long quota_of(const char *group, bool is_v2)
{
    long quota = read_number(group, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long period = quota > 0 ? read_number(group, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2) : 0;
    return period > 0 ? (quota - 1) / period + 1 : LONG_MAX;
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

/* Takes the next field of a line of mountinfo, where a space or a backslash is written as \040 or \134. */
static char *take_field(char **line)
{
    char *field = *line ? strsep(line, " \n") : NULL, *to = field;
    for (const char *from = field; from && *from; to++) {
        bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (from[1] & 3) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
        from += is_escape ? 4 : 1;
    }
    if (to)
        *to = '\0';
    return field;
}

/* The lowest quota of the group and of those of its ancestors that the mount shows. The line is
 * "ID PARENT DEVICE ROOT POINT OPTIONS... - TYPE SOURCE CONTROLLERS". */
static long quota_under_mount(char *line, const char *group, bool is_v2)
{
    char *tail = strstr(line, is_v2 ? " - cgroup2 " : " - cgroup "), *root = NULL, path[PATH_MAX];
    if (!tail || (!is_v2 && !lists_cpu(strsep(&(char *){strrchr(tail, ' ') + 1}, "\n"))))
        return LONG_MAX;
    for (int i = 0; i < 4; i++)
        root = take_field(&line);
    const char *point = take_field(&line);
    if (!root || !point)
        return LONG_MAX;
    /* A container's mount has the container's own group as its root. */
    size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] && group[hidden] != '/') ||
        snprintf(path, sizeof path, "%s%s", point, group + hidden) >= (int)sizeof path)
        return LONG_MAX;
    long lowest = quota_of(path, is_v2);
    for (char *slash; (slash = strrchr(path + strlen(point), '/'));) {
        *slash = '\0';
        long quota = quota_of(path, is_v2);
        lowest = MIN(lowest, quota);
    }
    return lowest;
}

static long quota_in_hierarchy(const char *group, bool is_v2)
{
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    char *line = NULL;
    long lowest = LONG_MAX;
    for (size_t room = 0; mounts && getline(&line, &room, mounts) > 0;) {
        long quota = quota_under_mount(line, group, is_v2);
        lowest = MIN(lowest, quota);
    }
    free(line);
    if (mounts)
        fclose(mounts);
    return lowest;
}

long tp_usable_cpus(void)
{
    cpu_set_t cpus;
    long lowest =
        sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : sysconf(_SC_NPROCESSORS_ONLN);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char *line = NULL;
    /* Each line is "ID:CONTROLLERS:GROUP", and that of v2 names no controller. */
    for (size_t room = 0; groups && getline(&line, &room, groups) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        bool is_v2 = group && !*controllers;
        long quota = group && (is_v2 || lists_cpu(controllers)) ? quota_in_hierarchy(group, is_v2) : LONG_MAX;
        lowest = MIN(lowest, quota);
    }
    free(line);
    if (groups)
        fclose(groups);
    return MAX(lowest, 1);
}
