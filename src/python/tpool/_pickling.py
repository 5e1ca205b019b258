"""Pickling as multiprocessing does it, but with no copies of large buffers and no new pickler each time."""

import copyreg
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

_COPYREG: dict[type, Any] = copyreg.dispatch_table
_MULTIPROCESSING: dict[type, Any] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]


class _Pickler:
    """A pickler that writes to two lists, and the reducers that were registered when it was made."""

    def __init__(self) -> None:
        self.copyreg = dict(_COPYREG)
        self.multiprocessing = dict(_MULTIPROCESSING)
        self.chunks: list[Any] = []
        self.buffers: list[pickle.PickleBuffer] = []
        file = SimpleNamespace(write=self.chunks.append)
        self.pickler = pickle.Pickler(file, 5, buffer_callback=self.buffers.append)
        self.pickler.dispatch_table = self.copyreg | self.multiprocessing


# One that is in use is not in here, since other threads and __reduce__ methods may pickle meanwhile.
_idle: list[_Pickler] = []


def dumps(value: object) -> tuple[list[Any], list[memoryview]]:
    """Return the pickle in pieces, and its out-of-band buffers."""
    try:
        own = _idle.pop()
    except IndexError:
        own = _Pickler()
    if own.copyreg != _COPYREG or own.multiprocessing != _MULTIPROCESSING:
        own = _Pickler()
    own.pickler.dump(value)
    chunks = own.chunks
    if len(chunks) > 1 or own.buffers or len(chunks[0]) > 1024:
        # It is not used again, since its memo would stay large, and slow to clear. A view keeps a
        # bytearray's size as it is between being measured and being copied.
        return [memoryview(chunk) for chunk in chunks], [buffer.raw() for buffer in own.buffers]
    pickled = [chunks.pop()]
    own.pickler.clear_memo()
    _idle.append(own)
    return pickled, []


def name_of(fn: Any) -> tuple[bytes, dict[str, Any], str] | None:
    """For what pickle would send as the name of a module's global: its spelling, the globals and the name."""
    if type(fn) not in (FunctionType, BuiltinFunctionType, type):
        return None
    module, name = fn.__module__, fn.__qualname__
    namespace = getattr(sys.modules.get(module), "__dict__", None)
    if type(namespace) is not dict or namespace.get(name) is not fn or not name.isidentifier():
        return None
    return f"{module}:{name}".encode(), namespace, sys.intern(name)
