"""A stage in another process, for games that crash: a crash then names its episode, and costs only a fork.

That process supervises. It imports the libraries once, and forks a child to play for as long as it lives.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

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


class GuardedStage:
    """Takes a `Stage`'s `study` and `snapshots`. With `quiet`, what games print is dropped."""

    def __init__(self, study: Study, snapshots: Mapping[str, str], quiet: bool = False) -> None:
        self._step_timeout = study.step_timeout
        self._pipe, theirs = Pipe()
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as guard; guard.supervise({theirs.fileno()})"],
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(p) for p in sys.path if p != study.root)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if quiet else None,
            stderr=subprocess.DEVNULL if quiet else None,
        )
        theirs.close()
        self._pipe.send((study, dict(snapshots)))

    def attempt(self, work: Callable[[Stage, Any], T], item: Any, skipped: Collection[int] = ()) -> T | Failure:
        """As `Stage.attempt`. A death that came quickly must come twice, since the system may have caused it."""
        for _ in range(2):
            start = time.monotonic()
            self._pipe.send((work, item, skipped))
            if not isinstance(result := self._pipe.recv(), _Death):
                return result
            if has_hung := time.monotonic() - start > 2 * self._step_timeout and result.status == 1:
                break
        how = signal.strsignal(-result.status) if result.status < 0 else f"exit status {result.status}"
        cause = "it hung in native code, and its process died." if has_hung else f"its process died ({how})."
        return Failure(cause, seed=None if result.seed == NO_EPISODE else result.seed)

    def close(self) -> None:
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(CLOSING_SECONDS)


def supervise(descriptor: int) -> None:
    """Serve the `GuardedStage` at the other end of the pipe with this `descriptor`, until it closes."""
    pipe = Connection(descriptor)
    study, snapshots = pipe.recv()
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
