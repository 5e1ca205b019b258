/* A module with many ways to crash. */
#include <tpool.h>

#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* NOLINTBEGIN: every fault here is meant */

static int *volatile nowhere = (int *)16;

static void segv(void)
{
    *nowhere = 1;
}

static void bus(void)
{
    *(volatile char *)mmap(NULL, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0) = 1;
}

/* Not every processor traps a division by zero. */
static void fpe(void)
{
    static volatile int one = 1, zero;
    zero = one / zero;
    raise(SIGFPE);
}

static void ill(void)
{
#if defined(__x86_64__)
    __builtin_trap();
#endif
    raise(SIGILL);
}

static void give_up(void)
{
    abort();
}

static void overflow(void)
{
    volatile char frame[1024] = {1};
    if (frame[0])
        overflow();
}

static void bad_call(void)
{
    ((void (*)(void))nowhere)();
}

static void ruined_heap(void)
{
    char *volatile block = malloc(4000);
    memset(block - 16, 0xff, 8000);
    free(block);
    abort();
}

static void ruined_stack(void)
{
    for (int i = 0; i < 32; i++)
        ((volatile long *)__builtin_frame_address(0))[i] = 0x4141414141;
    *nowhere = 1;
}

/* As when a mapped file has grown again by the time that the signal's handler returns. */
static void passing_fault(void)
{
    siginfo_t info = {.si_signo = SIGBUS, .si_code = BUS_ADRERR};
    syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGBUS, &info);
}

static void two_signals(void)
{
    sigset_t both;
    sigemptyset(&both);
    sigaddset(&both, SIGILL);
    sigaddset(&both, SIGABRT);
    sigprocmask(SIG_BLOCK, &both, NULL);
    raise(SIGILL);
    raise(SIGABRT);
    sigprocmask(SIG_UNBLOCK, &both, NULL);
}

static pthread_barrier_t together;

static void *run_together(void *fault)
{
    pthread_barrier_wait(&together);
    ((void (*)(void))fault)();
    return NULL;
}

static void in_threads(void (*fault)(void), unsigned count)
{
    pthread_t thread;
    pthread_barrier_init(&together, NULL, count);
    while (count--)
        pthread_create(&thread, NULL, run_together, (void *)fault);
    pthread_join(thread, NULL);
}

static sem_t is_locked;

static int keep_lock(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)object, (void)size, (void)unused;
    sem_post(&is_locked);
    while (pause() < 0)
        continue;
    return 0;
}

static void *lock_loader(void *unused)
{
    dl_iterate_phdr(keep_lock, NULL);
    return unused;
}

static void held_lock(void)
{
    sem_init(&is_locked, 0, 0);
    pthread_create(&(pthread_t){0}, NULL, lock_loader, NULL);
    sem_wait(&is_locked);
    segv();
}

static void killed(void)
{
    raise(SIGKILL);
}

/* If the child wrote a report, the task would get it. */
static void child_crashes(void)
{
    int status;
    if (fork() == 0)
        segv();
    wait(&status);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV)
        killed();
}

static void leave(void)
{
    _exit(3);
}

static void use_after_free(void)
{
    char *volatile block = malloc(8);
    free(block);
    block[0] = 1;
}

static void nothing(void)
{
}

/* The input is empty, or a digit: in how many new threads. */
static int run(tp_task *task, const void *in, size_t len, void *fault)
{
    (void)task;
    if (len && *(const char *)in > '0' && *(const char *)in <= '9')
        in_threads((void (*)(void))fault, (unsigned)(*(const char *)in - '0'));
    else
        ((void (*)(void))fault)();
    return 0;
}

#define ADD(fault) tp_register(module, #fault, run, (void *)fault)

int tp_module_init(tp_module *module)
{
    return ADD(segv) || ADD(bus) || ADD(fpe) || ADD(ill) || ADD(give_up) || ADD(overflow) || ADD(bad_call) ||
           ADD(ruined_heap) || ADD(ruined_stack) || ADD(passing_fault) || ADD(two_signals) ||
           ADD(held_lock) || ADD(killed) || ADD(child_crashes) || ADD(leave) || ADD(use_after_free) ||
           ADD(nothing);
}

/* NOLINTEND */
