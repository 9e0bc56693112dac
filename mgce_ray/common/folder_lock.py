"""A lock on a run folder, so that only one campaign at a time writes to it."""

import _thread
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location

OWNER = ".owner"
BEAT_SECONDS = 2.0


@contextmanager
def locked(folder: Location) -> Iterator[str]:
    """Yields a token, which `is_locked_by` finds in the folder from any machine that sees it."""
    token = uuid.uuid4().hex
    try:
        with (_locked if folder.is_local else _leased)(folder, token):
            yield token
    finally:
        if is_locked_by(folder, token):
            with suppress(UserError):
                (folder / OWNER).delete()


def is_locked_by(folder: Location, token: str) -> bool:
    try:
        return _owner(folder).startswith(token)
    except UserError:
        return False


@contextmanager
def _locked(folder: Location, token: str) -> Iterator[None]:
    """The system frees the lock when its process dies."""
    lock = filelock.FileLock(f"{folder.path}/.lock", blocking=False)
    try:
        with folder.explained("write"):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise _in_use(folder) from None
        (folder / OWNER).write(token)
        yield
    finally:
        lock.release()


@contextmanager
def _leased(folder: Location, token: str) -> Iterator[None]:
    """An object store has no locks, so the owner keeps rewriting a file. A dead owner's stops changing."""
    if before := _owner(folder):
        for _ in range(8):
            time.sleep(BEAT_SECONDS / 2)
            if _owner(folder) not in (before, ""):
                raise _in_use(folder)
    (folder / OWNER).write(token)
    time.sleep(BEAT_SECONDS / 4)  # of two that start together, the later writer wins
    if not is_locked_by(folder, token):
        raise _in_use(folder)
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(BEAT_SECONDS):
            with suppress(UserError):
                if not (_owner(folder) or token).startswith(token):
                    log.error("%s: another campaign took this folder over while this one stalled. Stopping.", folder)
                    return _thread.interrupt_main()
                (folder / OWNER).write(f"{token} {time.time()}")
        return None

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _owner(folder: Location) -> str:
    return (folder / OWNER).read_bytes().decode(errors="replace") if (folder / OWNER).is_file() else ""


def _in_use(folder: Location) -> UserError:
    return UserError(
        f"{folder}: another campaign is using this folder. Wait for it, or choose another {argument('out')}."
    )
