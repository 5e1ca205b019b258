"""ProcessPoolExecutor."""

import concurrent.futures
import multiprocessing
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.context import BaseContext
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from . import _batches, _collector, _core, _launch, _limits, _mapping, _pickling, _worker
from ._futures import Future

_P = ParamSpec("_P")
_T = TypeVar("_T")

_MOST_WORKERS = 1000


def _count_workers(max_workers: int | None) -> int:
    if max_workers is None:
        return getattr(os, "process_cpu_count", lambda: len(os.sched_getaffinity(0)))() or 1
    if max_workers <= 0:
        raise ValueError("max_workers must be greater than 0")
    return operator.index(max_workers)


def _check_count(value: int | None, name: str) -> int:
    """Return 0 for None."""
    if value is None:
        return 0
    if not isinstance(value, int):
        raise TypeError(f"{name} must be an integer")
    if value <= 0:
        raise ValueError(f"{name} must be >= 1")
    return min(value, 2**63 - 1)


class ProcessPoolExecutor(concurrent.futures.Executor):
    """As concurrent.futures.ProcessPoolExecutor, except that a worker's death fails only its own task.

    task_timeout: the seconds that each task may run. It then gets an exception, and fails with TaskTimeout.
    grace: the seconds from that exception, or from Future.interrupt, until the worker is killed.
    memory_limit: the bytes of data that each worker may have, those inherited by fork included.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        task_timeout: float | None = None,
        grace: float = 1.0,
        memory_limit: int | None = None,
    ) -> None:
        self._max_workers = _count_workers(max_workers)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if not grace >= 0:
            raise ValueError("grace must be 0 or more")
        self._settings = _launch.Settings(
            workers=min(self._max_workers, _MOST_WORKERS),
            max_tasks=_check_count(max_tasks_per_child, "max_tasks_per_child"),
            grace_ms=_limits.to_ms(grace),
            memory_bytes=_check_count(memory_limit, "memory_limit"),
        )
        default_method = "spawn" if max_tasks_per_child else None
        self._mp_context: Any = mp_context or multiprocessing.get_context(default_method)
        self._start_method: str = self._mp_context.get_start_method(allow_none=False)
        if max_tasks_per_child and self._start_method == "fork":
            raise ValueError(
                "max_tasks_per_child is incompatible with the 'fork' multiprocessing start method; "
                "supply a different mp_context."
            )
        self._initialization = initializer, initargs
        self._limit_ms = _limits.time_limit_ms(task_timeout, "task_timeout")
        self._start_lock = threading.RLock()
        self._is_shut_down = False
        self._collector: _collector.Collector | None = None
        self._pool: _core.Pool | None = None

    def _start(self) -> _core.Pool:
        """The first task starts the pool, so that a fork has whatever was defined until then."""
        with self._start_lock:
            if not self._pool:
                if self._is_shut_down:
                    raise RuntimeError("cannot schedule new futures after shutdown")
                _collector.check_not_exiting()
                worker = self._mp_context.Process(target=_worker.run, args=self._initialization)
                self._collector = _launch.launch(self, self._start_method, worker, self._settings)
                self._pool = self._collector.pool
            return self._pool

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """Call fn(*args, **kwargs) in a worker."""
        return (self._pool or self._start()).submit(fn, args, kwargs, self._limit_ms)

    def schedule(
        self,
        fn: Callable[..., _T],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Future[_T]:
        """As submit, with a time limit in place of the executor's task_timeout."""
        limit_ms = self._limit_ms if timeout is None else _limits.time_limit_ms(timeout, "timeout")
        return (self._pool or self._start()).submit(fn, tuple(args), dict(kwargs or {}), limit_ms)

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        return_exceptions: bool = False,
    ) -> Iterator[_T]:
        """As the built-in map. With return_exceptions, an item's exception is yielded as its result."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        calls, catch = zip(*iterables), return_exceptions
        if chunksize == 1:
            # These options are about single items, and a callable object would keep its state in a batch.
            has_options = timeout is not None or buffersize or catch or self._limit_ms
            may_batch = not has_options and _pickling.name_of(fn)
            submit_each = self._submitter(fn, batch_width=len(iterables) if may_batch else 0)
            return _mapping.results(submit_each, calls, timeout, buffersize, catch)
        chunks = _mapping.Chunks(fn, calls, chunksize)
        submit_each = self._submitter(_mapping.run_chunk_catching if catch else _mapping.run_chunk)
        return chunks.split(_mapping.results(submit_each, iter(chunks), timeout, buffersize, catch), catch)

    def _submitter(self, fn: Callable[..., Any], batch_width: int = 0) -> _mapping.SubmitEach:
        """With a batch_width, which is how many arguments each call has, calls may share a task."""
        # An iterator does not keep its executor alive.
        reference = weakref.ref(self)

        def submit_each(calls: Iterator[_mapping.Call], futures: list[Any]) -> None:
            executor = reference()
            if executor is None:
                return
            for call in calls:
                futures.append(executor.submit(fn, *call))
                # The rest take a short cut, unless a subclass or a patch has its own submit.
                if not executor._pool or getattr(executor.submit, "__func__", None) is not _SUBMIT:
                    continue
                if batch_width:
                    return _batches.submit_all(executor._pool, fn, calls, batch_width, futures)
                return executor._pool.submit_each(fn, calls, executor._limit_ms, futures)

        return submit_each

    def _close(self, *, cancel: bool = False, interrupt: bool = False) -> None:
        with self._start_lock:
            self._is_shut_down = True
        if self._collector:
            self._collector.close(cancel=cancel, interrupt=interrupt)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks. The workers leave when those submitted have ended."""
        self._close(cancel=cancel_futures)
        if wait and self._collector:
            self._collector.join()

    def terminate_workers(self) -> None:
        """Shut down without waiting: cancel the queued tasks, and interrupt and fail the running ones."""
        self._close(cancel=True)
        if self._pool:
            self._pool.break_down(lambda: BrokenProcessPool("The process pool's workers were terminated"))

    def kill_workers(self) -> None:
        """As terminate_workers, with no grace time."""
        if self._pool:
            self._pool.drop_grace()
        self.terminate_workers()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # A terminal's Ctrl-C does not reach the workers, so it is passed on.
        if isinstance(error, KeyboardInterrupt):
            self._close(interrupt=True)
        self.shutdown(wait=True)


_SUBMIT = ProcessPoolExecutor.submit
