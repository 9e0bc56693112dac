"""Recording an episode on one copy of a game, and repeating its actions on another."""

import copy
import pickle
import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mgce_ray.common.watchdog import NO_EPISODE, beat, running_seed, starting
from mgce_ray.games.env_runners import Runner
from mgce_ray.games.global_generators import seeded

SEARCHED_OBJECTS = 2000  # when looking for a game's generators; enough for its wrappers and their parts


@dataclass
class Recording:
    seed: int
    fingerprints: list[int]  # after the reset, and after each step
    steps: list[dict[Any, Any]] = field(default_factory=list)  # the actions
    is_complete: bool = False

    def advance(self, runner: Runner) -> None:
        """Play and record a step."""
        actions = _copied(runner.actions)
        runner.advance()
        self.steps.append(actions)
        self.fingerprints.append(runner.fingerprint())

    def played_on(self, runner: Runner, seed: int) -> list[int]:
        """The fingerprints that the same actions give on `runner` from `seed`, until its episode ends or raises."""
        fingerprints = []
        with suppress(Exception), _running(self.seed), seeded(runner.generator, seed):
            with nullcontext() if runner.episodes_begun else starting():  # as in play, only a first reset may be slow
                runner.begin(seed)
            fingerprints.append(runner.fingerprint())
            for actions in self.steps:
                if not runner.waiting or not runner.waiting.keys() <= actions.keys():
                    break
                runner.actions = _copied(actions)
                runner.advance()
                fingerprints.append(runner.fingerprint())
                beat()
        return fingerprints


def generator_states(runner: Runner, seed: int) -> dict[str, bytes]:
    """Reset the game of `runner` with `seed`, and return the state of each random generator that it holds, by path."""
    with _running(seed), seeded(runner.generator, seed), starting():
        runner.begin(seed)
    states, seen, pending = {}, set[int](), deque([("", runner.env)])
    while pending and len(seen) < SEARCHED_OBJECTS:
        path, value = pending.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.random.Generator):
            states[path] = pickle.dumps(value.bit_generator.state)
        elif isinstance(value, np.random.RandomState | random.Random):
            states[path] = pickle.dumps(value)
        elif isinstance(value, list | tuple | dict):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{path}[{key!r}]", part) for key, part in parts if hasattr(part, "__dict__") or _draws(part)]
        elif not callable(value):
            pending += [(f"{path}.{name}", part) for name, part in getattr(value, "__dict__", {}).items()]
    return states


def _copied(actions: dict[Any, Any]) -> dict[Any, Any]:
    """A game may change an action in place."""
    return {agent: action if type(action) is int else copy.deepcopy(action) for agent, action in actions.items()}


def _draws(value: object) -> bool:
    return isinstance(value, np.random.Generator | np.random.RandomState)


@contextmanager
def _running(seed: int) -> Iterator[None]:
    running_seed[0] = seed
    try:
        yield
    finally:
        running_seed[0] = NO_EPISODE
