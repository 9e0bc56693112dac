"""The HTTP requests and answers of a served battle model."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, Field, with_config
from typing_extensions import TypedDict

from mgce_ray.battles.battle_arrays import MAX_COUNT, MAX_SQUADS
from mgce_ray.fitting.http_schemas import STRICT, Answer, Request, Text

# These bound the time and memory that one request can take. docs/serving.md lists them.
MAX_BATTLES, MAX_ENEMIES, MAX_TOP, MAX_UNITS, MAX_PLANNED = 100_000, 50, 100, 20_000, 10_000

Unit = Annotated[str, Field(min_length=1, max_length=1000)]
Units = Annotated[list[Unit], Field(min_length=1, max_length=MAX_UNITS)]
Army = Annotated[dict[Unit, Annotated[int, Field(ge=0, le=MAX_COUNT)]], Field(max_length=MAX_SQUADS)]
Cells = Annotated[dict[Text, Text | float | bool | None], Field(max_length=1000)]
UnitsTable = Annotated[list[Cells], Field(min_length=1, max_length=MAX_UNITS, description="Rows, each with `unit`.")]
Rows = list[dict[str, Any]]
Figures = list[float] | None


@with_config(STRICT)
class Battle(TypedDict):
    """Without a terrain, the answer is the mean over all of them."""

    a: Army
    b: Army
    terrain: NotRequired[Text | None]
    context: NotRequired[Cells | None]


class BattlesRequest(Request):
    battles: list[Battle] = Field(min_length=1, max_length=MAX_BATTLES, fail_fast=True)


class WhatIfRequest(BattlesRequest):
    units: UnitsTable


class BattlesAnswer(Answer):
    """Survivors and margins are there if the model's log had them."""

    p_a: list[float]
    p_a_low: list[float | None] = Field(description="The 90% interval; null from a model without one.")
    p_a_high: list[float | None]
    outside_data: list[bool]
    expected_survivors_a: Figures = None
    survivors_a_low: Figures = None
    survivors_a_high: Figures = None
    expected_survivors_b: Figures = None
    survivors_b_low: Figures = None
    survivors_b_high: Figures = None
    expected_margin: Figures = None
    margin_low: Figures = None
    margin_high: Figures = None


class SettingRequest(Request):
    terrain: Text | None = None
    side: Literal["a", "b"] | None = None
    context: Cells | None = None


class CounterRequest(SettingRequest):
    enemies: list[Army] = Field(default_factory=list, max_length=MAX_ENEMIES)
    budget: float | None = Field(None, ge=0, le=1e15)
    costs: dict[Unit, Annotated[float, Field(ge=1e-6, le=1e9)]] | None = Field(None, min_length=1, max_length=MAX_UNITS)
    units: UnitsTable | None = None
    allow: Units | None = None
    ban: Units | None = None
    max_squads: int | None = Field(None, ge=1, le=MAX_SQUADS)
    own: Army | None = None
    next_pick: bool = False
    top: int = Field(5, ge=1, le=MAX_TOP)


class Counter(BaseModel):
    pick: str | None = None
    army: str
    cost: float | None
    win_rate: float
    low: float | None
    high: float | None
    outside_data: bool


class CounterAnswer(Answer):
    armies: list[Counter]


class BalanceRequest(SettingRequest):
    units: UnitsTable | None = None


class BalanceAnswer(Answer):
    units: Rows
    caveats: list[str]


class ExplainRequest(SettingRequest):
    size: int | None = None
    only: Units | None = None
    a: Army | None = None
    b: Army | None = None


class ExplainAnswer(Answer):
    tables: dict[str, Rows]
    caveats: list[str]


class PatchPlanRequest(Request):
    units: UnitsTable | None = None
    changed: Units | None = None
    count: int = Field(300, ge=1, le=MAX_PLANNED)
    seed: int = Field(0, ge=0, lt=2**63)


class PatchPlanAnswer(Answer):
    battles: Rows


class BattleListing(BaseModel):
    units: list[str] | None = None
    terrains: list[str] | None = None
    context: dict[str, list[str] | str] | None = Field(None, description="Each column's categories, number or date.")
    layout: dict[str, Any] | None = Field(None, description="How the model's log was read.")
    unit_column: str | None = Field(None, description="The column of names in its units table.")
    draft: dict[str, int | bool] | None = None
    caveats: list[str] | None = None
    changes: Rows | None = Field(None, description="After a patch, who gained and who lost.")
