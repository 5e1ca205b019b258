/* A plain prefork echo pool over socketpairs. Prints one JSON object.
 * One length-prefixed frame per send, no batching. MB/s counts each payload once. */
#include "sizes.h"

#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WORKERS = 2 };
#define HEADER sizeof(uint64_t)

struct frame {
    uint64_t len; /* payload bytes, starting at id */
    uint64_t id;
    char rest[MOST_BYTES - sizeof(uint64_t)];
};

static struct worker {
    int fd;
    struct frame *tx, *rx;
    size_t tx_done, rx_done; /* progress within the current frame */
    uint64_t sent, received;
} pool[WORKERS];
static size_t bytes;

static int64_t now_ns(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static _Noreturn void serve(int fd, struct frame *f)
{
    while (recv(fd, &f->len, HEADER, MSG_WAITALL) == HEADER && f->len <= MOST_BYTES &&
           recv(fd, (char *)f + HEADER, f->len, MSG_WAITALL) == (ssize_t)f->len &&
           send(fd, f, HEADER + f->len, MSG_NOSIGNAL) == (ssize_t)(HEADER + f->len)) {
    }
    _exit(0);
}

static void start_pool(void)
{
    for (int i = 0; i < WORKERS; i++) {
        struct worker *w = &pool[i];
        int pair[2];
        w->tx = malloc(sizeof *w->tx);
        w->rx = malloc(sizeof *w->rx);
        if (!w->tx || !w->rx || socketpair(AF_UNIX, SOCK_STREAM, 0, pair))
            err(1, "start");
        memset(w->tx, 1, HEADER + (bytes == MIXED ? MOST_MIXED_BYTES : bytes));
        w->fd = pair[0];
        pid_t pid = fork();
        if (pid < 0)
            err(1, "fork");
        if (pid == 0) {
            for (int j = 0; j <= i; j++)
                close(pool[j].fd);
            serve(pair[1], w->rx);
        }
        close(pair[1]);
    }
}

/* Send more of a task; returns 1 once all of it is sent. */
static int push(struct worker *w, int flags)
{
    size_t len = payload_size(bytes, w->sent);
    w->tx->len = len;
    w->tx->id = w->sent;
    ssize_t n = send(w->fd, (char *)w->tx + w->tx_done, HEADER + len - w->tx_done, flags | MSG_NOSIGNAL);
    if (n < 0 && errno != EAGAIN)
        err(1, "send");
    if (n < 0 || (w->tx_done += n) < HEADER + len)
        return 0;
    w->tx_done = 0;
    w->sent++;
    return 1;
}

/* Receive more of a result; returns 1 once it is whole and checked. */
static int pull(struct worker *w, int flags)
{
    size_t len = payload_size(bytes, w->received);
    ssize_t n = recv(w->fd, (char *)w->rx + w->rx_done, HEADER + len - w->rx_done, flags);
    if (n == 0 || (n < 0 && errno != EAGAIN))
        errx(1, "worker lost");
    if (n < 0 || (w->rx_done += n) < HEADER + len)
        return 0;
    if (w->rx->len != len || w->rx->id != w->received)
        errx(1, "wrong result");
    w->rx_done = 0;
    w->received++;
    return 1;
}

/* Tasks per second with up to depth tasks in flight per worker. */
static double throughput(uint64_t depth, int64_t duration)
{
    struct pollfd fds[WORKERS];
    long done = 0;
    int64_t start = now_ns();
    for (;;) {
        int open = now_ns() - start < duration, busy = 0;
        for (int i = 0; i < WORKERS; i++) {
            struct worker *w = &pool[i];
            while (w->received < w->sent && pull(w, MSG_DONTWAIT))
                done++;
            int more;
            do
                more = w->tx_done || (open && w->sent - w->received < depth);
            while (more && push(w, MSG_DONTWAIT));
            fds[i] = (struct pollfd){w->fd, POLLIN | (more ? POLLOUT : 0), 0};
            busy |= more || w->received < w->sent;
        }
        if (!busy)
            return done * 1e9 / (now_ns() - start);
        if (poll(fds, WORKERS, -1) < 0 && errno != EINTR)
            err(1, "poll");
    }
}

/* Tasks per second, one at a time. Blocking calls are faster than poll for that. */
static double round_trips(int64_t duration)
{
    int64_t start = now_ns(), elapsed;
    long done = 0;
    do {
        while (!push(pool, 0)) {
        }
        while (!pull(pool, 0)) {
        }
        done++;
    } while ((elapsed = now_ns() - start) < duration);
    return done * 1e9 / elapsed;
}

static double measure(long in_flight, int64_t duration)
{
    return in_flight < WORKERS ? round_trips(duration) : throughput(in_flight / WORKERS, duration);
}

int main(int argc, char **argv)
{
    int64_t duration = argc == 4 ? strtol(argv[1], NULL, 10) * 1000000 : 0;
    long in_flight = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    bytes = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (duration < 1 || in_flight < 1 || bytes > MOST_BYTES || (bytes < 8 && strcmp(argv[2], "mixed") != 0))
        errx(2, "usage: bench_socket_pool MILLISECONDS BYTES|mixed IN_FLIGHT");
    start_pool();
    measure(in_flight, duration / 4); /* warm-up */
    double tasks = measure(in_flight, duration);
    for (int i = 0; i < WORKERS; i++)
        close(pool[i].fd);
    while (wait(NULL) > 0) {
    }
    printf("{\"tasks_per_s\":%g,\"mb_per_s\":%g}\n", tasks, tasks * mean_payload_size(bytes) / 1e6);
    return 0;
}
