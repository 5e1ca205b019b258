/* Physical limits for a multi-process pool. Prints one JSON object.
 * Build: cc -O2 -D_GNU_SOURCE -pthread limits.c -o limits
 * Round trips are means, but the one after a rest is a median. With only one CPU the cross-core ones are
 * null. */
#include <err.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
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

#define PHASE_NS 400000000 /* length of each measurement */

static struct shared {
    _Alignas(128) atomic_long ping;
    _Alignas(128) atomic_long pong;
    _Alignas(128) sem_t request;
    _Alignas(128) sem_t reply;
    _Alignas(128) atomic_long spawned;
    volatile int64_t crashed_at, refork_ns;
} * shm;
static cpu_set_t allowed;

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

static double back_to_back(void (*call)(long))
{
    long trips = 0;
    int64_t start = now_ns(), elapsed;
    do {
        for (int i = 0; i < 64; i++)
            call(++trips + 1);
    } while ((elapsed = now_ns() - start) < PHASE_NS);
    return (double)elapsed / trips;
}

static int compare_int64(const void *a, const void *b)
{
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

/* A core that has rested for a millisecond can take several times as long to wake. */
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

/* Round trip in ns between CPU 0 and a child on peer_cpu, as measure times it. */
static double ping_pong(double (*measure)(void (*)(long)), void (*call)(long), void (*serve)(long),
                        int peer_cpu)
{
    shm->ping = shm->pong = 0;
    if (sem_init(&shm->request, 1, 0) || sem_init(&shm->reply, 1, 0))
        err(1, "sem_init");
    pid_t pid = fork_child();
    if (pid == 0) {
        pin(peer_cpu);
        for (long n = 1;; n++)
            serve(n);
    }
    pin(0);
    call(1); /* wait for the child to start */
    double trip_ns = measure(call);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    sem_destroy(&shm->request);
    sem_destroy(&shm->reply);
    sched_setaffinity(0, sizeof allowed, &allowed);
    return trip_ns;
}

/* Resolve `true` once, so that the PATH search is not timed. */
static const char *find_true(void)
{
    static char path[4096];
    char dirs[1024] = "";
    confstr(_CS_PATH, dirs, sizeof dirs);
    for (char *dir = strtok(dirs, ":"); dir; dir = strtok(NULL, ":")) {
        snprintf(path, sizeof path, "%s/true", dir);
        if (access(path, X_OK) == 0)
            return path;
    }
    errx(1, "cannot find true");
}

/* posix_spawn + waitpid per second, summed over procs processes. */
static double spawn_rate(int procs)
{
    const char *path = find_true();
    char *argv[] = {"true", NULL};
    int status;
    shm->spawned = 0;
    int64_t start = now_ns();
    for (int i = 0; i < procs; i++) {
        if (fork_child())
            continue;
        while (now_ns() - start < 2 * PHASE_NS) {
            pid_t pid;
            if (posix_spawn(&pid, path, NULL, NULL, argv, environ) || waitpid(pid, &status, 0) < 0 || status)
                _exit(1);
            shm->spawned++;
        }
        _exit(0);
    }
    while (wait(&status) > 0)
        if (status)
            errx(1, "spawn failed");
    return shm->spawned * 1e9 / (now_ns() - start);
}

/* Serial fork, segfault, reap cycles per second.
 * mean_ns: from the fault to the replacement child running. */
static double crash_rate(double *mean_ns)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    prctl(PR_SET_DUMPABLE, 0); /* a piped core_pattern ignores the limit */
    volatile char *bad = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long crashes = 0;
    int64_t start = now_ns(), elapsed;
    shm->refork_ns = 0;
    do {
        int status;
        pid_t pid = fork_child();
        if (pid == 0) {
            if (crashes)
                shm->refork_ns += now_ns() - shm->crashed_at;
            shm->crashed_at = now_ns();
            *bad = 1;
            _exit(0);
        }
        if (waitpid(pid, &status, 0) < 0 || !WIFSIGNALED(status) || WTERMSIG(status) != SIGSEGV)
            errx(1, "child did not segfault");
        crashes++;
    } while ((elapsed = now_ns() - start) < 2 * PHASE_NS || crashes < 2);
    *mean_ns = (double)shm->refork_ns / (crashes - 1);
    return crashes * 1e9 / elapsed;
}

/* One core copying between the same two warm buffers; GB is 1e9 bytes. */
static double memcpy_gb_per_s(size_t size)
{
    void *(*volatile copy)(void *, const void *, size_t) = memcpy; /* not elided */
    char *buf = aligned_alloc(4096, 2 * size);
    if (!buf)
        err(1, "aligned_alloc");
    memset(buf, 1, 2 * size);
    long copies = 0;
    int64_t start = now_ns(), elapsed;
    do {
        for (int i = 0; i < 16; i++, copies++)
            copy(buf + size, buf, size);
    } while ((elapsed = now_ns() - start) < PHASE_NS);
    free(buf);
    return (double)copies * size / elapsed;
}

static void setup(void)
{
    shm = mmap(NULL, sizeof *shm, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shm == MAP_FAILED || sched_getaffinity(0, sizeof allowed, &allowed))
        err(1, "setup");
}

int main(void)
{
    char spin[32] = "null", sem[32] = "null", rested[32] = "null";
    double refork_ns;
    setup();
    if (CPU_COUNT(&allowed) > 1) {
        snprintf(spin, sizeof spin, "%.1f", ping_pong(back_to_back, spin_call, spin_serve, 1));
        snprintf(sem, sizeof sem, "%.0f", ping_pong(back_to_back, sem_call, sem_serve, 1));
        snprintf(rested, sizeof rested, "%.0f", ping_pong(after_rest, sem_call, sem_serve, 1));
    }
    double sem_same = ping_pong(back_to_back, sem_call, sem_serve, 0);
    double spawns = spawn_rate(2);
    double crashes = crash_rate(&refork_ns);
    double small = memcpy_gb_per_s(64 << 10);
    double large = memcpy_gb_per_s(1 << 20);
    printf("{\"spin_rtt_ns\":%s,\"sem_cross_core_rtt_ns\":%s,\"sem_after_rest_rtt_ns\":%s,"
           "\"sem_same_core_rtt_ns\":%.0f,"
           "\"spawn_2proc_per_s\":%.0f,\"crash_refork_per_s\":%.0f,\"crash_to_ready_ns\":%.0f,"
           "\"memcpy_64kib_gb_per_s\":%.2f,\"memcpy_1mib_gb_per_s\":%.2f}\n",
           spin, sem, rested, sem_same, spawns, crashes, refork_ns, small, large);
    return 0;
}
