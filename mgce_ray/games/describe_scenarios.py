"""Describing a study's scenarios by their parameters, a text and a picture, for scenario embeddings."""

import io
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
from PIL import Image

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.hashing import derive_seed
from mgce_ray.common.storage import locate
from mgce_ray.core.cells import Scenario
from mgce_ray.games.camera import Camera
from mgce_ray.games.catalog import BUILT_IN, for_rendering, make_arena
from mgce_ray.games.rendering import offscreen
from mgce_ray.tables.scenario_descriptions import ScenarioDescription, family_of, plain_parameters


def describe_scenario(scenario: Scenario) -> ScenarioDescription:
    """The scenario's parameters and text, without a picture."""
    spec = scenario.spec
    params = spec.params | {f"perturb.{name}": value for name, value in scenario.perturb if name in spec.perturb}
    for field, group in spec.drawable.items():
        if field not in ("params", "perturb"):
            params |= {f"{field}.{name}": value for name, value in group.items()} or _without_arguments(field)
    parameters = {"game": spec.game, "scored_by": spec.score} | plain_parameters({"horizon": spec.horizon} | params)
    rules = spec.description or (spec.game in BUILT_IN and sys.modules[BUILT_IN[spec.game].__module__].__doc__)
    values = ", ".join(
        f"{key} is {value:.2g}" if isinstance(value, float) else f"{key} is {value}"
        for key, value in parameters.items()
    )
    if family_of(scenario.name, parameters) != scenario.family:  # a scenario that the study itself calls `map/1`
        parameters["family"] = scenario.family
    return ScenarioDescription(
        scenario.name, scenario.environment, parameters, f"{' '.join(rules.split())} Here {values}." if rules else None
    )


def _without_arguments(field: str) -> dict[str, bool]:
    """Nothing else would show that such a wrapper is there."""
    return {field: True} if field.startswith("wrappers.") else {}


def describe_with_images(scenarios: list[Scenario], root: str) -> Iterator[ScenarioDescription]:
    """Each scenario's description with its picture. This runs users' games, so call it in a worker."""
    for scenario in scenarios:
        with naming(scenario.place):
            if scenario.spec.image:
                image = (locate(root) / scenario.spec.image).read_bytes()
            else:
                _first_frame(scenario, root).save(file := io.BytesIO(), "PNG")
                image = file.getvalue()
        yield replace(describe_scenario(scenario), image=image)


def _first_frame(scenario: Scenario, root: str) -> Image.Image:
    camera = Camera(most_frames=2)
    try:
        with offscreen(), closing(make_arena(for_rendering(scenario.spec, root), root)) as arena:
            arena.camera = camera
            arena.reset(np.array([derive_seed(scenario.name)]))
    except Exception as error:
        cause = error if isinstance(error, UserError) else f"starting the game raised {type(error).__name__}: {error}."
        raise UserError(f"embed: {cause} Or give the scenario an `image` file.") from error
    return next(camera.pictures())
