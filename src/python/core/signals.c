/* A worker's signals: the handlers that the pool resets behind Python's back, and the Python stack at a
 * crash. That goes to a sparse file which the parent shares, at a place that the task's serial number gives.
 */
#include "core.h"

#include <signal.h>

enum { NOTE_BYTES = 1 << 16 };

static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, 0};
static struct sigaction saved[NSIG];
static void (*dump_stack)(int number);
static int crash_fd;

void signals_save(void)
{
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &saved[number]);
}

void signals_restore(void)
{
    /* The pool catches these three, and leaves the others that have no handler as a worker needs them. */
    for (int number = 1; number < NSIG; number++)
        if (saved[number].sa_handler != SIG_DFL || number == SIGTERM || number == SIGINT || number == SIGHUP)
            sigaction(number, &saved[number], NULL);
}

static struct spill note_of(uint32_t serial)
{
    return (struct spill){(uint64_t)serial * NOTE_BYTES, NOTE_BYTES};
}

static void seek_and_dump_stack(int number)
{
    struct call_header header = {0};
    if (turn.task)
        memcpy(&header, turn.input, sizeof header);
    lseek(crash_fd, (off_t)note_of(header.serial).offset, SEEK_SET);
    dump_stack(number);
}

PyObject *signals_file_crashes(PyObject *Py_UNUSED(module), PyObject *fd)
{
    if ((crash_fd = PyObject_AsFileDescriptor(fd)) < 0)
        return NULL;
    for (const int *number = crash_signals; *number; number++) {
        struct sigaction action;
        sigaction(*number, NULL, &action);
        dump_stack = action.sa_handler;
        action.sa_handler = seek_and_dump_stack;
        sigaction(*number, &action, NULL);
    }
    return Py_NewRef(Py_None);
}

PyObject *signals_take_crash(PyObject *Py_UNUSED(module), PyObject *args)
{
    static char text[NOTE_BYTES];
    int fd;
    unsigned serial;
    if (!PyArg_ParseTuple(args, "iI", &fd, &serial))
        return NULL;
    ssize_t length = pread(fd, text, sizeof text, (off_t)note_of(serial).offset);
    spill_discard(fd, note_of(serial));
    return PyUnicode_DecodeUTF8(text, length > 0 ? (Py_ssize_t)strnlen(text, (size_t)length) : 0, "replace");
}
