/* Running tasks. Runs in workers, inside BaseProcess._bootstrap. */
#include "core.h"

/* The pool repeats its signal, but a task gets one exception, so that its finally blocks can run. */
static bool may_interrupt;

static PyObject *sys_globals, *stream_names[2], *flush_name;

int worker_fork(void (*start)(void *arg), void *arg)
{
    PyOS_BeforeFork();
    signals_save();
    int rc = relay_split(start, arg), error = errno;
    if (rc == 1) {
        may_interrupt = false;
        signals_restore();
        PyOS_AfterFork_Child();
        return rc;
    }
    PyOS_AfterFork_Parent();
    errno = error;
    if (rc < 0)
        PyErr_SetFromErrno(PyExc_OSError);
    return rc;
}

static void become_pool(void *Py_UNUSED(arg))
{
    tp_serve(relay_init);
}

PyObject *worker_split(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    int rc = worker_fork(become_pool, NULL);
    if (rc == 0)
        PyErr_SetString(PyExc_RuntimeError, "this process was not started by a ProcessPoolExecutor");
    return rc == 1 ? Py_NewRef(Py_None) : NULL;
}

PyObject *worker_raise_interrupt(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    if (!may_interrupt || !tp_interrupted(turn.task))
        return Py_NewRef(Py_None);
    may_interrupt = false;
    PyErr_SetNone(hooks.Interrupted);
    return NULL;
}

static PyObject *call(int spill_fd)
{
    struct call_header header;
    PyObject *fn, *args, *kwargs, *value = NULL;
    memcpy(&header, turn.input, sizeof header);
    /* What a signal's handler raises between tasks is not this task's. */
    if (PyErr_CheckSignals() < 0)
        PyErr_Clear();
    /* Set here, so that the worker's start and its initializer do not count. */
    if (header.limit_ms)
        tp_task_set_limit(turn.task, header.limit_ms);
    /* Not interrupted meanwhile, since that could leave a module half imported. */
    int rc = message_read_call(turn.input, turn.length, spill_fd, &fn, &args, &kwargs);
    may_interrupt = true;
    if (rc == 0 && tp_interrupted(turn.task))
        PyErr_SetNone(hooks.Interrupted);
    else if (rc == 0)
        value = PyObject_Call(fn, args, kwargs);
    may_interrupt = false;
    Py_XDECREF(fn);
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return value;
}

static int write_reply(const struct message *message)
{
    void *place;
    if (!message->pickled)
        return tp_reply(turn.task, message->head, message->length);
    int rc = tp_reply_buffer(turn.task, message->length, &place);
    if (rc == 0)
        message_write(message, place);
    return rc;
}

/* Takes over the reference, which may be NULL. */
static int reply(PyObject *value, int spill_fd)
{
    struct message message;
    int rc = value ? message_of_value(&message, value) : -1;
    Py_XDECREF(value);
    if (rc < 0)
        return -1;
    if (write_reply(&message) < 0 && (rc = message_spill(&message, spill_fd)) == 0)
        write_reply(&message);
    message_clear(&message);
    return rc;
}

static void reply_with_error(PyObject *error, int spill_fd)
{
    /* With no reply, the parent still learns that the task failed. */
    if (reply(PyObject_CallFunctionObjArgs(hooks.pack_error, error, NULL), spill_fd) < 0)
        PyErr_Clear();
}

/* A later task may crash, and what this one printed must not die with it. */
static void flush_output(void)
{
    for (int i = 0; i < 2; i++) {
        PyObject *stream = Py_XNewRef(PyDict_GetItem(sys_globals, stream_names[i]));
        PyObject *done = stream ? PyObject_CallMethodObjArgs(stream, flush_name, NULL) : NULL;
        if (!done)
            PyErr_Clear();
        Py_XDECREF(done);
        Py_XDECREF(stream);
    }
    fflush(stdout);
}

static enum reply_code run_task(int spill_fd, PyObject *start_error)
{
    if (start_error != Py_None) {
        reply_with_error(start_error, spill_fd);
        return COULD_NOT_START;
    }
    if (reply(call(spill_fd), spill_fd) == 0)
        return RETURNED;
    PyObject *error = take_exception();
    reply_with_error(error, spill_fd);
    Py_DECREF(error);
    return RAISED;
}

PyObject *worker_serve(PyObject *Py_UNUSED(module), PyObject *args)
{
    int spill_fd;
    PyObject *start_error;
    if (!PyArg_ParseTuple(args, "iO", &spill_fd, &start_error) ||
        !(sys_globals = PyModule_GetDict(PyImport_AddModule("sys"))) ||
        !(stream_names[0] = PyUnicode_InternFromString("stdout")) ||
        !(stream_names[1] = PyUnicode_InternFromString("stderr")) ||
        !(flush_name = PyUnicode_InternFromString("flush")))
        return NULL;
    while (turn.task) {
        enum reply_code code = run_task(spill_fd, start_error);
        flush_output();
        /* The worker's other threads run while it is idle. */
        PyThreadState *thread = PyEval_SaveThread();
        relay_next((int)code);
        PyEval_RestoreThread(thread);
    }
    return Py_NewRef(Py_None);
}
