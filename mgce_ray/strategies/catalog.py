"""From a policy's name in a study to the policy."""

from collections.abc import Callable
from pathlib import Path

from mgce_ray.core.errors import UserError, suggest
from mgce_ray.core.study import StrategySpec
from mgce_ray.core.user_code import REFERENCE, module_files
from mgce_ray.games.arena import Seat
from mgce_ray.strategies import pursuit
from mgce_ray.strategies.actions import RandomPolicy
from mgce_ray.strategies.policy import Policy
from mgce_ray.strategies.python import load_python

Factory = Callable[[Seat], Policy]
SCRIPTED: dict[str, dict[str, Factory]] = {"pursuit": pursuit.POLICIES}


def built_in(game: str) -> dict[str, Factory]:
    return {"random": RandomPolicy, **SCRIPTED.get(game, {})}


def policy_files(source: str, game: str, root: str) -> set[Path]:
    """The files that decide what the policy does. Finding them also shows that the policy exists."""
    if source in built_in(game):
        return set()
    if REFERENCE.fullmatch(source):
        return module_files(source.partition(":")[0], root)
    raise UserError(
        f"{source!r} is not a built-in policy of {game} or a module:name. {suggest(source, built_in(game))}"
    )


def load_policy(source: str, spec: StrategySpec, game: str, seat: Seat, root: str) -> Policy:
    if source in built_in(game):
        return built_in(game)[source](seat)
    return load_python(source, spec, seat, root)
