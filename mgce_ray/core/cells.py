"""A study spelt out: every variant of every scenario in every environment, and every cell."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from mgce_ray.common.errors import UserError, explain_invalid
from mgce_ray.core import parameter_sampling
from mgce_ray.core.study import Perturbations, ScenarioSpec, Setting, ShiftSpec, StrategySpec, Study
from mgce_ray.tables.score_tables import BASE

MAX_CELLS = 1_000_000

Values = dict[str, Any]
Key = tuple[str, str, str]  # a cell's strategy, scenario and environment


@dataclass(frozen=True)
class Scenario:
    """One variant in one environment. In `spec`, the shift is applied and every parameter is drawn."""

    name: str
    family: str
    environment: str
    spec: ScenarioSpec
    perturb: Perturbations

    @property
    def place(self) -> str:
        """Where the study declares it."""
        return _place(self.family, self.environment)

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.spec.bounds or ((0.0, 1.0) if self.spec.score in ("speed", "success") else None)


@dataclass(frozen=True)
class Cell:
    strategy: str
    scenario: Scenario
    spec: StrategySpec

    @cached_property
    def key(self) -> Key:
        return self.strategy, self.scenario.name, self.scenario.environment

    @cached_property
    def pairing(self) -> Key:
        """Cells that differ only in their variant."""
        return self.strategy, self.scenario.family, self.scenario.environment

    @property
    def variant(self) -> tuple[str, str]:
        """Cells that differ only in their strategy, and so are played on the same copies of a game."""
        return self.key[1:]

    @cached_property
    def kind(self) -> Key:
        """Pairings that differ only in their strategy's training run and step."""
        return self.spec.checkpoint.strategy if self.spec.checkpoint else self.strategy, *self.pairing[1:]

    def __reduce__(self) -> tuple[object, ...]:
        return Cell, (self.strategy, self.scenario, self.spec)

    def __str__(self) -> str:
        return f"strategy {self.strategy!r} in scenario {self.scenario.name!r} ({self.scenario.environment})"


def expand(study: Study) -> list[Cell]:
    """Every cell, ordered by environment, scenario and strategy."""
    _check_size(study)
    shifts: dict[str, ShiftSpec | None] = {BASE: None, **study.shifts}
    scenarios = [
        scenario
        for environment, shift in shifts.items()
        for family in study.scenarios
        if shift is None or shift.only is None or family in shift.only
        for scenario in _variants(study, family, environment, shift)
    ]
    seen = set()
    for scenario in scenarios:
        if (scenario.name, scenario.environment) in seen:
            raise UserError(f"{scenario.place}: two scenarios are named {scenario.name!r}. Rename one.")
        seen.add((scenario.name, scenario.environment))
    return [Cell(name, scenario, spec) for scenario in scenarios for name, spec in study.strategies.items()]


def scenarios_of(cells: list[Cell]) -> list[Scenario]:
    return list({cell.key[1:]: cell.scenario for cell in cells}.values())


def variant_count(spec: ScenarioSpec) -> int:
    return spec.variants * math.prod(map(len, _grids(spec).values()))


def _place(family: str, environment: str) -> str:
    return f"scenarios.{family}" + ("" if environment == BASE else f" under shifts.{environment}")


def _grids(spec: ScenarioSpec) -> dict[tuple[str, str], list[Any]]:
    return {
        (field, name): value["grid"]
        for field, group in spec.drawable.items()
        for name, value in group.items()
        if parameter_sampling.kind_of(value) == "grid"
    }


def _check_size(study: Study) -> None:
    variants = sum(map(variant_count, study.scenarios.values()))
    cells = variants * len(study.strategies) * (1 + len(study.shifts))
    if cells > MAX_CELLS:
        raise UserError(f"scenarios: {cells:,} cells is over the limit of {MAX_CELLS:,}. Use fewer variants.")


def _variants(study: Study, family: str, environment: str, shift: ShiftSpec | None) -> list[Scenario]:
    spec = study.scenarios[family]
    grids = _grids(spec)
    points = list(itertools.product(*grids.values())) * spec.variants
    overrides = {key: value for key, value in shift or () if value and key != "only"}
    scenarios = []
    for number, point in enumerate(points):
        key = study.seed, family, number
        drawn = _drawn(spec, dict(zip(grids, point, strict=True)), key)
        fields = overrides | (_shifted(drawn, _drawn(shift, {}, key)) if shift else drawn)
        name = family if len(points) == 1 else f"{family}/{number}"
        perturb = _perturbations(fields["perturb"], _place(family, environment))
        scenarios.append(Scenario(name, family, environment, spec.model_copy(update=fields), perturb))
    return scenarios


def _drawn(setting: Setting, on_grid: dict[tuple[str, str], Any], key: tuple[object, ...]) -> Values:
    """The fields of a scenario or a shift that may hold draws, for the variant with this `key`."""

    def draw(field: str, name: str, value: Any) -> Any:
        # A shift's scales and wrappers act on top of the scenario's, so they must not draw the same numbers.
        adds = isinstance(setting, ShiftSpec) and field != "set"
        stream = (name,) if field in ("params", "perturb") else (field, name, adds)
        return parameter_sampling.draw(on_grid.get((field, name), value), *key, *stream)

    groups = {
        field: {name: draw(field, name, value) for name, value in group.items()}
        for field, group in setting.drawable.items()
    }
    arguments = [groups.pop(field) for field in list(groups) if field.startswith("wrappers.")]
    wrappers = [w.model_copy(update={"arguments": a}) for w, a in zip(setting.wrappers, arguments, strict=True)]
    return groups | {"wrappers": wrappers}


def _shifted(base: Values, shift: Values) -> Values:
    return {
        "params": base["params"] | shift["params"],
        "perturb": base["perturb"] | shift["perturb"],
        # Paths may overlap, so the shift's come last.
        "set": {path: value for path, value in base["set"].items() if path not in shift["set"]} | shift["set"],
        "scale": base["scale"] | {path: base["scale"].get(path, 1) * by for path, by in shift["scale"].items()},
        "wrappers": base["wrappers"] + shift["wrappers"],
    }


def _perturbations(values: Values, place: str) -> Perturbations:
    try:
        return Perturbations.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{place}: perturb.{explain_invalid(error, Perturbations.model_fields)}") from error
