"""A study that is given as a dict: turning the Python objects in it into references."""

import os
from collections.abc import Mapping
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
        converters = {"game": self._game, "others": self._strategy, "params": self._parameter}
        return {key: converters.get(key, _plain)(value) for key, value in scenario.items()}

    def _strategy(self, strategy: Any) -> Any:
        if isinstance(strategy, Mapping) and (strategy.keys() & StrategySpec.model_fields or _is_text(strategy)):
            converters = {"policy": self._policy, "agents": self._policy}
            return {key: converters.get(key, _plain)(value) for key, value in strategy.items()}
        return strategy if strategy is None else {"policy": self._policy(strategy)}

    def _game(self, game: Any) -> Any:
        if isinstance(game, _SCALARS):
            return game
        if not callable(game):
            raise UserError(f"game: give a function or class that makes a new game, not one {type(game).__name__}.")
        return self._reference(LiveObject.of(game))

    def _policy(self, policy: Any) -> Any:
        if isinstance(policy, Mapping):  # by game, or by pattern of agents
            return {self._game(key): self._policy(part) for key, part in policy.items()}
        is_name = isinstance(policy, (*_SCALARS, os.PathLike, list))
        return _plain(policy) if is_name else self._reference(live_policy(policy))

    def _parameter(self, value: Any) -> Any:
        """A tuple or an array must reach the game as one, which YAML cannot express."""
        if isinstance(value, Mapping) and kind_of(dict(value)):
            [(draw, options)] = value.items()
            return {
                draw: self._parameter(list(options) if isinstance(options, tuple | range | np.ndarray) else options)
            }
        if type(value) is dict:
            return {key: self._parameter(part) for key, part in value.items()}
        if type(value) is list:
            return [self._parameter(part) for part in value]
        if type(value) in _SCALARS or isinstance(value, np.generic):
            return _plain(value)
        return self._reference(LiveObject.of(value))

    def _reference(self, live: LiveObject) -> str:
        self.objects.append(live)
        return live.reference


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
