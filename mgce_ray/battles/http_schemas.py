"""The HTTP requests and answers of a served battle model."""

from typing import Annotated, NotRequired

from pydantic import BaseModel, Field, with_config
from typing_extensions import TypedDict

from mgce_ray.battles.battle_arrays import MAX_COUNT, MAX_SQUADS
from mgce_ray.fitting.http_schemas import STRICT, Answer, Request, Text

# These bound the time and memory that one request can take. docs/serving.md lists them.
MAX_BATTLES, MAX_ENEMIES, MAX_TOP = 100_000, 50, 100

Unit = Annotated[str, Field(pattern=r"^[^=\s]+$", max_length=1000)]
Army = Annotated[dict[Unit, Annotated[int, Field(ge=0, le=MAX_COUNT)]], Field(max_length=MAX_SQUADS)]


@with_config(STRICT)
class Battle(TypedDict):
    """Without a terrain, the answer is the mean over all of them."""

    a: Army
    b: Army
    terrain: NotRequired[Text | None]


class BattlesRequest(Request):
    battles: list[Battle] = Field(min_length=1, max_length=MAX_BATTLES, fail_fast=True)


class BattlesAnswer(Answer):
    p_a: list[float]
    p_a_low: list[float | None] = Field(description="The 90% interval; null from a model without one.")
    p_a_high: list[float | None]
    outside_data: list[bool]


class CounterRequest(Request):
    enemies: list[Army] = Field(min_length=1, max_length=MAX_ENEMIES)
    budget: float | None = Field(None, ge=0, le=1e15)
    costs: dict[Unit, Annotated[float, Field(ge=1e-6, le=1e9)]] | None = Field(None, min_length=1, max_length=1000)
    allow: list[Unit] | None = Field(None, min_length=1, max_length=1000)
    max_squads: int | None = Field(None, ge=1, le=MAX_SQUADS)
    own: Army | None = None
    terrain: Text | None = None
    top: int = Field(5, ge=1, le=MAX_TOP)


class Counter(BaseModel):
    army: str
    cost: float
    win_rate: float
    low: float | None
    high: float | None
    outside_data: bool


class CounterAnswer(Answer):
    armies: list[Counter]


class BattleListing(BaseModel):
    units: list[str] | None = None
    terrains: list[str] | None = None
