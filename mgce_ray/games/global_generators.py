"""Keeping Python's `random` and torch's CPU generator private to each episode, in the games that draw from them.

Swapping their states costs more than a small game's step. So a game gets its own for its first steps, and keeps those
that it drew from. The others are only watched, and if it draws from one later, its batch starts again with that too.
numpy's global generator is cheap to swap, so each runner always has its own.
"""

import ctypes
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mgce_ray.games.arena import StartAgain

# Episodes' seeds lie below this. A generator is seeded beyond it where it would draw the very numbers of another.
SEED_RANGE = 2**31
TRIAL_CALLS = 1000  # resets and steps; they take 10 ms longer, and nearly every game that ever draws does so in them


class GlobalGenerator(NamedTuple):
    seed: Callable[[int], Any]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    mark: Callable[[], Any]  # a value that changes with the state, and is quick to get and to compare


def _python_mark() -> Callable[[], Any]:
    """`random.getstate` makes 625 integers. Reading the bytes of its generator is fifty times quicker."""
    generator: Any = getattr(random.getstate, "__self__", None)
    if sys.implementation.name != "cpython" or type(generator) is not random.Random:
        return random.getstate
    header, size = object.__basicsize__, random.Random.__mro__[1].__basicsize__
    memory = (ctypes.c_char * (size - header)).from_address(id(generator) + header)
    state, before = generator.getstate(), memory.raw
    generator.random()
    shows_draws = memory.raw != before
    generator.setstate(state)
    return (lambda: (memory.raw, generator.gauss_next)) if shows_draws else random.getstate


_generators = {"random": GlobalGenerator(random.seed, random.getstate, random.setstate, _python_mark())}


def _loaded() -> dict[str, GlobalGenerator]:
    """A game cannot draw from torch before something has imported it."""
    if "torch" not in _generators and (torch := getattr(sys.modules.get("torch"), "default_generator", None)):
        _generators["torch"] = GlobalGenerator(
            lambda seed: torch.manual_seed(seed + SEED_RANGE),  # policies draw from the seed of a batch's first episode
            torch.get_state,
            torch.set_state,
            lambda: torch.get_state().numpy().tobytes(),
        )
    return _generators


@dataclass
class _Findings:
    drawn_from: set[str] = field(default_factory=set)
    trial_calls: int = 0


_findings: dict[str, _Findings] = defaultdict(_Findings)  # in this process, by game; no result depends on them


class EpisodeGenerators:
    """The global generators of the episodes of a `game`, whose code runs between `enter` and `leave`."""

    def __init__(self, game: str) -> None:
        self._found = _findings[game]
        self.private: dict[str, Any] = {}  # the states from outside the game, of the generators that are swapped
        self._watched: dict[str, Any] | None = None  # the marks of the others

    def enter(self) -> None:
        found, self.private, self._watched = self._found, {}, {}
        for name, generator in _loaded().items():
            if found.trial_calls < TRIAL_CALLS or name in found.drawn_from:
                self.private[name] = generator.get_state()
            else:
                self._watched[name] = generator.mark()

    def leave(self) -> None:
        """Raises `StartAgain` if the game drew from a generator that was not its own."""
        if (watched := self._watched) is None:
            return
        self._watched, has_drawn = None, False
        for name, generator in _loaded().items():
            if name in self.private:
                generator.set_state(self.private[name])
            elif generator.mark() != watched.get(name):
                self._found.drawn_from.add(name)
                has_drawn = True
        if has_drawn:
            raise StartAgain

    def call(self, function: Callable[[], Any], seed: int, states: dict[str, Any]) -> Any:
        """Call `function` in the episode with this `seed`. Its `states` start empty, and are kept up to date."""
        marks = {}
        for name in self.private:
            generator = _generators[name]
            if name in states:
                generator.set_state(states[name])
            else:
                generator.seed(seed)
            marks[name] = generator.mark()
        self._found.trial_calls += 1
        try:
            return function()
        finally:
            for name, mark in marks.items():
                if _generators[name].mark() != mark:
                    self._found.drawn_from.add(name)
                    states[name] = _generators[name].get_state()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The body plays the one episode with this `seed`, and leaves the generators as it found them."""
    outer = [(generator, generator.get_state()) for generator in _loaded().values()]
    for generator, _ in outer:
        generator.seed(seed)
    try:
        yield
    finally:
        for generator, state in outer:
            generator.set_state(state)
