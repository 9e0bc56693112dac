"""Keeping the global generators of numpy, Python and torch private to each episode, in the games that use them.

Swapping them all costs more than a small game's step. So a game gets its own for its first steps, and keeps those that
it used. The others are only watched, and if it uses one later, its batch starts again with that one too.
"""

import ctypes
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from mgce_ray.games.arena import StartAgain

# Episodes' seeds lie below this. A generator is seeded beyond it where it would draw the very numbers of another.
SEED_RANGE = 2**31
TRIAL_CALLS = 1000  # resets and steps; they take 20 ms longer, and nearly every game that ever draws does so in them


class _Decoy(np.random.MT19937):
    """Stands in for numpy's global bit generator while a game runs that is not known to use it."""

    def __init__(self) -> None:
        super().__init__()
        self._twin, self._was_touched = np.random.MT19937(), True
        self.was_used()

    @property
    def state(self) -> Any:
        self._was_touched = True  # a game may copy it into a generator of its own
        return {**super().state, "bit_generator": "MT19937"}

    @state.setter
    def state(self, value: Any) -> None:
        self._was_touched = True  # the batch will start again, so the value does not matter

    def was_used(self) -> bool:
        """Since the last call. It draws in step with its twin until something else draws from it or seeds it."""
        if is_used := self._was_touched or self.random_raw() != self._twin.random_raw():
            self._twin.state, self._was_touched = self.state, False
        return is_used


class GlobalGenerator(NamedTuple):
    """One that is swapped by its state. numpy's is swapped whole, which is much quicker."""

    seed: Callable[[int], Any]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    mark: Callable[[], Any]  # a value that changes with the state, and is quick to get and to compare


def _python_mark() -> Callable[[], Any]:
    """`random.getstate` makes 625 integers. Reading the bytes of its generator is fifty times quicker."""
    generator: Any = getattr(random.getstate, "__self__", None)
    if sys.implementation.name != "cpython" or generator.__class__.__mro__ != random.Random.__mro__:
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
        self._found, self._decoy = _findings[game], _Decoy()
        self.is_shared = False  # as in format 1, where a reset seeded `random` for the whole batch, and not torch
        self.has_numpy = True  # whether each episode must set its own bit generator
        self.private: dict[str, Any] = {}  # the states from outside the game, of the generators that are swapped
        self._watched: dict[str, Any] | None = None  # the marks of the others

    def enter(self) -> None:
        found, self.private, self._watched = self._found, {}, {}
        self._is_trial, self._outer = self.is_shared or found.trial_calls < TRIAL_CALLS, get_bit_generator()
        self.has_numpy = self._is_trial or "numpy" in found.drawn_from
        if not self.has_numpy:
            set_bit_generator(self._decoy)
        for name, generator in _loaded().items():
            if self._is_trial or name in found.drawn_from:
                self.private[name] = generator.get_state()
            else:
                self._watched[name] = generator.mark()

    def leave(self) -> None:
        """Raises `StartAgain` if the game drew from a generator that was not its own."""
        if (watched := self._watched) is None:
            return
        self._watched, drawn_from = None, []
        if not self.has_numpy and (self._decoy.was_used() or get_bit_generator() is not self._decoy):
            drawn_from.append("numpy")
        set_bit_generator(self._outer)
        for name, generator in () if self.is_shared else _loaded().items():
            if name in self.private:
                generator.set_state(self.private[name])
            elif generator.mark() != watched.get(name):
                drawn_from.append(name)
        if drawn_from:
            self._found.drawn_from.update(drawn_from)
            raise StartAgain

    def call(self, function: Callable[[], Any], seed: int, states: dict[str, Any]) -> Any:
        """Call `function` in the episode with this `seed`. Its `states` start empty, and are kept up to date."""
        if self.is_shared:
            if not states:
                random.seed(seed)
                states["is_seeded"] = True
            return function()
        marks, numpy_mark = {}, self._is_trial and _numpy_mark()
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
            if numpy_mark and _numpy_mark() != numpy_mark:
                self._found.drawn_from.add("numpy")
            for name, mark in marks.items():
                if _generators[name].mark() != mark:
                    self._found.drawn_from.add(name)
                    states[name] = _generators[name].get_state()


def _numpy_mark() -> list[bytes]:
    state: Any = get_bit_generator().state["state"]
    return [np.asarray(part).tobytes() for part in state.values()]


def seed_numpy(bits: np.random.MT19937, seed: int) -> None:
    """Make `bits` numpy's global bit generator, in the state that `np.random.seed(seed)` gives."""
    set_bit_generator(bits)
    np.random.seed(seed)


@contextmanager
def seeded(bits: np.random.MT19937, seed: int) -> Iterator[None]:
    """The body plays the one episode with this `seed`, on numpy's `bits`, and leaves the generators as they were."""
    outer_bits, outer = get_bit_generator(), [(generator, generator.get_state()) for generator in _loaded().values()]
    try:
        seed_numpy(bits, seed)
        for generator, _ in outer:
            generator.seed(seed)
        yield
    finally:
        set_bit_generator(outer_bits)
        for generator, state in outer:
            generator.set_state(state)
