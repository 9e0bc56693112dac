"""Describing a study's scenarios by their parameters, a text and a picture, for scenario embeddings."""

import inspect
import io
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.hashing import derive_seed
from mgce_ray.common.storage import locate
from mgce_ray.common.user_code import import_reference
from mgce_ray.core.cells import Scenario
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.batched.adapters import adapted
from mgce_ray.games.batched.batched_arena import few_slots
from mgce_ray.games.built_in.parallel_env import draw
from mgce_ray.games.catalog import BUILT_IN, game_factory, library_game, make_arena, small_batch
from mgce_ray.games.training_wrappers import TrainingSetup
from mgce_ray.tables.scenario_descriptions import ScenarioDescription, plain_parameters


def describe_scenario(scenario: Scenario) -> ScenarioDescription:
    """The scenario's parameters and text, without a picture."""
    spec = scenario.spec
    params = spec.params | {f"perturb.{name}": value for name, value in scenario.perturb if name in spec.perturb}
    parameters = {"game": spec.game, "scored_by": spec.score} | plain_parameters({"horizon": spec.horizon} | params)
    rules = spec.description or (spec.game in BUILT_IN and sys.modules[BUILT_IN[spec.game].__module__].__doc__)
    values = ", ".join(
        f"{key} is {value:.2g}" if isinstance(value, float) else f"{key} is {value}"
        for key, value in parameters.items()
    )
    return ScenarioDescription(
        scenario.name, scenario.environment, parameters, f"{' '.join(rules.split())} Here {values}." if rules else None
    )


def describe_with_images(scenarios: list[Scenario], root: str) -> Iterator[ScenarioDescription]:
    """Each scenario's description with its picture. This runs users' games, so call it in a worker."""
    for scenario in scenarios:
        with naming(scenario.place):
            if scenario.spec.image:
                image = (locate(root) / scenario.spec.image).read_bytes()
            else:
                Image.fromarray(_first_frame(scenario, root)).save(file := io.BytesIO(), "PNG")
                image = file.getvalue()
        yield replace(describe_scenario(scenario), image=image)


def _first_frame(scenario: Scenario, root: str) -> np.ndarray:
    spec = scenario.spec
    if spec.game in BUILT_IN:
        arena = make_arena(spec, root)
        arena.reset(np.array([derive_seed(scenario.name)]))
        return draw(arena.discs())  # type: ignore[attr-defined]
    if _takes_render_mode(spec.game, root):
        spec = spec.model_copy(update={"params": spec.params | {"render_mode": "rgb_array"}})
    remedy = "Make render() return an RGB array, or give the scenario an `image` file."
    try:
        frame = _rendered(spec, root, derive_seed(scenario.name))
    except Exception as error:
        raise UserError(f"embed: drawing the game raised {type(error).__name__}: {error}. {remedy}") from error
    if not (isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.dtype == np.uint8):
        raise UserError(f"embed: the game's render() gave no picture. {remedy}")
    return frame


def _rendered(spec: ScenarioSpec, root: str, seed: int) -> Any:
    if (batch := small_batch(spec, root)) is not None:
        with closing(adapted(batch, few_slots(spec), spec, TrainingSetup())) as simulator:
            simulator.reset(np.full(simulator.size, seed))
            return simulator.picture()
    with closing(game_factory(spec, root)()) as env:
        env.reset(seed=seed)
        return env.render()


def _takes_render_mode(game: str, root: str) -> bool:
    if named := library_game(game):
        return named.library.package != "vmas"  # its render() takes the mode
    parameters = inspect.signature(import_reference(game, root)).parameters
    return "render_mode" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
