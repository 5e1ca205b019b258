"""A worker's life, from its first task on. Runs in workers."""

import atexit
import contextlib
import faulthandler
import io
import logging
import os
import pickle
import signal
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import process, util
from typing import Any, NamedTuple, NoReturn

from . import _core

_INTERRUPT_SIGNAL = signal.SIGRTMIN + 6


class Files(NamedTuple):
    """The files in memory that a parent shares with its workers."""

    spill: int
    crashes: int


_files = Files(-1, -1)


def run(initializer: Callable[..., object] | None, initargs: Iterable[Any]) -> None:
    """The target of a worker's Process."""
    error = None
    try:
        if initializer is not None:
            initializer(*initargs)
    except BaseException as failure:
        logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
        error = failure
    _core.serve(_files.spill, error)


@contextlib.contextmanager
def keeping_tracker() -> Iterator[None]:
    """Newer Pythons drop the resource tracker in a forked child, unless the fork says that it is wanted."""
    tracker = sys.modules.get("multiprocessing.resource_tracker")
    intent = getattr(tracker, "_fork_intent", types.SimpleNamespace())
    intent.preserve_fd = True
    try:
        yield
    finally:
        intent.preserve_fd = False


def _prepare(files: Files) -> None:
    global _files
    _files = files
    signal.set_wakeup_fd(-1)
    signal.signal(_INTERRUPT_SIGNAL, _core.raise_interrupt)
    # Opened anew, for a position of its own.
    crashes = os.open(f"/proc/self/fd/{files.crashes}", os.O_WRONLY)
    faulthandler.disable()
    faulthandler.enable(crashes, all_threads=False)
    _core.file_crashes(crashes)


def _bootstrap(worker: Any) -> int:
    # The workers are copies of one Process. The position that they share in this file counts them.
    worker._identity = (*worker._identity[:-1], os.lseek(_files.crashes, 1, os.SEEK_CUR))
    worker.name = f"{type(worker).__name__}-{':'.join(map(str, worker._identity))}"
    # A worker dies with its parent, so the sentinel that would tell of that never has to be ready.
    sentinel, _ = os.pipe()
    code: int = worker._bootstrap(parent_sentinel=sentinel)
    return code


def _live(files: Files, make_process: Callable[[], Any]) -> NoReturn:
    code = 1
    try:
        _prepare(files)
        code = _bootstrap(make_process())
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    except BaseException as error:
        traceback.print_exc()
        _core.serve(files.spill, error)
    finally:
        os._exit(code)


def live_forked(files: Files, worker: Any) -> NoReturn:
    atexit._clear()
    # From Python 3.12.4 on, only this runs multiprocessing's finalizers.
    atexit.register(util._exit_function)  # type: ignore[attr-defined]
    _live(files, lambda: worker)


def _load_process(plan: int) -> Any:
    from multiprocessing import spawn
    file = io.BytesIO(os.pread(plan, os.fstat(plan).st_size, 0))
    os.close(plan)
    current: Any = process.current_process()
    # With this set, a main module that lacks its guard gets multiprocessing's own error.
    current._inheriting = True
    try:
        preparation, preloads = pickle.load(file)
        spawn.prepare(preparation)
        for name in preloads:
            try:
                __import__(name)
            except ImportError:
                pass
        return pickle.load(file)
    finally:
        del current._inheriting


def main(address: str) -> NoReturn:
    """The program that becomes a pool under spawn and forkserver."""
    from multiprocessing import resource_tracker, spawn  # noqa: F401 (imported once, for all the workers)
    from . import _handover
    spill, crashes, plan, tracker, *_ = _handover.receive(address)
    resource_tracker._resource_tracker._fd = tracker  # type: ignore[attr-defined]
    with keeping_tracker():
        _core.split()
    _live(Files(spill, crashes), lambda: _load_process(plan))
