"""Requests and answers."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from mgce_ray.core.battles import MAX_COUNT, MAX_SQUADS

MAX_ROWS = 100_000

Text = Annotated[str, Field(min_length=1, max_length=1000)]
Unit = Annotated[str, Field(pattern=r"^[^=\s]+$", max_length=1000)]
Army = Annotated[dict[Unit, Annotated[int, Field(ge=0, le=MAX_COUNT, strict=True)]], Field(max_length=MAX_SQUADS)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Battle(Request):
    a: Army
    b: Army
    terrain: Text | None = Field(None, description="Without one, the answer is the mean over all terrains.")


class BattlesRequest(Request):
    battles: list[Battle] = Field(min_length=1, max_length=MAX_ROWS)


class BattlesAnswer(BaseModel):
    p_a: list[float]
    p_a_low: list[float] | None = Field(None, description="The 90% interval, from models that have one.")
    p_a_high: list[float] | None = None
    outside_data: list[bool]
    version: str


class Trial(Request):
    strategy: Text
    scenario: Text
    score: float
    environment: Text | None = None
    episodes: int | None = Field(None, ge=1, le=10**12)
    stderr: float | None = Field(None, ge=0)


class PerformanceRequest(Request):
    trials: list[Trial] | None = Field(
        None, min_length=1, max_length=MAX_ROWS, description="Without trials: the model's own environments."
    )


class Prediction(BaseModel):
    strategy: str
    scenario: str
    environment: str
    score: float
    low: float
    high: float
    source: Literal["measured", "predicted"]


class PerformanceAnswer(BaseModel):
    predictions: list[Prediction]
    version: str


class Capability(BaseModel):
    strategy: str
    capability: str
    theta: float
    low: float
    high: float
    expected: float
    expected_low: float
    expected_high: float
    rank: int
    scenarios: int
    tied_with: str
    weakest: str
    note: str


class ProfileAnswer(BaseModel):
    profile: list[Capability]
    version: str


class ServedModel(BaseModel):
    name: str
    model: str
    version: str


class ModelsAnswer(BaseModel):
    models: list[ServedModel]
