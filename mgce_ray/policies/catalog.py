"""From a policy's name in a study to the policy."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from gymnasium import spaces

from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.live_objects import SavedSb3Model
from mgce_ray.common.user_code import REFERENCE, add_to_path, import_reference, module_files
from mgce_ray.core.study import NO_STATISTICS, StrategySpec
from mgce_ray.games.arena import Arena, Seat
from mgce_ray.games.training_wrappers import TrainingSetup
from mgce_ray.policies.checkpoints.formats import (
    applies_statistics,
    checkpoint_files,
    checkpoint_wrappers,
    load_checkpoint,
)
from mgce_ray.policies.observation_statistics import load_statistics, normalised
from mgce_ray.policies.policy import Policy
from mgce_ray.policies.python_policies import python_policy
from mgce_ray.policies.random_and_idle import RandomPolicy
from mgce_ray.policies.scripted import particle_games, pursuit

RANDOM = "random"
LEARNERS_SETUP = TrainingSetup(statistics=NO_STATISTICS)  # `mgce learn` trains on raw observations
ZOO = Path(__file__).parent / "zoo"
# By game and name. Each takes the seat and the arena, which it may ask for its parameters.
SCRIPTED: dict[str, dict[str, Callable[[Seat, Any], Policy]]] = {
    "pursuit": pursuit.POLICIES,
    "spread": {"scripted": lambda seat, game: particle_games.Assigner(seat, game.params.agents)},
    "speaker_listener": {"scripted": lambda seat, game: particle_games.Signaller(seat)},
    "tag": {"scripted": lambda seat, game: particle_games.Tagger(seat, game.params.adversaries, game.params.landmarks)},
}


def is_python(source: str) -> bool:
    """Whether the policy's name `source` is a `module:name`."""
    return bool(REFERENCE.fullmatch(source)) and not source.startswith("zoo:")


def checkpoint_path(source: str, game: str, root: str) -> Path | None:
    """The user's file or folder that `source` names in `root`. None for a policy in Python, or one of `game`'s own."""
    built_in = [RANDOM, *SCRIPTED.get(game, {})]
    if source in built_in or source.startswith("zoo:") or is_python(source):
        return None
    if (path := resolve(source, root)).exists():
        return path
    nearby = [os.path.join(os.path.dirname(source), file.name) for file in path.parent.glob(f"*{path.suffix}")]
    remedy = suggest(source, built_in + (nearby if path.suffix else []))
    raise UserError(f"{source!r} is not a built-in policy of {game}, a module:name, or a file in {root}. {remedy}")


def policy_files(source: str, spec: StrategySpec, game: str, root: str) -> set[Path]:
    """The files that the policy `source` of the strategy `spec` is. Finding them also shows that it exists."""
    if path := checkpoint_path(source, game, root):
        return checkpoint_files(path, _located(spec, root))
    if source.startswith("zoo:"):
        return {_zoo_file(source, game)}
    return module_files(source, root) if is_python(source) else set()


def statistics_file(spec: StrategySpec, root: str) -> Path | None:
    """The file in `root` that the strategy `spec` names as its `statistics`."""
    if spec.statistics is None or spec.statistics == NO_STATISTICS:
        return None
    if not (file := resolve(spec.statistics, root)).is_file():
        raise UserError(f"statistics: there is no file {spec.statistics!r} in {root}. Check the path.")
    return file


def training_setup(sources: Iterable[str], spec: StrategySpec, game: str, root: str) -> TrainingSetup:
    """What the strategy `spec`, whose policies in `game` are `sources`, needs around that game."""
    if spec.learn:
        return LEARNERS_SETUP
    add_to_path(root)
    paths = filter(None, (checkpoint_path(source, game, root) for source in sources))
    wrappers = [wrapper for path in paths for wrapper in checkpoint_wrappers(path, _located(spec, root), root)]
    file = statistics_file(spec, root)
    return TrainingSetup(wrappers, spec.statistics, partial(load_statistics, file) if file else None)


def load_policy(source: str, spec: StrategySpec, game: str, arena: Arena, seat: Seat, root: str) -> Policy:
    """The policy `source` of the strategy `spec`, for a `seat` in the `arena` of `game`. Paths start at `root`."""
    if source in SCRIPTED.get(game, {}):
        return SCRIPTED[game][source](seat, arena)
    seat = _narrowed(seat, spec.actions)
    if source == RANDOM:
        return RandomPolicy(seat)
    if is_python(source):
        return in_memory_policy(import_reference(source, root), source, spec, root, arena, seat)
    return _checkpoint_policy(checkpoint_path(source, game, root) or _zoo_file(source, game), spec, root, arena, seat)


def in_memory_policy(target: Any, label: str, spec: StrategySpec, root: str, arena: Arena, seat: Seat) -> Policy:
    """A Python object as a policy.

    Args:
        target: a function, a class or its instance, a torch module, or a saved Stable-Baselines3 model.
        label: what messages call it.
        spec: its strategy.
        root: the study's folder.
        arena: where it will play.
        seat: the agents that it plays.
    """
    seat = _narrowed(seat, spec.actions)
    if isinstance(target, SavedSb3Model):
        with target.checkpoint() as path:
            return _checkpoint_policy(path, spec, root, arena, seat)
    return _with_statistics(lambda plain: python_policy(target, plain, seat, label), spec, arena, root)


def _checkpoint_policy(path: Path, spec: StrategySpec, root: str, arena: Arena, seat: Seat) -> Policy:
    load = partial(load_checkpoint, path, seat=seat, root=root)
    return _with_statistics(load, spec, arena, root, applies_statistics(path, spec))


def _with_statistics(
    load: Callable[[StrategySpec], Policy], spec: StrategySpec, arena: Arena, root: str, applies_them: bool = False
) -> Policy:
    """A policy whose observations are normalised exactly once: by the game's wrapper, by its loader, or here.

    Args:
        load: makes the policy from a strategy.
        spec: the strategy.
        arena: where it will play.
        root: the study's folder.
        applies_them: whether `load` applies the strategy's `statistics` itself.
    """
    if arena.wrappers.lacks_statistics:
        raise UserError(
            "statistics: the game normalises observations with running statistics, which would start from nothing and "
            "drift. Name the file of those that training ended with, as in `statistics: obs_rms.pkl`; or write "
            "`statistics: none` for a policy that takes raw observations."
        )
    file = None if arena.wrappers.normalises else statistics_file(spec, root)
    if applies_them:
        without = spec.model_copy(update={"statistics": NO_STATISTICS})
        return load(without if arena.wrappers.normalises and spec.statistics else _located(spec, root))
    policy = load(spec.model_copy(update={"statistics": None}))
    return normalised(policy, file) if file else policy


def resolve(path: str, root: str) -> Path:
    """A `path` as a study in `root` writes it."""
    return Path(root, os.path.expanduser(path))


def _located(spec: StrategySpec, root: str) -> StrategySpec:
    file = statistics_file(spec, root)
    return spec.model_copy(update={"statistics": str(file)}) if file else spec


@cache
def _zoo_file(source: str, game: str) -> Path:
    shipped = {f"zoo:{file.parent.name}": file for file in sorted(ZOO.glob("*/*.safetensors")) if file.stem == game}
    if source not in shipped:
        remedy = suggest(source, shipped) if shipped else "It has only the built-in games; train your own with `learn`."
        raise UserError(f"the zoo has no {source!r} for {game}. {remedy}")
    return shipped[source]


def _narrowed(seat: Seat, actions: str | None) -> Seat:
    if actions is None or len(seat.action_spaces) == 1:
        return seat
    kind = spaces.Box if actions == "continuous" else spaces.Discrete
    return replace(seat, action_spaces=tuple(space for space in seat.action_spaces if isinstance(space, kind)))
