"""Starting an executor's pool, by each of multiprocessing's start methods. Runs in the parent."""

import functools
import os
import sys
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import context, reduction, util
from typing import Any, NamedTuple

from . import _core, _errors, _worker
from ._collector import Collector

# It finds this very package, wherever that is, and leaves sys.path to multiprocessing.
_PROGRAM = """import sys
sys.path.insert(0, sys.argv[1])
from tpool._worker import main
del sys.path[0]
main(sys.argv[2])"""


class Settings(NamedTuple):
    workers: int
    max_tasks: int
    grace_ms: int
    memory_bytes: int


def _explain(
    crashes: int, pool: _core.Pool, outcome: int, code: int, signal: int, serial: int, reply: Any, report: str
) -> BaseException:
    if outcome == _core.TP_CRASHED:
        return _errors.crashed(code, signal, _core.take_crash(crashes, serial), report)
    if outcome == _core.TP_TIMEOUT:
        return _errors.with_traceback(_errors.TaskTimeout("the task ran past its time limit"), reply)
    if outcome == _core.TP_FAILED and code != _core.COULD_NOT_START:
        return _errors.unpack(reply) if reply else MemoryError("the worker had no memory for a reply")
    cause = "A worker could not start" if outcome == _core.TP_FAILED else "The pool's supervisor is gone"

    def breakage() -> BaseException:
        message = f"{cause}, the process pool is not usable anymore"
        return _errors.with_traceback(BrokenProcessPool(message), reply)

    pool.break_down(breakage)
    return breakage()


def _fork(files: _worker.Files, worker: Any, settings: Settings) -> _core.Pool:
    util._flush_std_streams()  # type: ignore[attr-defined]
    with _worker.keeping_tracker():
        pool = _core.create(None, functools.partial(_explain, files.crashes), files.spill, settings)
    return pool or _worker.live_forked(files, worker)


def _spawn(files: _worker.Files, worker: Any, settings: Settings, method: str) -> _core.Pool:
    from multiprocessing import forkserver, resource_tracker, spawn
    from . import _handover

    preparation = spawn.get_preparation_data(worker.name)
    preloads = getattr(forkserver._forkserver, "_preload_modules") if method == "forkserver" else []
    with open(_core.memory_file(), "wb") as plan:
        descriptors: Any = _handover.Descriptors(*files, plan.fileno(), resource_tracker.getfd() or 0)
        context.set_spawning_popen(descriptors)
        try:
            reduction.dump((preparation, preloads), plan)
            reduction.dump(worker, plan)
        finally:
            context.set_spawning_popen(None)
        plan.flush()
        flags = util._args_from_interpreter_flags()  # type: ignore[attr-defined]
        home = os.path.dirname(os.path.dirname(__file__))
        with _handover.offer(descriptors.fds) as address:
            command = [spawn.get_executable() or sys.executable, *flags, "-c", _PROGRAM, home, address]
            explain = functools.partial(_explain, files.crashes)
            pool = _core.create([os.fsencode(word) for word in command], explain, files.spill, settings)
    assert pool
    return pool


def launch(owner: object, method: str, worker: Any, settings: Settings) -> Collector:
    """Start a pool whose workers are copies of that multiprocessing.Process."""
    fds: list[int] = []

    def close_files() -> None:
        for fd in fds:
            # A later pool's forks may have it open too.
            os.ftruncate(fd, 0)
            os.close(fd)

    try:
        fds.extend(_core.memory_file() for _ in _worker.Files._fields)
        files = _worker.Files(*fds)
        pool = _fork(files, worker, settings) if method == "fork" else _spawn(files, worker, settings, method)
        return Collector(pool, owner, close_files)
    except Exception:
        close_files()
        raise
