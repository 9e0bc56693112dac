"""A watchdog that tells a game or policy that hangs from one that is only slow, and knows which episode it was."""

import faulthandler
import mmap
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

NO_EPISODE = -1
# The seed of the episode whose game code is running. The memory is shared, so a parent can read it after a crash.
running_seed = memoryview(mmap.mmap(-1, 8)).cast("q")
running_seed[0] = NO_EPISODE
_beats = 0


class Stalled(BaseException):
    """Not an `Exception`, so that a game's own `except` clause cannot swallow it."""


class _Watchdog:
    def __init__(self, step_timeout: float, start_timeout: float) -> None:
        self.step_timeout, self.start_timeout, self.is_starting = step_timeout, start_timeout, False
        self.rearm()

    def rearm(self) -> None:
        self._seen, self._since = (_beats, running_seed[0]), time.monotonic()
        self._timeout = self.start_timeout if self.is_starting else self.step_timeout
        faulthandler.dump_traceback_later(2 * self._timeout + 5, exit=True, file=sys.__stderr__ or 2)

    def look(self, *_: object) -> None:
        if (_beats, running_seed[0]) != self._seen or _is_compiling():
            self.rearm()
        elif time.monotonic() - self._since > self._timeout:
            self.rearm()
            what, key = ("it did not start", "start") if self.is_starting else ("it hung: no step finished", "step")
            raise Stalled(f"{what} in {self._timeout:g} s. If it is only slow, raise {key}_timeout.")


def _is_compiling() -> bool:
    """numba compiles a function when it is first called, which on a busy machine can take longer than any step."""
    compiler = sys.modules.get("numba.core.compiler_lock")
    return bool(compiler and compiler.global_compiler_lock.is_locked())


_watchdog: _Watchdog | None = None


def beat() -> None:
    """Call this whenever a game has finished a step. Turning to another `running_seed` counts as one too."""
    global _beats
    _beats += 1


@contextmanager
def watched(step_timeout: float, start_timeout: float) -> Iterator[None]:
    """Raise `Stalled` in the body after `step_timeout` seconds without a beat, or `start_timeout` while `starting`.

    Native code that never returns to Python cannot be interrupted, so then the process ends, a little later.
    Signals reach only the main thread; in any other the body runs unwatched.
    """
    global _watchdog
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _watchdog, interval = _Watchdog(step_timeout, start_timeout), min(step_timeout, start_timeout) / 4
    previous = signal.signal(signal.SIGALRM, _watchdog.look)
    signal.setitimer(signal.ITIMER_REAL, interval, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGALRM, previous)
        _watchdog = None


@contextmanager
def starting() -> Iterator[None]:
    """The body imports, loads or builds something, which may take much longer than a step."""
    if not (watchdog := _watchdog) or watchdog.is_starting:
        yield
        beat()
        return
    watchdog.is_starting = True
    watchdog.rearm()
    try:
        yield
    finally:
        watchdog.is_starting = False
        watchdog.rearm()
