"""From a scenario to its arena."""

import inspect
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from pydantic import ValidationError

from mgce_ray.common.errors import UserError, explain_invalid, naming, suggest
from mgce_ray.common.live_objects import is_live, with_live_values
from mgce_ray.common.user_code import REFERENCE, import_module, import_reference, module_files
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Arena, Repeatability
from mgce_ray.games.built_in.kernel_arena import KernelArena
from mgce_ray.games.built_in.pursuit import Pursuit
from mgce_ray.games.built_in.speaker_listener import SpeakerListener
from mgce_ray.games.built_in.spread import Spread
from mgce_ray.games.built_in.tag import Tag
from mgce_ray.games.hosted_arena import HostedArena
from mgce_ray.games.training_wrappers import TrainingSetup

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


def make_arena(
    spec: ScenarioSpec, root: str, setup: TrainingSetup | None = None, known: Repeatability = Repeatability.SEEDED
) -> Arena:
    """A new arena of a scenario.

    Args:
        spec: the scenario, with its parameters drawn.
        root: the study's folder.
        setup: what the strategy needs around a user's game.
        known: that game's repeatability, as far as it has been found out.
    """
    if spec.game not in BUILT_IN:
        return HostedArena(game_factory(spec, root), spec, setup or TrainingSetup(), known)
    if spec.info_score:
        raise UserError(f"score: {spec.game} reports no info. Use speed, success, return or steps.")
    if spec.success.when == "end":
        raise UserError(f"success: in {spec.game}, success on any step counts. Remove `when: end`.")
    if spec.horizon and "horizon" in spec.params:
        raise UserError("horizon: it is also given in params. Keep one of the two, in the scenario and its shifts.")
    # Scores other than the return ask about success, so play ends there. Speed is measured by that end.
    params = ({"stop_on_success": True} if spec.score != "return" else {}) | spec.params
    params |= {"stop_on_success": True} if spec.score == "speed" else {}
    return built_in(spec.game, params | ({"horizon": spec.horizon} if spec.horizon else {}))


def game_module(game: str) -> str | None:
    """The module that makes or registers a user's `game`; None for a built-in one."""
    if game in BUILT_IN:
        return None
    if by_id := GYMNASIUM.fullmatch(game):
        return by_id["module"] or "gymnasium"
    if REFERENCE.fullmatch(game):
        return game if is_live(game) else game.partition(":")[0]
    raise _unknown(game)


def game_files(game: str, root: str) -> set[Path]:
    """The source files of `game`, looked for in `root` first. Finding them also shows that the game exists."""
    module = game_module(game)
    with naming("game"):
        return module_files(module, root) if module else set()


def _unknown(game: str) -> UserError:
    known = [*BUILT_IN, *([f"gymnasium:{game}"] if game in gymnasium.registry else ["gymnasium:ID", "module:function"])]
    return UserError(f"game: there is no built-in game {game!r}. {suggest(game, known)}")


def game_factory(spec: ScenarioSpec, root: str) -> Callable[[], Any]:
    if by_id := GYMNASIUM.fullmatch(spec.game):
        if by_id["module"]:
            import_module(by_id["module"], root)
        limit = {"max_episode_steps": spec.horizon} if spec.horizon else {}
        return lambda: _gymnasium(by_id["id"], with_live_values(spec.params) | limit)
    with naming("game"):
        make = import_reference(spec.game, root)
    if not callable(make):
        raise UserError(f"game: {spec.game} is not a function. Name one that returns an environment.")
    try:
        inspect.signature(make).bind(**spec.params)
    except TypeError as error:
        raise UserError(f"params: {spec.game} cannot be called with them: {error}.") from error
    return lambda: make(**with_live_values(spec.params))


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
