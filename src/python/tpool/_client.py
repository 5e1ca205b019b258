"""Calling the C handlers of a pool that is running already."""

import errno
import os
from concurrent.futures.process import BrokenProcessPool
from types import TracebackType
from typing import Self

from . import _collector, _core, _errors, _limits
from ._futures import Future


def _breakage() -> BaseException:
    return BrokenProcessPool("the pool has ended: start it with tpctl start, and connect again")


def _explain(
    pool: _core.Pool, outcome: int, code: int, signal: int, serial: int, reply: bytes, report: str
) -> BaseException:
    if outcome == _core.TP_FAILED:
        return _errors.TaskFailed(code, reply)
    if outcome == _core.TP_CRASHED:
        return _errors.crashed(code, signal, report)
    if outcome == _core.TP_TIMEOUT:
        return _errors.TaskTimeout("the task ran past its time limit")
    if outcome == _core.TP_LOST or code == -errno.EPIPE:
        # Only the end of the pool itself, which has no serial number, means that every result is in.
        if not serial:
            pool.break_down(_breakage)
        return _breakage()
    if code == -errno.ENOENT:
        return LookupError("the pool has no such handler: tpctl status lists those that it has")
    if code == -errno.ESHUTDOWN:
        return BrokenProcessPool("the pool is shutting down, and takes no more tasks")
    if code:
        return OSError(-code, os.strerror(-code))
    return RuntimeError("the pool's policy discarded the task")


class Client:
    """A connection to a pool, from connect. Threads may share it."""

    def __init__(self, name: str | None = None) -> None:
        _collector.check_not_exiting()
        self._collector = _collector.Collector(_core.open(name, _explain), self)

    def submit(self, handler: str, data: bytes, timeout: float | None = None) -> Future[bytes]:
        """Call the handler, which may run for `timeout` seconds. The future's result is its reply."""
        if not isinstance(handler, str):
            raise TypeError("handler must be a str")
        if "\0" in handler:
            raise ValueError("embedded null character in handler")
        data = data if type(data) is bytes else memoryview(data).tobytes()
        limit_ms = _limits.time_limit_ms(timeout, "timeout")
        return self._collector.pool.submit(handler.encode(), data, None, limit_ms)

    def close(self) -> None:
        """Wait for this client's tasks, and disconnect. The pool goes on."""
        self._collector.close()
        self._collector.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._collector.close(interrupt=isinstance(error, KeyboardInterrupt))
        self._collector.join()


def connect(name: str | None = None) -> Client:
    """Connect to a running pool, or raise OSError. The default name is $TPOOL_NAME, else "default"."""
    return Client(name)
