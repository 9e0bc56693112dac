"""A stage in another process, for games that crash: a crash then names its episode, and costs only a fork.

That process supervises. It imports the libraries once, and forks a child to play for as long as it lives.
"""

import gc
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil
from gymnasium import spaces

from mgce_ray.common import threads
from mgce_ray.common.opened_files import Recorder
from mgce_ray.common.user_code import enter_root
from mgce_ray.common.watchdog import NO_EPISODE, running_seed
from mgce_ray.core.study import Study
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.policies.random_and_idle import RandomPolicy
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.stage import Stage

CLOSING_SECONDS = 5
T = TypeVar("T")


@dataclass(frozen=True)
class _Death:
    status: int
    seed: int

    @property
    def cause(self) -> str:
        how = signal.strsignal(-self.status) if self.status < 0 else f"exit status {self.status}"
        return f"its process died ({how})."


class GuardedStage:
    """Takes a `Stage`'s `study` and `snapshots`. With `quiet`, what games print is dropped."""

    def __init__(self, study: Study, snapshots: Mapping[str, str], quiet: bool = False) -> None:
        self._study, self._snapshots, self._quiet = study, snapshots, quiet
        self._start()

    def _start(self) -> None:
        study, snapshots, quiet = self._study, self._snapshots, self._quiet
        self._pipe, theirs = Pipe()
        self._supervisor: Any
        if threads.may_fork():  # which saves importing this package again
            self._supervisor = psutil.Process(_forked(study, snapshots, theirs, self._pipe, quiet))
        else:
            self._supervisor = _spawned(study.root, theirs, quiet)
            self._pipe.send((study, dict(snapshots)))
        theirs.close()

    def attempt(self, work: Callable[[Stage, Any], T], item: Any, skipped: Collection[int] = ()) -> T | Failure:
        """As `Stage.attempt`. A death that came quickly must come twice, since the system may have caused it."""
        for _ in range(2):
            start = time.monotonic()
            self._pipe.send((work, item, skipped))
            if not isinstance(result := self._pipe.recv(), _Death):
                return result
            if has_hung := time.monotonic() - start > 2 * self._study.step_timeout and result.status == 1:
                break
        cause = "it hung in native code, and its process died." if has_hung else result.cause
        return Failure(cause, seed=None if result.seed == NO_EPISODE else result.seed)

    def attempt_within(self, work: Callable[[Stage, Any], T], item: Any, seconds: float) -> T | Failure:
        """As `attempt`, but only once, and the process is ended if it takes longer than `seconds`."""
        self._pipe.send((work, item, ()))
        if self._pipe.poll(seconds):
            result = self._pipe.recv()
            return Failure(result.cause) if isinstance(result, _Death) else result
        # It may answer while it is being ended, so none of it is used again.
        with suppress(psutil.Error):
            supervisor = psutil.Process(self._supervisor.pid)
            supervisor.suspend()  # or it would fork another
            for process in [*supervisor.children(recursive=True), supervisor]:
                with suppress(psutil.Error):
                    process.kill()
        self.close()
        self._start()
        return Failure(f"it took more than {seconds:.0f} s.")

    def close(self) -> None:
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            self._supervisor.wait(CLOSING_SECONDS)


def _spawned(root: str, pipe: Connection, quiet: bool) -> subprocess.Popen[bytes]:
    # The study's modules must not hide libraries while those are imported, but this package may lie beside them.
    home = str(Path(__file__).parents[2])
    paths = [path for path in map(os.path.abspath, sys.path) if path != root or path == home]
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as guard; guard.main({pipe.fileno()})"],
        pass_fds=[pipe.fileno()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL if quiet else None,
        stderr=subprocess.DEVNULL if quiet else None,
    )


def _forked(study: Study, snapshots: Mapping[str, str], pipe: Connection, other_end: Connection, quiet: bool) -> int:
    if child := os.fork():
        return child
    try:
        other_end.close()
        gc.set_threshold(*threads.GC_THRESHOLDS)
        for stream in (0, 1, 2) if quiet else (0,):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        # It must not hold the run folder's lock, should it outlive a killed command.
        os.closerange(3, pipe.fileno())
        os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        _supervise(pipe, study, snapshots)
    finally:
        os._exit(0)


def main(descriptor: int) -> None:
    """Serve the `GuardedStage` at the other end of the pipe with this `descriptor`, until it closes."""
    pipe = Connection(descriptor)
    _supervise(pipe, *pipe.recv())
    os._exit(0)  # unloading torch takes longer than a small job


def _supervise(pipe: Connection, study: Study, snapshots: Mapping[str, str]) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as in an actor, so that a network rounds alike
    _warm_up(with_torch=bool(snapshots))
    enter_root(study.root)
    with suppress(OSError):  # the other end has gone
        while True:
            if (child := os.fork()) == 0:
                _serve(pipe, Stage(study, snapshots, Recorder(study.root, study.untracked)))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            pipe.send(_Death(status, running_seed[0]))


def _serve(pipe: Connection, stage: Stage) -> None:
    try:
        while True:
            pipe.send(stage.attempt(*pipe.recv()))
    finally:
        with suppress(BaseException):
            stage.close()
        os._exit(0)


def _warm_up(with_torch: bool) -> None:
    """Do once what would otherwise take each child a second or two."""
    if with_torch:
        import torch  # noqa: F401
    policy = RandomPolicy(Seat(("agent",), spaces.Discrete(2), (spaces.Discrete(2),)))
    policy.start(np.zeros(1, np.int64))
    policy.act(Turn(None, np.zeros(1, np.int64)))
