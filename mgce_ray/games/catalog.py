"""From a scenario to its arena."""

import copy
import inspect
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from pydantic import ValidationError

from mgce_ray.core.errors import UserError, explain_invalid, naming, suggest
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.core.user_code import REFERENCE, import_module, import_reference, module_files
from mgce_ray.games.arena import Arena
from mgce_ray.games.hosted_arena import HostedArena
from mgce_ray.games.kernel_arena import KernelArena
from mgce_ray.games.pursuit import Pursuit
from mgce_ray.games.speaker_listener import SpeakerListener
from mgce_ray.games.spread import Spread
from mgce_ray.games.tag import Tag

BUILT_IN: dict[str, Any] = {"pursuit": Pursuit, "spread": Spread, "speaker_listener": SpeakerListener, "tag": Tag}
# As `gymnasium.make` takes it: an id, after the module that registers it if there is one.
GYMNASIUM = re.compile(r"gymnasium:(?:(?P<module>[\w.]+):)?(?P<id>.+)")


def built_in(game: str, params: dict[str, Any]) -> KernelArena:
    if game not in BUILT_IN:
        raise _unknown(game)
    schema = BUILT_IN[game].Params
    try:
        return BUILT_IN[game](schema.model_validate(params))
    except ValidationError as error:
        raise UserError(f"params.{explain_invalid(error, schema.model_fields)}") from error


def make_arena(spec: ScenarioSpec, root: str) -> Arena:
    if spec.game not in BUILT_IN:
        arena = HostedArena(game_factory(spec, root), spec)
        if spec.score == "speed" and not arena.horizon:
            raise UserError("score: speed is measured against a horizon, and the game has none. Add `horizon`.")
        return arena
    if spec.score.startswith("info."):
        raise UserError(f"score: {spec.game} reports no info. Use speed, success, return or steps.")
    if spec.horizon and "horizon" in spec.params:
        raise UserError("horizon: it is also given in params. Keep one of the two, in the scenario and its shifts.")
    # The other scores ask when success came, so play ends there.
    params: dict[str, Any] = {"stop_on_success": True} if spec.score != "return" else {}
    return built_in(spec.game, params | spec.params | ({"horizon": spec.horizon} if spec.horizon else {}))


def game_files(game: str, root: str) -> set[Path]:
    """The files that decide a user's game's rules. Finding them also shows that the game exists."""
    if game in BUILT_IN:
        return set()
    with naming("game"):
        if by_id := GYMNASIUM.fullmatch(game):
            return module_files(by_id["module"] or "gymnasium", root)
        if REFERENCE.fullmatch(game):
            return module_files(game.partition(":")[0], root)
    raise _unknown(game)


def _unknown(game: str) -> UserError:
    known = [*BUILT_IN, *([f"gymnasium:{game}"] if game in gymnasium.registry else ["gymnasium:ID", "module:function"])]
    return UserError(f"game: there is no built-in game {game!r}. {suggest(game, known)}")


def game_factory(spec: ScenarioSpec, root: str) -> Callable[[], Any]:
    if by_id := GYMNASIUM.fullmatch(spec.game):
        if by_id["module"]:
            import_module(by_id["module"], root)
        limit = {"max_episode_steps": spec.horizon} if spec.horizon else {}
        return lambda: _gymnasium(by_id["id"], copy.deepcopy(spec.params) | limit)
    with naming("game"):
        make = import_reference(spec.game, root)
    if not callable(make):
        raise UserError(f"game: {spec.game} is not a function. Name one that returns an environment.")
    try:
        inspect.signature(make).bind(**spec.params)
    except TypeError as error:
        raise UserError(f"params: {spec.game} cannot be called with them: {error}.") from error
    return lambda: make(**copy.deepcopy(spec.params))


def _gymnasium(name: str, params: dict[str, Any]) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make(name, **{"disable_env_checker": True} | params)
    except gymnasium.error.Error as error:
        raise UserError(f"game: {error}") from error
    except TypeError as error:
        raise UserError(
            f"params: {name} cannot be made with them: {str(error).partition(' was raised')[0]}."
        ) from error
