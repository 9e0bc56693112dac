"""A scenario's `set` and `scale`: changing attributes of the unwrapped game in every episode.

A change is made before `reset`, which may read the attribute, and again after it, since it may also write it. A scale
is undone before it is made again. It is left out before a `reset` that writes its attribute, because afterwards the
game's own value could not be told from the scaled one. A trial copy of the game shows which those are.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mgce_ray.common.errors import UserError, naming
from mgce_ray.core.attribute_paths import Steps, parse_path
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.attribute_values import container, holds, multiplied, read, snapshot, write
from mgce_ray.games.batched.simulator import close_quietly

TRIAL_RESETS = 2  # of a new copy, and of a used one
TRIAL_FACTOR = 1 + 2**-10  # harmless to the game, and no value that its reset would come to by itself


class _Change(NamedTuple):
    place: str  # in the scenario, such as `scale.model.body_mass`
    steps: Steps
    value: Any
    is_scale: bool


Undo = list[tuple[_Change, Any]]  # the changes that were made, each with the value that it replaced


class AttributeChanges:
    """Those of the scenario `spec`. They are tried on one copy from `make`, and a mistake raises `UserError`."""

    def __init__(self, spec: ScenarioSpec, make: Callable[[], Any]) -> None:
        self._changes = [
            _Change(f"{key}.{path}", parse_path(path), value, key == "scale")
            for key, values in (("set", spec.set), ("scale", spec.scale))
            for path, value in values.items()
        ]
        self._only_after: set[str] = set()  # the places of those that must wait for `reset`
        self._trial_containers: list[Any] = []
        if self._changes:
            env = make()
            try:
                self._try(env)
            finally:
                close_quietly(env)

    def attach(self, env: Any) -> None:
        """From now on, every `reset` of `env` makes the changes."""
        if self._changes:
            env.reset = partial(self._reset, env.unwrapped, env.reset, [])

    def _reset(self, game: Any, reset: Callable[..., Any], made: Undo, *arguments: Any, **options: Any) -> Any:
        _undo(game, made, only_scales=True)
        early = [change for change in self._changes if change.place not in self._only_after]
        self._make(game, early, made)
        expected = _scaled_values(game, early)
        result = reset(*arguments, **options)
        if overwritten := _overwritten(game, expected):
            raise UserError(
                f"{overwritten[0].place}: the game's reset() changes it in only some episodes, so the scale could be "
                "applied twice. Scale it in a wrapper, or use `set`."
            )
        _undo(game, made, only_scales=True)
        self._make(game, self._changes, made)
        return result

    def _make(self, game: Any, changes: Iterable[_Change], made: Undo) -> None:
        for change in changes:
            with naming(change.place):
                if any(_is_same(container(game, change.steps), other) for other in self._trial_containers):
                    raise UserError(
                        "all copies of the game share the object that holds it, so one episode's change would reach "
                        "the others. Give each copy its own, in the game's __init__ and reset."
                    )
                old = snapshot(game, change.steps)
                write(
                    game,
                    change.steps,
                    multiplied(old, change.value) if change.is_scale else copy.deepcopy(change.value),
                )
                made.append((change, old))

    def _try(self, env: Any) -> None:
        """Every write is undone, since it may have reached an object that other copies share."""
        game, made, containers = env.unwrapped, Undo(), []
        self._only_after = {change.place for change in self._changes if not _is_ready(game, change)}
        try:
            for seed in range(TRIAL_RESETS):
                early = [change for change in self._changes if change.place not in self._only_after]
                containers += [container(game, change.steps) for change in early]
                self._make(game, [_as_trial(game, change) for change in early], made)
                expected = _scaled_values(game, early)
                env.reset(seed=seed)
                self._only_after |= {change.place for change in _overwritten(game, expected)}
                _undo(game, made)
            self._make(game, self._changes, made)
            containers += [container(game, change.steps) for change in self._changes]
        finally:
            _undo(game, made)
        self._trial_containers = containers


def _undo(game: Any, made: Undo, only_scales: bool = False) -> None:
    while made:
        change, old = made.pop()
        if change.is_scale or not only_scales:
            with suppress(UserError):  # the episode may have removed what held it
                write(game, change.steps, old)


def _is_ready(game: Any, change: _Change) -> bool:
    """Whether its attribute is there before the first `reset`."""
    try:
        return read(game, change.steps) is not None or not change.is_scale
    except UserError:
        return False


def _as_trial(game: Any, change: _Change) -> _Change:
    """An integer must stay one, so it gets an odd whole factor."""
    if not change.is_scale:
        return change
    return change._replace(value=3 if np.asarray(read(game, change.steps)).dtype.kind in "iu" else TRIAL_FACTOR)


def _scaled_values(game: Any, changes: list[_Change]) -> list[tuple[_Change, Any]]:
    return [(change, snapshot(game, change.steps)) for change in changes if change.is_scale]


def _overwritten(game: Any, expected: list[tuple[_Change, Any]]) -> list[_Change]:
    return [change for change, value in expected if not holds(read(game, change.steps), value, tolerance=0)]


def _is_same(one: Any, other: Any) -> bool:
    are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return np.may_share_memory(one, other) if are_arrays else one is other
