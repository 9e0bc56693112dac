"""Tells a game or a policy that hangs from one that is only slow."""

import faulthandler
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_beats = 0


class Stalled(BaseException):
    """Not an `Exception`, so that a game's own `except` clause cannot swallow it."""


def beat() -> None:
    """Call this whenever a game has finished a step."""
    global _beats
    _beats += 1


@contextmanager
def watched(timeout: float) -> Iterator[None]:
    """Raise `Stalled` in the body after `timeout` seconds without a beat.

    Native code that never returns to Python cannot be interrupted, so then the process ends, a little later.
    Signals reach only the main thread; in any other the body runs unwatched.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    seen, since = _beats, time.monotonic()

    def arm_exit() -> None:
        faulthandler.dump_traceback_later(2 * timeout + 5, exit=True, file=sys.__stderr__ or 2)

    def look(*_: object) -> None:
        nonlocal seen, since
        if _beats != seen:
            seen, since = _beats, time.monotonic()
            arm_exit()
        elif time.monotonic() - since > timeout:
            raise Stalled(f"it hung: no step finished in {timeout:g} s. If it is only slow, raise step_timeout.")

    previous = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, timeout / 4, timeout / 4)
    arm_exit()
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGALRM, previous)
