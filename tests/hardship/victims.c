#include "hardship/victims.h"

#include "control/home.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

int pool_dir(void)
{
    int dir = tp_open_pool_dir("default", false);
    ck_assert_int_ge(dir, 0);
    return dir;
}

int connect_to_pool(const char *socket_name)
{
    int dir = pool_dir();
    int socket =
        tp_connect(dir, socket_name, strcmp(socket_name, KEEPER_SOCKET) == 0 ? SOCK_STREAM : SOCK_SEQPACKET);
    ck_assert_msg(socket >= 0, "%s", tp_last_error());
    close(dir);
    return socket;
}

const struct tp_status *pool_status(void)
{
    static struct tp_status status;
    int socket = connect_to_pool(TP_SUPERVISOR_SOCKET);
    ck_assert_int_eq(
        tp_ask(socket, (struct tp_request){.verb = TP_ASK_STATUS}, &(struct tp_answer){.status = &status}),
        0);
    close(socket);
    return &status;
}

pid_t await_idle_workers(uint32_t count)
{
    AWAIT(pool_status()->stats.idle == count);
    return pool_status()->workers[0].pid;
}

void freeze(pid_t pid, enum freezer how)
{
    if (how == BY_SIGSTOP) {
        ck_assert_int_eq(kill(pid, SIGSTOP), 0);
        AWAIT(shell("grep -q '^State:.T' /proc/%d/status", pid) == 0);
        return;
    }
    ck_assert_msg(ptrace(PTRACE_SEIZE, pid, 0, 0) == 0, "cannot trace: %s", strerror(errno));
    ck_assert_int_eq(ptrace(PTRACE_INTERRUPT, pid, 0, 0), 0);
    ck_assert_int_eq(waitpid(pid, NULL, __WALL), pid);
}

void thaw(pid_t pid, enum freezer how)
{
    ck_assert_int_eq(how == BY_SIGSTOP ? kill(pid, SIGCONT) : ptrace(PTRACE_DETACH, pid, 0, 0), 0);
}

pid_t start_client(void (*body)(tp_pool *pool))
{
    tp_pool *pool;
    pid_t child = check_fork();
    ck_assert_int_ge(child, 0);
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ck_assert_int_eq(tp_open(NULL, &pool), 0);
    body(pool);
    _exit(EXIT_SUCCESS);
}

void expect_success_of(pid_t child)
{
    int status;
    AWAIT(waitpid(child, &status, WNOHANG) == child);
    ck_assert_int_eq(status, 0);
}

void kill_child(pid_t child)
{
    int status;
    ck_assert_int_eq(kill(child, SIGKILL), 0);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, SIGKILL);
}

unsigned char *patterned(size_t length, unsigned seed)
{
    unsigned char *bytes = malloc(length);
    ck_assert_ptr_nonnull(bytes);
    for (size_t at = 0; at < length; at++)
        bytes[at] = (unsigned char)(seed + at + at / 251);
    return bytes;
}

void expect_pattern(tp_result result, size_t length, unsigned seed)
{
    unsigned char *expected = patterned(length, seed);
    ck_assert_int_eq(result.outcome, TP_OK);
    ck_assert_uint_eq(result.len, length);
    ck_assert_msg(memcmp(result.data, expected, length) == 0, "a reply of %zu bytes is wrong", length);
    free(expected);
}

tp_id submit_pattern(tp_pool *pool, size_t length, unsigned seed)
{
    tp_id id;
    unsigned char *input = patterned(length, seed);
    tp_task_options options = {.size = sizeof options, .flags = TP_BLOCK};
    ck_assert_int_eq(tp_submit(pool, "echo", input, length, &options, &id), 0);
    free(input);
    return id;
}

void expect_service(tp_pool *pool)
{
    tp_id id = submit_pattern(pool, 100, 1);
    expect_pattern(await_result(pool, id), 100, 1);
    tp_release(pool, id);
}

uint64_t cpu_ms(pid_t pid)
{
    clockid_t clock;
    struct timespec used = {0};
    if (clock_getcpuclockid(pid, &clock) == 0)
        clock_gettime(clock, &used);
    return (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / TP_NS_PER_MS;
}

void expect_refusal(int socket, const char *cause)
{
    char reply[2 * TP_CAUSE_BYTES];
    ssize_t length;
    ck_assert_msg(tp_await_fd(socket, POLLIN, tp_deadline(PATIENCE_MS)), "no refusal with \"%s\" came",
                  cause);
    while ((length = read(socket, reply, sizeof reply)) < 0 && errno == ECONNRESET)
        continue;
    ck_assert_msg(length > 0 && memmem(reply, (size_t)length, cause, strlen(cause)), "the reply lacks \"%s\"",
                  cause);
    close(socket);
}
