"""Sending a long map's tiny calls many to a task, where the caller asked for no chunks.

A batch holds only immutable arguments, and each outcome is taken as its call ends, so every item gives what
it would alone. Only a crash shows the difference: it ends the iteration at the start of its batch.
"""

import concurrent.futures
import itertools
import pickle
import sys
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from . import _core, _errors

_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_TRIAL_CALLS = 1024
_TRIAL_SECONDS = 0.005
_BATCH_CALLS = 512
_MOST_BATCH_BYTES = 1 << 16


class Batch(NamedTuple):
    """The results until the first exception. Those that are not plain are pickled, and in a list of one."""

    values: list[Any]
    is_plain: bool
    error: _errors.Packed | None

    def results(self) -> Iterator[Any]:
        if self.is_plain:
            yield from self.values
        else:
            yield from (pickle.loads(value[0]) if type(value) is list else value for value in self.values)
        if self.error:
            raise _errors.unpack(self.error)


def _regroup(arguments: list[Any], width: int) -> Iterator[tuple[Any, ...]]:
    return zip(*[iter(arguments)] * width)


def run(fn: Callable[..., Any], arguments: list[Any], width: int) -> Batch:
    values: list[Any] = []
    is_plain, error, count = True, None, None
    for call in _regroup(arguments, width):
        try:
            value = fn(*call)
            if type(value) not in _PLAIN:
                value, is_plain = [bytes(ForkingPickler.dumps(value))], False
            values.append(value)
        except _errors.Interrupted:
            raise
        except BaseException as failure:
            # The rest run all the same, since a caller may want only their effects.
            if not error:
                error, count = _errors.pack(failure), len(values)
    return Batch(values[:count], is_plain, error)


def _suit_a_batch(arguments: list[Any]) -> bool:
    kinds = set(map(type, arguments))
    if kinds & {str, bytes}:
        return kinds <= _PLAIN and sum(map(sys.getsizeof, arguments)) <= _MOST_BATCH_BYTES
    return kinds <= _PLAIN


def submit_all(
    pool: _core.Pool, fn: Callable[..., Any], calls: Iterator[tuple[Any, ...]], width: int, futures: list[Any]
) -> None:
    # The calls are known to be tiny once the workers keep up. The trials double, to keep the waits few.
    for trial in itertools.count():
        wanted = len(futures) + (_TRIAL_CALLS << trial)
        pool.submit_each(fn, itertools.islice(calls, wanted - len(futures)), 0, futures)
        if len(futures) < wanted:
            return
        if concurrent.futures.wait(futures[-1:], _TRIAL_SECONDS).done:
            break
    while arguments := list(itertools.chain.from_iterable(itertools.islice(calls, _BATCH_CALLS))):
        if _suit_a_batch(arguments):
            futures.append(pool.submit(run, (fn, arguments, width), None, 0))
        else:
            pool.submit_each(fn, _regroup(arguments, width), 0, futures)
