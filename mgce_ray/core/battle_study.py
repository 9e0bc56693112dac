"""A study of battles: which random armies the simulator fights, and under which patches."""

import re
from typing import Any, Literal, Self, get_args

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    StrictBool,
    field_validator,
    model_serializer,
    model_validator,
)

from mgce_ray.common.errors import suggest
from mgce_ray.core.resources import Resources
from mgce_ray.core.spec_base import Spec
from mgce_ray.tables.score_tables import BASE

Terrain = Literal["plain", "corridor", "bush"]
Statistic = Literal[
    "cost", "hit_points", "armour", "speed", "range", "ground_damage", "air_damage", "ground_cooldown", "air_cooldown",
    "splash", "heal", "flying",
]  # fmt: skip
STATISTICS = list(get_args(Statistic))  # the columns of a units table that decide a simulated battle
Changes = dict[str, dict[Statistic, float | StrictBool]]  # by unit; only `flying` may be true or false
_FOLDER_NAME = re.compile(r"\w([\w.+-]{0,58}[\w+-])?")


class BattlesSpec(Spec):
    count: int = Field(20_000, ge=1, le=100_000_000)  # of battles
    units: str | None = None  # a units table's path; by default the bundled one
    terrains: list[Terrain] = Field(default=["plain", "corridor", "bush"], min_length=1)
    budget: tuple[float, float] = (600, 6000)  # each battle's is drawn log-uniformly from this range
    imbalance: float = Field(1.5, ge=1, le=100)  # one side gets up to this many times the other's budget
    max_squads: int = Field(4, ge=1, le=16)  # unit types in an army

    @model_validator(mode="before")
    @classmethod
    def _has_no_shifts(cls, value: Any) -> Any:
        if isinstance(value, dict) and "shifts" in value:
            raise ValueError("`shifts` belongs at the study's top level. Move it out of `battles`.")
        return value

    @model_validator(mode="after")
    def _budgets_ascend(self) -> Self:
        if not 0 < self.budget[0] <= self.budget[1]:
            raise ValueError("budget must be [low, high], above 0.")
        return self


class PatchSpec(Spec):
    """A change to the units. `scale` and `set` apply to the table of `units`, or else to the study's."""

    units: str | None = None  # the path of a whole units table, in place of the study's
    scale: Changes | None = None  # factors
    set: Changes | None = None  # new values
    count: int = Field(300, ge=1, le=100_000_000)  # of battles to fight under the patch

    @field_validator("scale", "set", mode="before")
    @classmethod
    def _names_statistics(cls, changes: Any) -> Any:
        for unit, values in changes.items() if isinstance(changes, dict) else ():
            for statistic, value in values.items() if isinstance(values, dict) else ():
                if statistic not in STATISTICS:
                    raise ValueError(f"{unit} has no statistic {statistic!r}. {suggest(statistic, STATISTICS)}")
                if isinstance(value, bool) and statistic != "flying":
                    raise ValueError(f"the {statistic} of {unit} must be a number, not yes or no.")
        return changes

    @model_validator(mode="after")
    def _changes_something_once(self) -> Self:
        if not (self.units or self.scale or self.set):
            raise ValueError("this patch changes nothing. Give it units, scale or set.")
        for unit, factors in (self.scale or {}).items():
            if both := factors.keys() & (self.set or {}).get(unit, {}):
                raise ValueError(f"the {min(both)} of {unit} is in both scale and set. Keep one.")
        return self


class BattleStudy(Spec):
    seed: int = 0
    resources: Resources = Resources()
    root: str = "."
    battles: BattlesSpec = BattlesSpec.model_validate({})
    shifts: dict[str, PatchSpec] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _shifts_can_name_folders(self) -> Self:
        seen: dict[str, str] = {}  # without case, which some file systems ignore
        for name in self.shifts:
            if name.casefold() == BASE:
                raise ValueError(f"shifts.{name}: that is the unpatched game's name. Rename the shift.")
            if not _FOLDER_NAME.fullmatch(name):
                raise ValueError(
                    f"shifts: {name!r} cannot name a folder. Use up to 60 letters, digits and _, with . + - inside."
                )
            if (first := seen.setdefault(name.casefold(), name)) != name:
                raise ValueError(f"shifts: {first!r} and {name!r} differ only in case. Rename one.")
        return self

    @model_serializer(mode="wrap")
    def _without_empty_shifts(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A study without shifts is written as it was before they existed."""
        return {key: value for key, value in serialize(self).items() if key != "shifts" or value}
