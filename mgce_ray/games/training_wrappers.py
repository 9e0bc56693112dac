"""Setting aside the wrappers that serve training, so that a score is the game's own.

Wrappers are known by their class names: their libraries are optional, and training scripts carry copies of them.
"""

import copy
import gc
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from mgce_ray.common.errors import UserError, suggest

Normaliser = Callable[[Any], Any]
_ENVIRONMENTS = (gymnasium.Env, AECEnv, ParallelEnv)
_WAYS_TO_THE_GAME = {"env", "unwrapped", "get_wrapper_attr"}
IS_DECLARED = "_is_declared_by_the_study"  # marks a scenario's own wrappers, which are never set aside
FEWEST_TRAINING_SAMPLES = 100  # fewer observations come from a test reset, not from training


@dataclass(frozen=True)
class TrainingSetup:
    """What a strategy needs around the game, in order to observe it as it did in training."""

    wrappers: list[tuple[type, dict[str, Any]]] = field(default_factory=list)
    statistics: str | None = None  # names the ones that `load_normaliser` loads
    load_normaliser: Callable[[gymnasium.Space], Normaliser] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class WrapperFindings:
    """What a game's wrappers turned out to be."""

    set_aside: tuple[str, ...] = ()
    normalises: bool = False  # whether one of them normalises observations
    lacks_statistics: bool = False  # and neither the game nor the strategy gave it any


def unchanged(value: Any) -> Any:
    return value


def _bypass(wrapper: Any) -> dict[str, Any]:
    return {"step": wrapper.env.step, "reset": wrapper.env.reset}


def _inner_reward(wrapper: Any) -> dict[str, Any]:
    if type(wrapper).step is gymnasium.RewardWrapper.step:
        return {"reward": unchanged}
    meter = _RewardMeter(wrapper.env)  # its own `step` may do more than change the reward, so it still runs
    return {"env": meter, "step": partial(meter.repay, wrapper.step)}


def _unclipped(wrapper: Any) -> dict[str, Any]:
    return {"min_reward": -math.inf, "max_reward": math.inf}


# By class name: the attributes with which a wrapper leaves rewards and the ends of episodes as they are.
NEUTRAL_ATTRIBUTES: dict[str, Callable[[Any], dict[str, Any]]] = {
    # Gymnasium. RewardWrapper is also the base of its ClipReward and TransformReward, and of SB3's ClipRewardEnv.
    "RewardWrapper": _inner_reward,
    "NormalizeReward": _bypass,
    "AtariPreprocessing": lambda wrapper: {"terminal_on_life_loss": False} if wrapper.terminal_on_life_loss else {},
    # Stable-Baselines3
    "EpisodicLifeEnv": _bypass,
    # MiniGrid's bonuses for exploring
    "ActionBonus": _bypass,
    "PositionBonus": _bypass,
    # SuperSuit's reward_lambda and clip_reward, and PettingZoo's own
    "gym_reward_lambda": lambda _: {"_change_reward_fn": unchanged},
    "aec_reward_lambda": lambda _: {"_change_reward_fn": unchanged},
    "ClipRewardV1": _unclipped,
    "ClipRewardParallelV1": _unclipped,
}
_LABELS = {
    "AtariPreprocessing": "AtariPreprocessing's terminal_on_life_loss",
    **dict.fromkeys(["gym_reward_lambda", "aec_reward_lambda"], "SuperSuit's clip_reward or reward_lambda"),
}


def layers(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, outermost first. An adapter from one API to another wraps the game that it holds."""
    seen = set()
    while env is not None:
        yield env
        seen.add(id(env))
        attributes = getattr(env, "__dict__", {}) if _may_hold_a_game(env) else {}
        held = [attributes.get("env"), attributes.get("aec_env"), *attributes.values()]
        env = next((inner for inner in held if isinstance(inner, _ENVIRONMENTS) and id(inner) not in seen), None)


def _may_hold_a_game(env: Any) -> bool:
    """Asks the garbage collector, since merely reading a game's `__dict__` slows CartPole's steps by a tenth."""
    parts = gc.get_referents(env)  # its attributes, or the dict that holds them
    parts += [value for part in parts if isinstance(part, dict) for value in part.values()]
    return any(isinstance(part, _ENVIRONMENTS) for part in parts)


def own_attribute(layer: Any, name: str) -> Any:
    """The attribute `name` of this very `layer`, not of its class or of what it wraps. None if it has none."""
    try:
        object.__getattribute__(layer, name)  # as above, its `__dict__` is left alone where it can be
    except AttributeError:
        return None
    return getattr(layer, "__dict__", {}).get(name)


def for_evaluation(env: Any, keep: bool | list[str] | None, setup: TrainingSetup) -> tuple[Any, WrapperFindings]:
    """The environment to play, and what was found in it.

    Args:
        env: as the user's factory made it. Its wrappers are changed in place.
        keep: the scenario's `keep_wrappers`.
        setup: the strategy's own wrappers, which go around `env`, and its statistics.
    """
    existing = list(layers(env))
    for name in keep if isinstance(keep, list) else ():
        if name not in (present := [type(layer).__name__ for layer in existing]):
            raise UserError(f"keep_wrappers: the game has no wrapper {name!r}. {suggest(name, present[:-1])}")
    set_aside = [_neutralise(layer, keep) for layer in existing if not _is_kept(layer, keep)]
    if added := [(kind, options) for kind, options in setup.wrappers if not _has(existing, kind)]:
        env = _wrapped(env, added)
        set_aside += [_neutralise(layer, False) for layer in list(layers(env))[: -len(existing)]]
    normalisers = [layer for layer in layers(env) if own_attribute(layer, "obs_rms") is not None]
    lacks_statistics = False
    for normaliser in normalisers:
        lacks_statistics |= not (setup.statistics or has_saved_statistics(normaliser))
        if getattr(normaliser, "update_running_mean", True):
            set_aside.append(f"{type(normaliser).__name__}'s running statistics")
        _freeze(normaliser, setup)
    return env, WrapperFindings(tuple(dict.fromkeys(filter(None, set_aside))), bool(normalisers), lacks_statistics)


def _is_kept(layer: Any, keep: bool | list[str] | None) -> bool:
    is_named = type(layer).__name__ in keep if isinstance(keep, list) else bool(keep)
    return is_named or bool(own_attribute(layer, IS_DECLARED))


def _has(present: list[Any], kind: type) -> bool:
    return any(type(layer).__name__ == kind.__name__ for layer in present)


def _neutralise(layer: Any, keep: bool | list[str] | None) -> str | None:
    """Returns what to call the wrapper, if it was one of training's."""
    name = type(layer).__name__
    known = next((kind.__name__ for kind in type(layer).__mro__ if kind.__name__ in NEUTRAL_ATTRIBUTES), None)
    if not (known and (attributes := NEUTRAL_ATTRIBUTES[known](layer))):
        return None
    if keep is None and known == "RewardWrapper" and reads_the_game(layer):
        raise UserError(
            f"keep_wrappers: {name} computes rewards from the game's state, so it could be the task or shaping for "
            f"training. Write `keep_wrappers: [{name}]` to score its reward, or `keep_wrappers: false` for the game's."
        )
    vars(layer).update(attributes)
    return _LABELS.get(known, name)


def reads_the_game(wrapper: Any) -> bool:
    """Whether its reward function can reach the game, itself or through the user's functions that it calls."""
    pending, seen = [vars(wrapper).get("func", wrapper.reward)], set()
    while pending:
        function = pending.pop()
        if isinstance(function, _ENVIRONMENTS):
            return True
        if isinstance(function, partial):
            pending += [function.func, *function.args, *function.keywords.values()]
        elif (code := getattr(function, "__code__", None)) and code not in seen:
            seen.add(code)
            if _WAYS_TO_THE_GAME & set(code.co_names):
                return True
            pending += [cell.cell_contents for cell in function.__closure__ or ()] + list(function.__defaults__ or ())
            reachable = {**function.__globals__, **vars(type(wrapper)), **vars(wrapper)}
            named = [getattr(reachable.get(name), "fget", reachable.get(name)) for name in code.co_names]
            pending += [value for value in named if getattr(value, "__module__", "") == function.__module__]
    return False


def has_saved_statistics(normaliser: Any) -> bool:
    running = normaliser.obs_rms
    is_untouched = not np.any(running.mean) and np.all(running.var == 1)
    # The count starts just above 0, and stays there if only the mean and variance are loaded.
    return not (is_untouched or 1 < getattr(running, "count", 0) < FEWEST_TRAINING_SAMPLES)


def _freeze(normaliser: Any, setup: TrainingSetup) -> None:
    normaliser.obs_rms = copy.copy(normaliser.obs_rms)  # the factory may share them with a training that goes on
    normaliser.obs_rms.update = lambda *_: None
    if setup.statistics:
        load = setup.load_normaliser
        normaliser.observation = load(normaliser.env.observation_space) if load else unchanged


def _wrapped(env: Any, wrappers: list[tuple[type, dict[str, Any]]]) -> Any:
    if not isinstance(env, gymnasium.Env):
        raise UserError(f"its checkpoint needs {wrappers[0][0].__name__}, which wraps only Gymnasium games.")
    env = meter = _RewardMeter(env)
    for kind, options in wrappers:
        try:
            env = kind(env, **copy.deepcopy(options))
        except Exception as error:
            raise UserError(f"its checkpoint needs {kind.__name__}, which rejects this game: {error!r}.") from error
    return _MeteredReward(env, meter)


class _RewardMeter(gymnasium.Wrapper):
    """Adds up the game's rewards beneath wrappers that would change them."""

    earned = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.earned += float(result[1])
        return result

    def repay(self, outer_step: Callable[[Any], Any], action: Any) -> Any:
        """The result of a wrapper's `outer_step` with `action`, but with the reward that the game paid meanwhile."""
        self.earned = 0.0
        observation, _, *rest = outer_step(action)
        return observation, self.earned, *rest


class _MeteredReward(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, meter: _RewardMeter) -> None:
        super().__init__(env)
        self._meter = meter

    def step(self, action: Any) -> Any:
        return self._meter.repay(self.env.step, action)
