/* A plain prefork echo pool over socketpairs. Prints one JSON object.
 * Build: cc -O2 -D_GNU_SOURCE socket_pool.c -o socket_pool    Run: socket_pool [workers]
 * One length-prefixed frame per send, no batching. MB/s counts each payload once. */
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

enum { MAX_WORKERS = 64, WINDOW = 1024, MIB = 1 << 20, MAX_SAMPLES = 1 << 20 };
#define PHASE_NS 1000000000 /* length of each measurement */
#define HEADER sizeof(uint64_t)

struct frame {
    uint64_t len; /* payload bytes, starting at id */
    uint64_t id;
    char rest[MIB - sizeof(uint64_t)];
};

static struct worker {
    int fd;
    struct frame *tx, *rx;
    size_t tx_done, rx_done; /* progress within the current frame */
    uint64_t sent, received;
} pool[MAX_WORKERS];
static int workers;

static int64_t now_ns(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static _Noreturn void serve(int fd, struct frame *f)
{
    while (recv(fd, &f->len, HEADER, MSG_WAITALL) == HEADER && f->len <= MIB &&
           recv(fd, (char *)f + HEADER, f->len, MSG_WAITALL) == (ssize_t)f->len &&
           send(fd, f, HEADER + f->len, MSG_NOSIGNAL) == (ssize_t)(HEADER + f->len)) {
    }
    _exit(0);
}

static void start_pool(void)
{
    for (int i = 0; i < workers; i++) {
        struct worker *w = &pool[i];
        int pair[2];
        w->tx = malloc(sizeof *w->tx);
        w->rx = malloc(sizeof *w->rx);
        if (!w->tx || !w->rx || socketpair(AF_UNIX, SOCK_STREAM, 0, pair))
            err(1, "start");
        memset(w->tx, 1, sizeof *w->tx);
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
static int push(struct worker *w, size_t len, int flags)
{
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
static int pull(struct worker *w, size_t len, int flags)
{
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
static double throughput(size_t len, uint64_t depth, int64_t duration)
{
    struct pollfd fds[MAX_WORKERS];
    long done = 0;
    int64_t start = now_ns();
    for (;;) {
        int open = now_ns() - start < duration, busy = 0;
        for (int i = 0; i < workers; i++) {
            struct worker *w = &pool[i];
            while (w->received < w->sent && pull(w, len, MSG_DONTWAIT))
                done++;
            int more;
            do
                more = w->tx_done || (open && w->sent - w->received < depth);
            while (more && push(w, len, MSG_DONTWAIT));
            fds[i] = (struct pollfd){w->fd, POLLIN | (more ? POLLOUT : 0), 0};
            busy |= more || w->received < w->sent;
        }
        if (!busy)
            return done * 1e9 / (now_ns() - start);
        if (poll(fds, workers, -1) < 0 && errno != EINTR)
            err(1, "poll");
    }
}

static int compare(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

/* Sorted round trips of one task at a time, always to the first idle worker. */
static size_t round_trips(int64_t *samples)
{
    size_t n = 0;
    for (int64_t t = now_ns(), end = t + PHASE_NS; t < end && n < MAX_SAMPLES; n++) {
        while (!push(pool, 8, 0)) {
        }
        while (!pull(pool, 8, 0)) {
        }
        samples[n] = now_ns() - t;
        t += samples[n];
    }
    qsort(samples, n, sizeof *samples, compare);
    return n;
}

int main(int argc, char **argv)
{
    static int64_t samples[MAX_SAMPLES];
    workers = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 2;
    if (workers < 1 || workers > MAX_WORKERS)
        errx(2, "usage: socket_pool [workers, 1 to %d]", MAX_WORKERS);
    start_pool();
    throughput(MIB, 2, PHASE_NS / 10); /* warm-up */
    double tasks = throughput(8, WINDOW / workers, PHASE_NS);
    size_t n = round_trips(samples);
    double mb = throughput(MIB, 2, PHASE_NS) * MIB / 1e6;
    for (int i = 0; i < workers; i++)
        close(pool[i].fd);
    while (wait(NULL) > 0) {
    }
    printf("{\"workers\":%d,\"tasks_per_s\":%.0f,\"rtt_p50_ns\":%lld,\"rtt_p99_ns\":%lld,"
           "\"mb_per_s_1mib\":%.0f}\n",
           workers, tasks, (long long)samples[n / 2], (long long)samples[n * 99 / 100], mb);
    return 0;
}
