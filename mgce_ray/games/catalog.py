"""From a scenario to its arena."""

import inspect
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from pydantic import ValidationError

from mgce_ray.common.errors import UserError, explain_invalid, naming, suggest
from mgce_ray.common.live_objects import is_live, with_live_values
from mgce_ray.common.user_code import REFERENCE, import_module, import_reference, module_files
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games import library_games as makers
from mgce_ray.games.arena import Arena, Repeatability
from mgce_ray.games.batched.adapters import adapter_for
from mgce_ray.games.batched.batched_arena import BatchedArena, few_slots
from mgce_ray.games.batched.simulator import close_quietly
from mgce_ray.games.built_in.kernel_arena import KernelArena
from mgce_ray.games.built_in.pursuit import Pursuit
from mgce_ray.games.built_in.speaker_listener import SpeakerListener
from mgce_ray.games.built_in.spread import Spread
from mgce_ray.games.built_in.tag import Tag
from mgce_ray.games.hosted_arena import HostedArena
from mgce_ray.games.rendering import RENDER_MODE
from mgce_ray.games.scenario_wrappers import wrapped
from mgce_ray.games.training_wrappers import TrainingSetup

BUILT_IN: dict[str, Any] = {"pursuit": Pursuit, "spread": Spread, "speaker_listener": SpeakerListener, "tag": Tag}
NUM_ENVS = "num_envs"
USE_BATCH = "params: `num_envs` is chosen for each batch. Remove it; to set it yourself, use the scenario's `batch`."


class Library(NamedTuple):
    """A library whose games are named by a prefix and an id."""

    package: str
    ids: str  # a pattern for what follows the prefix
    make: Callable[[str, dict[str, Any], int | None], Any]  # from an id, parameters and a horizon
    is_batched: bool = True
    plays_whole_blocks: bool = False  # whether a few episodes always cost as much as their block
    check: Callable[[str], None] = lambda _: None  # raises if it has no game of this id


class LibraryGame(NamedTuple):
    library: Library
    module: str | None  # that registers it
    id: str


# As `gymnasium.make` takes it: an id, after the module that registers it if there is one.
_REGISTERED = r"(?:(?P<module>[\w.]+):)?(?P<id>.+)"
# `vmas:make_env` and its like are the library's own factories, named as module:function.
_NOT_A_FACTORY = r"(?!make(?:_\w+)?$)(?P<id>.+)"
# By prefix.
LIBRARIES = {
    "gymnasium": Library("gymnasium", _REGISTERED, makers.gymnasium_game, is_batched=False),
    "gymnasium-vector": Library("gymnasium", _REGISTERED, makers.gymnasium_vector),
    "envpool": Library("envpool", _NOT_A_FACTORY, makers.envpool_pool, check=makers.check_envpool),
    "vmas": Library("vmas", _NOT_A_FACTORY, makers.vmas_environment, plays_whole_blocks=True, check=makers.check_vmas),
}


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
        return _users_arena(spec, root, setup or TrainingSetup(), known)
    if spec.changes_to_game:
        raise UserError(
            f"{spec.changes_to_game[0]}: {spec.game} is a compiled game, which cannot be changed in this way. Use its "
            "params, or perturb. A shift can leave it out with `only`."
        )
    if spec.info_scores:
        place = spec.place_of(next(iter(spec.info_scores)))
        raise UserError(f"{place}: {spec.game} reports no info. Use speed, success, return or steps.")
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
    if named := library_game(game):
        return named.module or named.library.package
    if REFERENCE.fullmatch(game):
        return game if is_live(game) else game.partition(":")[0]
    raise _unknown(game)


def game_files(game: str, root: str) -> set[Path]:
    """The source files of `game`, looked for in `root` first. Finding them also shows that the game exists."""
    module = game_module(game)
    with naming("game"):
        return module_files(module, root) if module else set()


def _unknown(game: str) -> UserError:
    forms = [*(f"{prefix}:ID" for prefix in LIBRARIES), "module:function"]
    known = [*BUILT_IN, *([f"gymnasium:{game}"] if game in gymnasium.registry else forms)]
    return UserError(f"game: there is no built-in game {game!r}. {suggest(game, known)}")


def library_game(game: str) -> LibraryGame | None:
    """None if `game` has no library's prefix."""
    prefix, _, rest = game.partition(":")
    if not (library := LIBRARIES.get(prefix)) or not (found := re.fullmatch(library.ids, rest)):
        return None
    return LibraryGame(library, found.groupdict().get("module"), found["id"])


def game_factory(spec: ScenarioSpec, root: str) -> Callable[..., Any]:
    """What builds the user's game of the scenario `spec`, whose study is in `root`. It passes `num_envs` on."""
    if named := library_game(spec.game):
        if named.library.is_batched and NUM_ENVS in spec.params:
            raise UserError(USE_BATCH)
        with naming("game"):
            import_module(named.module or named.library.package, root)
        return lambda **size: _from_library(named, with_live_values(spec.params) | size, spec.horizon)
    with naming("game"):
        make = import_reference(spec.game, root)
    if not callable(make):
        raise UserError(f"game: {spec.game} is not a function. Name one that returns an environment.")
    signature = inspect.signature(make)
    size = {NUM_ENVS: 1} if NUM_ENVS in signature.parameters else {}
    try:
        signature.bind(**size | spec.params)
    except TypeError as error:
        raise UserError(f"params: {spec.game} cannot be called with them: {error}.") from error
    is_required = size and signature.parameters[NUM_ENVS].default is inspect.Parameter.empty
    return lambda **given: make(**(size if is_required else {}) | with_live_values(spec.params) | given)


def for_rendering(spec: ScenarioSpec, root: str) -> ScenarioSpec:
    """The scenario `spec` in `root`, with the `render_mode` that gives pictures if its game may take one."""
    if named := library_game(spec.game):
        takes_mode = named.library.package != "vmas"  # its render() takes the mode
    elif spec.game in BUILT_IN:
        takes_mode = False
    else:
        parameters = inspect.signature(import_reference(spec.game, root)).parameters
        takes_mode = "render_mode" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return spec.model_copy(update={"params": spec.params | {"render_mode": RENDER_MODE}}) if takes_mode else spec


def small_batch(spec: ScenarioSpec, root: str) -> Any:
    """A batched environment with `few_slots` of the scenario `spec` in `root`. None if its game is a single one."""
    make = game_factory(spec, root)
    if named := library_game(spec.game):
        return make(num_envs=few_slots(spec)) if named.library.is_batched else None
    size = inspect.signature(import_reference(spec.game, root)).parameters.get(NUM_ENVS)
    if size is None or NUM_ENVS in spec.params:
        return None
    if size.default in (None, 0, 1):  # left to itself, such a factory may give a single game
        with suppress(Exception):
            close_quietly(env := make())
            if not adapter_for(env):
                return None
    if adapter_for(env := make(num_envs=few_slots(spec))):
        return env
    close_quietly(env)
    return None


def _users_arena(spec: ScenarioSpec, root: str, setup: TrainingSetup, known: Repeatability) -> Arena:
    make = game_factory(spec, root)
    if (env := small_batch(spec, root)) is not None:
        if spec.changes_to_game:
            close_quietly(env)
            raise UserError(
                f"{spec.changes_to_game[0]}: this works on single games, and {spec.game} is a batched simulator. Name "
                "the game as gymnasium:ID, or make the change in your own function, from its params."
            )
        return BatchedArena(lambda size: make(num_envs=size), env, spec, setup, known)

    def single() -> Any:
        if adapter_for(env := make()):
            close_quietly(env)
            remedy = f"game: it gave a batch, a {type(env).__name__}. Have it take `num_envs`, and return that many."
            raise UserError(USE_BATCH if NUM_ENVS in spec.params else remedy)
        return wrapped(env, spec.wrappers, root)

    return HostedArena(single, spec, setup, known)


def _from_library(game: LibraryGame, params: dict[str, Any], horizon: int | None) -> Any:
    game.library.check(game.id)
    try:
        with warnings.catch_warnings(action="ignore"):
            return game.library.make(game.id, params, horizon)
    except gymnasium.error.Error as error:
        raise UserError(f"game: {error}") from error
    except TypeError as error:
        raise UserError(
            f"params: {game.id} cannot be made with them: {str(error).partition(' was raised')[0]}."
        ) from error
