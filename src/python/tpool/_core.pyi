"""The extension, whose source is in ../core."""

import concurrent.futures
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, final

from . import _futures

_T = TypeVar("_T")

# Its arguments: pool, outcome, code, signal, the task's serial number, reply, crash report.
_Explain = Callable[["Pool", int, int, int, int, Any, str], BaseException]

TP_FAILED: int
TP_CRASHED: int
TP_TIMEOUT: int
TP_LOST: int
COULD_NOT_START: int


class Future(concurrent.futures.Future[_T]):
    def interrupt(self) -> bool:
        """Cancel the task even if it is running. Return False if it has finished."""


@final
class Pool:
    def submit(self, fn: Any, args: Any, kwargs: Any, limit_ms: int, /) -> _futures.Future[Any]:
        """Take a callable, a tuple and a dict or None. A pool from open takes bytes, bytes and None."""
    def submit_each(
        self, fn: Any, calls: Iterator[tuple[Any, ...]], limit_ms: int, futures: list[Future[Any]], /
    ) -> None:
        """Submit fn with each tuple of arguments, and append the futures to the list."""
    def collect(self) -> None:
        """Be the pool's collector, until the pool is closed."""
    def close_when_done(self) -> None:
        """Refuse new tasks."""
    def unfinished(self) -> list[Future[Any]]:
        """Newest first, so that a worker which one cancel frees starts none of the others."""
    def break_down(self, breakage: Callable[[], BaseException], /) -> None:
        """Stop every task, and fail its future and later submits with what breakage returns."""
    def drop_grace(self) -> None:
        """From now on, kill the worker of an interrupted task at once."""


def memory_file() -> int: ...


def set_hooks(*hooks: Any) -> None:
    """Fill `struct hooks`, in its order."""


def create(
    command: list[bytes] | None, explain: _Explain, spill_fd: int, settings: tuple[int, int, int, int], /
) -> Pool | None:
    """Start a pool of that program, which calls split. With no program, fork, and return None in workers."""


def open(name: str | None, explain: _Explain, /) -> Pool: ...


def split() -> None:
    """Become the pool that started this program, and return only in its workers."""


def serve(spill_fd: int, start_error: BaseException | None, /) -> None:
    """Run tasks, or answer each with the error, until this worker is to leave."""


def raise_interrupt(signal: int, frame: object, /) -> None:
    """The handler of the pool's interrupt signal."""


def file_crashes(fd: int, /) -> None:
    """Make faulthandler, just enabled on this descriptor, write where take_crash will look."""


def take_crash(fd: int, serial: int, /) -> str: ...
