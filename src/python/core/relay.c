/* libtpool wants to call a handler for each task, and multiprocessing wants a child's whole life to be one
 * call, BaseProcess._bootstrap. Both have their way as coroutines: the library runs on a stack of its own,
 * and its handler hands each task over to the thread's first stack, where Python has been all along.
 *
 * So neither the supervisor nor a probe runs any Python, and a worker none before its first task. */

/* The fortified longjmp refuses to change stacks, and swapcontext would cost two system calls a task. */
#undef _FORTIFY_SOURCE
#include "core.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 1 << 20 };

struct turn turn;

/* Each holds a side that is suspended. So a task may start a pool, which overwrites only python_side. */
static jmp_buf python_side, library_side;
static bool is_pythons_turn;
static int task_code;
static pid_t worker;

static struct {
    void (*function)(void *arg);
    void *arg;
} starter;

static int hand_over(tp_task *task, const void *input, size_t length, void *Py_UNUSED(arg))
{
    turn = (struct turn){task, input, length};
    is_pythons_turn = true;
    if (_setjmp(library_side) == 0)
        _longjmp(python_side, 1);
    return task_code;
}

void relay_next(int code)
{
    task_code = code;
    turn = (struct turn){0};
    is_pythons_turn = false;
    if (_setjmp(python_side) == 0)
        _longjmp(library_side, 1);
}

/* The library ends a worker with exit. Python gets the last turn, and does not come back. */
static void leave(void)
{
    if (!is_pythons_turn && getpid() == worker)
        hand_over(NULL, NULL, 0, NULL);
}

int relay_init(tp_module *module)
{
    return tp_register(module, HANDLER, hand_over, NULL);
}

static void call_starter(void)
{
    starter.function(starter.arg);
}

int relay_split(void (*start)(void *arg), void *arg)
{
    ucontext_t here, there;
    if (_setjmp(python_side)) {
        worker = getpid();
        atexit(leave);
        return 1;
    }
    getcontext(&there);
    there.uc_link = &here;
    there.uc_stack.ss_size = STACK_BYTES;
    there.uc_stack.ss_sp =
        mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (there.uc_stack.ss_sp == MAP_FAILED)
        return -1;
    starter.function = start;
    starter.arg = arg;
    makecontext(&there, call_starter, 0);
    swapcontext(&here, &there);
    return munmap(there.uc_stack.ss_sp, STACK_BYTES);
}
