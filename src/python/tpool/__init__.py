"""A drop-in ProcessPoolExecutor that is fast, survives a crash, and can stop a running task."""

from ._client import Client, connect
from ._errors import TaskFailed, TaskTimeout, WorkerCrashed
from ._executor import ProcessPoolExecutor
from ._futures import Future

__all__ = ["Client", "Future", "ProcessPoolExecutor", "TaskFailed", "TaskTimeout", "WorkerCrashed", "connect"]

# Tracebacks and pickles name them as users do.
for _name in __all__:
    globals()[_name].__module__ = __name__
