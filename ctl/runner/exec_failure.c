/* Runs wherever a command is started, and only after that has failed. */
#include "runner/exec_failure.h"

#include "cli/report.h"
#include "cli/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_PATH "/bin:/usr/bin" /* execvp's */

enum {
    FIRST_LINE_BYTES = 256, /* as much as the kernel reads */
    QUOTED_LINE_BYTES = 80, /* so that its quoted form fits in a reason */
};

static const char *value_in(char *const *environment, const char *name)
{
    for (size_t length = strlen(name); environment && *environment; environment++)
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
            return *environment + length + 1;
    return NULL;
}

static int open_executable(int cwd, const char *path)
{
    struct stat file;
    if (fstatat(cwd, path, &file, 0) < 0 || !S_ISREG(file.st_mode) || faccessat(cwd, path, X_OK, 0) < 0)
        return -1;
    return openat(cwd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

/* The file that execvp tried to run, or -1. */
static int open_program(int cwd, const char *program, const char *search_path)
{
    if (strchr(program, '/'))
        return open_executable(cwd, program);
    for (const char *entry = search_path ? search_path : DEFAULT_PATH;; entry++) {
        char path[PATH_MAX];
        int length = (int)strcspn(entry, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, entry, length ? "/" : "", program);
        int file = open_executable(cwd, path);
        if (file >= 0 || !*(entry += length))
            return file;
    }
}

/* For a program that is there, and may be executed. */
static void blame_interpreter(FILE *out, int cwd, int file, int error)
{
    char line[FIRST_LINE_BYTES + 1] = "";
    if (read(file, line, FIRST_LINE_BYTES) < 2 || strncmp(line, "#!", 2) != 0) {
        fputs(error == ENOENT ? "it exists, but its loader does not: was it built for another system?"
                              : strerror(error),
              out);
        return;
    }
    char *interpreter = line + 2 + strspn(line + 2, " \t");
    size_t length = strcspn(interpreter, " \t\n");
    interpreter[length] = '\0';
    fputs("its #! line names \"", out);
    print_visibly(out, interpreter, length);
    if (strchr(interpreter, '\r'))
        fputs("\", with a CR, since the script has CRLF line ends; convert them: sed -i 's/\\r$//' FILE",
              out);
    else if (faccessat(cwd, interpreter, F_OK, 0) < 0 && errno == ENOENT)
        fputs("\", which does not exist; install it, or change that line", out);
    else
        fprintf(out, "\", which cannot be run: %s", strerror(error));
}

/* For a word that names no program, but that a shell would understand. */
static void suggest_shell(FILE *out, const char *word, char *const *environment)
{
    char variable[NAME_MAX];
    snprintf(variable, sizeof variable, "BASH_FUNC_%s%%%%", word);
    if (value_in(environment, variable)) {
        fprintf(out, "; for the bash function, use: bash -c '%s \"$@\"' bash ARG...", word);
    } else if (strpbrk(word, " \t\n|&;<>$`")) {
        const char *line = strlen(word) <= QUOTED_LINE_BYTES ? word : "THE LINE";
        fputs("; for a shell line, use: bash -c ", out);
        print_words(out, (struct bytes){line, strlen(line) + 1});
    }
}

void explain_exec_failure(const char *program, int error, const char *cwd, char *const *environment,
                          struct ending *ending)
{
    *ending = (struct ending){.code = error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE};
    FILE *out = fmemopen(ending->reason, REASON_BYTES, "w");
    if (!out)
        return;
    bool is_about_a_path =
        error == ENOENT || error == EACCES || error == ENOTDIR || error == ENAMETOOLONG || error == ELOOP;
    int dir = open(cwd, O_PATH | O_CLOEXEC);
    int file = is_about_a_path ? open_program(dir, program, value_in(environment, "PATH")) : -1;
    fprintf(out, "cannot run \"%.300s\": ", program);
    if (file >= 0)
        blame_interpreter(out, dir, file, error);
    else
        fputs(strerror(error), out);
    if (file < 0 && is_about_a_path && faccessat(dir, program, F_OK, 0) < 0)
        suggest_shell(out, program, environment);
    fclose(out);
    close_fd(&file);
    close_fd(&dir);
}
