/* Sending and receiving control messages. Runs in clients and the supervisor. */
#include "shared/protocol.h"

#include "shared/clock.h"
#include "shared/error.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union fd_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(TP_MAX_PASSED_FDS * sizeof(int))];
};

int tp_request_check(const void *message, size_t length)
{
    struct tp_request request = {0};
    memcpy(&request, message, MIN(length, sizeof request));
    if (request.magic != TP_MAGIC)
        return tp_fail(EPROTO, "that is not a tpool request");
    if (request.version != TP_LAYOUT_VERSION)
        return tp_fail(EPROTO,
                       "the pool has layout version %d and this program has %u: "
                       "stop the pool with the release that started it",
                       TP_LAYOUT_VERSION, request.version);
    if (length != sizeof request || request.verb < TP_ASK_ATTACH || request.verb > TP_ASK_TERMINATION)
        return tp_fail(EPROTO, "the request is malformed");
    return 0;
}

ssize_t tp_send_with_fds(int socket, const void *head, size_t head_bytes, const void *body, size_t body_bytes,
                         const int *fds, size_t fd_count)
{
    struct iovec parts[] = {{(void *)head, head_bytes}, {(void *)body, body_bytes}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    union fd_space space;
    if (fd_count) {
        memset(&space, 0, sizeof space);
        space.header.cmsg_len = CMSG_LEN(fd_count * sizeof *fds);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), fds, fd_count * sizeof *fds);
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
    }
    ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
    return sent < 0 ? -errno : sent;
}

ssize_t tp_receive_with_fds(int socket, void *head, size_t head_bytes, void *body, size_t body_bytes,
                            int *fds, size_t *fd_count)
{
    struct iovec parts[] = {{head, head_bytes}, {body, body_bytes}};
    union fd_space space;
    struct msghdr message = {
        .msg_iov = parts,
        .msg_iovlen = 2,
        .msg_control = &space,
        .msg_controllen = CMSG_LEN(*fd_count * sizeof *fds),
    };
    *fd_count = 0;
    ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (received < 0)
        return -errno;
    if (CMSG_FIRSTHDR(&message) && space.header.cmsg_type == SCM_RIGHTS) {
        *fd_count = (space.header.cmsg_len - CMSG_LEN(0)) / sizeof *fds;
        memcpy(fds, CMSG_DATA(&space.header), *fd_count * sizeof *fds);
    }
    if (message.msg_flags & MSG_CTRUNC) {
        while (*fd_count)
            close(fds[--*fd_count]);
        return -EMFILE;
    }
    return received;
}

static int supervisor_gone(void)
{
    return tp_fail(EPIPE, "the pool's supervisor is gone");
}

int tp_request_send(int socket, struct tp_request request)
{
    request.magic = TP_MAGIC;
    request.version = TP_LAYOUT_VERSION;
    ssize_t sent = tp_send_with_fds(socket, &request, sizeof request, NULL, 0, NULL, 0);
    /* A supervisor that hung up may have said why, which the receive will find. */
    if (sent < 0 && sent != -EPIPE && sent != -ECONNRESET)
        return tp_fail((int)-sent, "cannot reach the pool's supervisor: %m");
    return 0;
}

int tp_answer_receive(int socket, struct tp_answer *answer)
{
    char cause[TP_CAUSE_BYTES];
    char *body = answer->status ? (char *)answer->status : cause;
    size_t room = answer->status ? sizeof *answer->status : sizeof cause;
    ssize_t received;
    /* A reset is reported once, ahead of whatever was sent before it. */
    do {
        answer->fd_count = sizeof answer->fds / sizeof *answer->fds;
        received = tp_receive_with_fds(socket, &answer->reply, sizeof answer->reply, body, room, answer->fds,
                                       &answer->fd_count);
    } while (received == -ECONNRESET);
    if (received == -EMFILE)
        return tp_fail(EMFILE, "this process has too many open files");
    if (received < (ssize_t)sizeof answer->reply)
        return supervisor_gone();
    if (answer->reply.error < 0)
        return tp_fail(-answer->reply.error, "%.*s", (int)((size_t)received - sizeof answer->reply), body);
    return 0;
}

int tp_ask(int socket, struct tp_request request, struct tp_answer *answer)
{
    int rc = tp_request_send(socket, request);
    return rc < 0 ? rc : tp_answer_receive(socket, answer);
}

int tp_answer_drained(const struct tp_answer *answer, struct tp_drained **tasks)
{
    *tasks = NULL;
    if (answer->fd_count == 0)
        return 0;
    size_t bytes = answer->reply.value * sizeof **tasks;
    *tasks = malloc(bytes);
    bool whole = *tasks && pread(answer->fds[0], *tasks, bytes, 0) == (ssize_t)bytes;
    close(answer->fds[0]);
    if (whole)
        return 0;
    free(*tasks);
    *tasks = NULL;
    return tp_fail(ENOMEM, "the pool is stopping, but the list of drained tasks could not be read");
}

bool tp_await_fd(int fd, short events, uint64_t deadline)
{
    struct pollfd watched = {.fd = fd, .events = events};
    while (poll(&watched, 1, tp_ms_until(deadline)) <= 0)
        if (tp_now() >= deadline)
            return false;
    return true;
}
