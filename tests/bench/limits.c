/* bench_limits: one of the floors that no process pool can beat. Prints one JSON object, which is empty if
 * the floor needs two CPUs and there is one. */
#include <err.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct shared {
    _Alignas(128) atomic_long ping;
    _Alignas(128) atomic_long pong;
    _Alignas(128) sem_t request;
    _Alignas(128) sem_t reply;
} * shm;
static cpu_set_t allowed;
static int64_t duration_ns;

static int64_t now_ns(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

/* Pin to the nth allowed CPU. */
static void pin(int nth)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0)
            CPU_SET(cpu, &one);
    if (sched_setaffinity(0, sizeof one, &one))
        err(1, "sched_setaffinity");
}

/* A fork whose child dies with its parent. */
static pid_t fork_child(void)
{
    pid_t pid = fork();
    if (pid < 0)
        err(1, "fork");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static void spin_call(long n)
{
    atomic_store_explicit(&shm->ping, n, memory_order_release);
    while (atomic_load_explicit(&shm->pong, memory_order_acquire) != n) {
    }
}

static void spin_serve(long n)
{
    while (atomic_load_explicit(&shm->ping, memory_order_acquire) != n) {
    }
    atomic_store_explicit(&shm->pong, n, memory_order_release);
}

static void sem_call(long n)
{
    (void)n;
    sem_post(&shm->request);
    while (sem_wait(&shm->reply)) {
    }
}

static void sem_serve(long n)
{
    (void)n;
    while (sem_wait(&shm->request)) {
    }
    sem_post(&shm->reply);
}

/* The mean. */
static double back_to_back(void (*call)(long))
{
    long trips = 0;
    int64_t start = now_ns(), elapsed;
    do {
        for (int i = 0; i < 64; i++)
            call(++trips + 1);
    } while ((elapsed = now_ns() - start) < duration_ns);
    return (double)elapsed / trips;
}

static int compare_int64(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

/* The median. A core that has rested for a millisecond can take several times as long to wake. */
static double after_rest(void (*call)(long))
{
    enum { TRIPS = 301 };
    int64_t took[TRIPS];
    for (int i = 0; i < TRIPS; i++) {
        usleep(1000);
        int64_t start = now_ns();
        call(i + 2);
        took[i] = now_ns() - start;
    }
    qsort(took, TRIPS, sizeof *took, compare_int64);
    int64_t median = took[TRIPS / 2];
    return (double)median;
}

/* Round trip in ns between two CPUs, as measure times it. */
static double ping_pong(double (*measure)(void (*)(long)), void (*call)(long), void (*serve)(long))
{
    if (sem_init(&shm->request, 1, 0) || sem_init(&shm->reply, 1, 0))
        err(1, "sem_init");
    pid_t pid = fork_child();
    if (pid == 0) {
        pin(1);
        for (long n = 1;; n++)
            serve(n);
    }
    pin(0);
    call(1); /* wait for the child to start */
    double trip_ns = measure(call);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return trip_ns;
}

/* Serial fork, segfault, reap cycles per second. */
static double crash_rate(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    prctl(PR_SET_DUMPABLE, 0); /* a piped core_pattern ignores the limit */
    volatile char *bad = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long crashes = 0;
    int64_t start = now_ns(), elapsed;
    do {
        int status;
        pid_t pid = fork_child();
        if (pid == 0) {
            *bad = 1;
            _exit(0);
        }
        if (waitpid(pid, &status, 0) < 0 || !WIFSIGNALED(status) || WTERMSIG(status) != SIGSEGV)
            errx(1, "child did not segfault");
        crashes++;
    } while ((elapsed = now_ns() - start) < duration_ns);
    return crashes * 1e9 / elapsed;
}

int main(int argc, char **argv)
{
    const char *floor = argc == 3 ? argv[2] : "";
    bool spins = strcmp(floor, "spin") == 0;
    duration_ns = argc == 3 ? strtol(argv[1], NULL, 10) * 1000000 : 0;
    shm = mmap(NULL, sizeof *shm, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shm == MAP_FAILED || sched_getaffinity(0, sizeof allowed, &allowed))
        err(1, "setup");
    if (strcmp(floor, "crashes") == 0)
        printf("{\"tasks_per_s\":%g}\n", crash_rate());
    else if (!spins && strcmp(floor, "rested") != 0)
        errx(2, "usage: bench_limits MILLISECONDS spin|rested|crashes");
    else if (CPU_COUNT(&allowed) < 2)
        puts("{}");
    else
        printf("{\"rtt_ns\":%.1f}\n", spins ? ping_pong(back_to_back, spin_call, spin_serve)
                                            : ping_pong(after_rest, sem_call, sem_serve));
    return 0;
}
