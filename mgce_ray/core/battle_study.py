"""A study of battles: which random armies the simulator fights."""

from typing import Literal, Self

from pydantic import Field, model_validator

from mgce_ray.core.resources import Resources
from mgce_ray.core.spec_base import Spec

Terrain = Literal["plain", "corridor", "bush"]


class BattlesSpec(Spec):
    count: int = Field(20_000, ge=1, le=100_000_000)  # of battles
    units: str | None = None  # a units table's path; by default the bundled one
    terrains: list[Terrain] = Field(default=["plain", "corridor", "bush"], min_length=1)
    budget: tuple[float, float] = (600, 6000)  # each battle's is drawn log-uniformly from this range
    imbalance: float = Field(1.5, ge=1, le=100)  # one side gets up to this many times the other's budget
    max_squads: int = Field(4, ge=1, le=16)  # unit types in an army

    @model_validator(mode="after")
    def _budgets_ascend(self) -> Self:
        if not 0 < self.budget[0] <= self.budget[1]:
            raise ValueError("budget must be [low, high], above 0.")
        return self


class BattleStudy(Spec):
    seed: int = 0
    resources: Resources = Resources()
    root: str = "."
    battles: BattlesSpec = BattlesSpec.model_validate({})
