"""A study that is given as a dict: turning the Python objects in it into references."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.live_objects import LiveObject, live_policy
from mgce_ray.core.parameter_sampling import kind_of
from mgce_ray.core.study import StrategySpec

_SCALARS = (type(None), bool, int, float, str)


class StudyDict:
    """`content` is the `study` as its YAML file would parse, and `objects` are those that it refers to."""

    def __init__(self, study: Mapping[str, Any]) -> None:
        self.objects: list[LiveObject] = []
        self._study = study
        converters = {"scenarios": self._scenario, "shifts": self._scenario, "strategies": self._strategy}
        self.content: dict[str, Any] = {}
        for key, value in study.items():
            if key in converters and isinstance(value, Mapping):
                self.content[key] = {}
                for name, entry in value.items():
                    with naming(f"{key}.{name}"):
                        self.content[key][name] = converters[key](entry)
            else:
                with naming(key):
                    self.content[key] = _plain(value)

    def _scenario(self, scenario: Any) -> Any:
        if not isinstance(scenario, Mapping):
            return scenario
        params = partial(self._parameter, games=self._games_of(scenario))
        converters: dict[str, Any] = {"game": self._game, "others": self._strategy, "params": params}
        converters["wrappers"] = self._wrappers
        return {key: converters.get(key, _plain)(value) for key, value in scenario.items()}

    def _games_of(self, scenario: Mapping[str, Any]) -> list[Any]:
        """Those that get the params of a `scenario`, or of a shift."""
        if "game" in scenario or not isinstance(scenarios := self._study.get("scenarios"), Mapping):
            return [scenario.get("game")]
        shifted = [entry for name, entry in scenarios.items() if name in (scenario.get("only") or [name])]
        return [entry.get("game") for entry in shifted if isinstance(entry, Mapping)]

    def _wrappers(self, wrappers: Any) -> Any:
        if isinstance(wrappers, list | tuple):
            return list(map(self._wrappers, wrappers))
        if not isinstance(wrappers, Mapping):
            return self._reference(LiveObject.of(wrappers)) if callable(wrappers) else _plain(wrappers)
        if "name" in wrappers:
            arguments = self._parameter(wrappers.get("arguments"), [wrappers["name"]])
            return {**wrappers, "name": self._wrappers(wrappers["name"]), "arguments": arguments}
        return {self._wrappers(kind): self._parameter(arguments, [kind]) for kind, arguments in wrappers.items()}

    def _strategy(self, strategy: Any) -> Any:
        if isinstance(strategy, Mapping) and (strategy.keys() & StrategySpec.model_fields or _is_text(strategy)):
            converters = {"policy": self._policy, "agents": self._policy, "runs": self._runs}
            return {key: converters.get(key, _plain)(value) for key, value in strategy.items()}
        return strategy if strategy is None else {"policy": self._policy(strategy)}

    def _runs(self, runs: Any) -> Any:
        if isinstance(runs, Mapping):
            return {name: self._policy(policy) for name, policy in runs.items()}
        return list(map(self._policy, runs)) if isinstance(runs, list | tuple) else _plain(runs)

    def _game(self, game: Any) -> Any:
        return self._reference(live) if (live := live_game(game)) else game

    def _policy(self, policy: Any) -> Any:
        if isinstance(policy, Mapping):  # by game, or by pattern of agents
            return {self._game(key): self._policy(part) for key, part in policy.items()}
        is_name = isinstance(policy, (*_SCALARS, os.PathLike, list))
        return _plain(policy) if is_name else self._reference(live_policy(policy))

    def _parameter(self, value: Any, games: list[Any]) -> Any:
        """A tuple or an array must reach the game as one, which YAML cannot express."""
        if isinstance(value, Mapping) and kind_of(dict(value)):
            [(draw, options)] = value.items()
            is_sequence = isinstance(options, tuple | range | np.ndarray)
            return {draw: self._parameter(list(options) if is_sequence else options, games)}
        if type(value) is dict:
            return {key: self._parameter(part, games) for key, part in value.items()}
        if type(value) is list:
            return [self._parameter(part, games) for part in value]
        if type(value) in _SCALARS or isinstance(value, np.generic):
            return _plain(value)
        # Its class must be the very one that the game sees, which imports it if the game is named and not an object.
        forms = [LiveObject.of(value, imports=named) for named in {live_game(game) is None for game in games} or {True}]
        if len({form.reference for form in forms}) > 1:
            raise UserError(f"params: a {type(value).__name__} cannot go to both named games and objects. Use `only`.")
        return self._reference(forms[0])

    def _reference(self, live: LiveObject) -> str:
        self.objects.append(live)
        return live.reference


def live_game(game: Any) -> LiveObject | None:
    """What stands for `game` in the study; None for a name that the actors can look up by themselves."""
    if isinstance(game, _SCALARS):
        registered = getattr(sys.modules.get("gymnasium"), "registry", {})
        spec = registered.get(str(game).removeprefix("gymnasium:")) if str(game).startswith("gymnasium:") else None
        if spec is None or str(spec.entry_point).startswith("gymnasium."):
            return None
        game = partial(sys.modules["gymnasium"].make, spec.id, disable_env_checker=True)
        game.__name__ = spec.id
    if not callable(game):
        raise UserError(f"game: give a function or class that makes a new game, not one {type(game).__name__}.")
    return LiveObject.of(game, is_game=True)


def _is_text(mapping: Mapping[Any, Any]) -> bool:
    return all(isinstance(part, str) for pair in mapping.items() for part in pair)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(part) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, _SCALARS):
        raise UserError(f"only games, policies and params can be Python objects, such as this {type(value).__name__}.")
    return value
