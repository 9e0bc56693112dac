"""Threads: one for linear algebra, and one apart from the main one."""

import gc
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")
GC_THRESHOLDS = gc.get_threshold()  # Python's own, which suit a process that plays users' games
# Each full collection walks all that has been imported, and a command's imports set off half a second of them.
RARE_FULL_COLLECTIONS = 200

_command_start: float | None = None


def declare_command_line() -> None:
    """Say that this process runs nothing but the `mgce` command."""
    global _command_start
    _command_start = time.monotonic()
    gc.set_threshold(*GC_THRESHOLDS[:2], RARE_FULL_COLLECTIONS)


def command_seconds() -> float:
    """How long the `mgce` command has been running, its imports included. 0 in any other process."""
    return time.monotonic() - _command_start if _command_start else 0


def may_fork() -> bool:
    """Whether a forked child would be as good as a new process: it inherits no threads' locks, and no user's code."""
    is_alone = threading.active_count() == 1 and "torch" not in sys.modules
    return _command_start is not None and sys.platform == "linux" and is_alone


def in_thread(call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not keep the process alive after Ctrl-C."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class BackgroundImport:
    """The module of this `name`, which can be imported while the main thread waits for something else."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.importing: Future[ModuleType] | None = None

    def begin(self) -> None:
        self.importing = self.importing or in_thread(lambda: importlib.import_module(self._name))

    def module(self) -> ModuleType:
        return self.importing.result() if self.importing else importlib.import_module(self._name)


@contextmanager
def imported_meanwhile(name: str) -> Iterator[BackgroundImport]:
    """The block does not end while the module `name` is half imported, which would crash the interpreter's exit."""
    background = BackgroundImport(name)
    try:
        yield background
    finally:
        if background.importing:
            background.importing.exception()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 - its BLAS must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """numpy's and scipy's pools otherwise spin against each other, and sums would depend on the number of cores."""
    return _controller().limit(limits=1, user_api="blas")
