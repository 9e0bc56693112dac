"""From a scenario to its arena."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mgce_ray.core.errors import UserError, explain_invalid, suggest
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Arena
from mgce_ray.games.kernel_arena import KernelArena
from mgce_ray.games.pursuit import Pursuit

BUILT_IN: dict[str, Any] = {"pursuit": Pursuit}


def built_in(game: str, params: dict[str, Any]) -> KernelArena:
    if game not in BUILT_IN:
        raise UserError(f"game: there is no built-in game {game!r}. {suggest(game, BUILT_IN)}")
    schema = BUILT_IN[game].Params
    try:
        return BUILT_IN[game](schema.model_validate(params))
    except ValidationError as error:
        raise UserError(f"params.{explain_invalid(error, schema.model_fields)}") from error


def make_arena(spec: ScenarioSpec, root: str) -> Arena:
    if spec.score.startswith("info."):
        raise UserError(f"score: {spec.game} reports no info. Use speed, success, return or steps.")
    # These scores ask when success came, so play ends there.
    params: dict[str, Any] = {"stop_on_success": True} if spec.score != "return" else {}
    return built_in(spec.game, params | spec.params | ({"horizon": spec.horizon} if spec.horizon else {}))


def game_files(game: str, root: str) -> set[Path]:
    """The user's files that decide the game's rules. Finding them also shows that the game exists."""
    if game not in BUILT_IN:
        raise UserError(f"game: there is no built-in game {game!r}. {suggest(game, BUILT_IN)}")
    return set()
