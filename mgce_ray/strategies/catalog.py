"""From a policy's name in a study to the policy."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymnasium import spaces

from mgce_ray.core.errors import UserError, suggest
from mgce_ray.core.study import StrategySpec
from mgce_ray.core.user_code import REFERENCE, add_to_path, module_files
from mgce_ray.games.arena import Arena, Seat
from mgce_ray.strategies import particles, pursuit
from mgce_ray.strategies.actions import RandomPolicy
from mgce_ray.strategies.checkpoints import NO_STATISTICS, checkpoint_files, load_checkpoint
from mgce_ray.strategies.policy import Policy
from mgce_ray.strategies.python import load_python

RANDOM = "random"
ZOO = Path(__file__).parent / "zoo"
# By game and name. Each takes the seat and the arena, which it may ask for its parameters.
SCRIPTED: dict[str, dict[str, Callable[[Seat, Any], Policy]]] = {
    "pursuit": pursuit.POLICIES,
    "spread": {"scripted": lambda seat, game: particles.Assigner(seat, game.params.agents)},
    "speaker_listener": {"scripted": lambda seat, game: particles.Signaller(seat)},
    "tag": {"scripted": lambda seat, game: particles.Tagger(seat, game.params.adversaries, game.params.landmarks)},
}


def policy_files(source: str, game: str, root: str) -> set[Path]:
    """The files that decide what the policy does. Finding them also shows that the policy exists."""
    built_in = [RANDOM, *SCRIPTED.get(game, {})]
    if source in built_in:
        return set()
    if source.startswith("zoo:"):
        return {_zoo_file(source, game)}
    if REFERENCE.fullmatch(source):
        return module_files(source.partition(":")[0], root)
    if (path := _path(source, root)).exists():
        return checkpoint_files(path)
    nearby = [os.path.join(os.path.dirname(source), file.name) for file in path.parent.glob(f"*{path.suffix}")]
    remedy = suggest(source, built_in + (nearby if path.suffix else []))
    raise UserError(f"{source!r} is not a built-in policy of {game}, a module:name, or a file in {root}. {remedy}")


def load_policy(source: str, spec: StrategySpec, game: str, arena: Arena, seat: Seat, root: str) -> Policy:
    if source in SCRIPTED.get(game, {}):
        return SCRIPTED[game][source](seat, arena)
    seat = _narrowed(seat, spec.actions)
    if source == RANDOM:
        return RandomPolicy(seat)
    if source.startswith("zoo:"):
        return load_checkpoint(_zoo_file(source, game), spec, seat)
    if REFERENCE.fullmatch(source):
        return load_python(source, spec, seat, root)
    add_to_path(root)  # a checkpoint may refer to the user's own classes
    if spec.statistics not in (None, NO_STATISTICS):
        spec = spec.model_copy(update={"statistics": str(_path(spec.statistics or "", root))})
    return load_checkpoint(_path(source, root), spec, seat)


def _zoo_file(source: str, game: str) -> Path:
    shipped = {f"zoo:{file.parent.name}": file for file in sorted(ZOO.glob("*/*.safetensors")) if file.stem == game}
    if source not in shipped:
        remedy = suggest(source, shipped) if shipped else "It has only the built-in games; train your own with `learn`."
        raise UserError(f"the zoo has no {source!r} for {game}. {remedy}")
    return shipped[source]


def _path(source: str, root: str) -> Path:
    return Path(root, os.path.expanduser(source))


def _narrowed(seat: Seat, actions: str | None) -> Seat:
    if actions is None or len(seat.action_spaces) == 1:
        return seat
    kind = spaces.Box if actions == "continuous" else spaces.Discrete
    return replace(seat, action_spaces=tuple(space for space in seat.action_spaces if isinstance(space, kind)))
