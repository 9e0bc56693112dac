"""The HTTP service's requests and answers, which its client shares."""

from typing import Annotated, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, with_config
from typing_extensions import TypedDict

from mgce_ray.battles.battle_arrays import MAX_COUNT, MAX_SQUADS

MAX_BODY_BYTES = 16 * 2**20
MAX_BATTLES, MAX_SCORES, MAX_NEW_STRATEGIES = 100_000, 20_000, 200
MAX_ENEMIES, MAX_TOP, MAX_BUDGET = 50, 100, 10**9
MAX_SHIFTS, MAX_ANSWER_ROWS = 8, 500_000

_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
Unit = Annotated[str, Field(pattern=r"^[^=\s]+$", max_length=1000)]
Number = Annotated[float, Field(ge=-1e100, le=1e100)]
Army = Annotated[dict[Unit, Annotated[int, Field(ge=0, le=MAX_COUNT)]], Field(max_length=MAX_SQUADS)]


class Request(BaseModel):
    model_config = _STRICT
    version: Text | None = Field(None, description="Answer only from this version of the model.")


class Answer(BaseModel):
    version: str


@with_config(_STRICT)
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


@with_config(_STRICT)
class Score(TypedDict):
    strategy: Text
    scenario: Text
    score: Number
    environment: NotRequired[Text | None]
    run: NotRequired[Text | None]
    episodes: NotRequired[Annotated[int, Field(ge=1, le=10**12)] | None]
    stderr: NotRequired[Annotated[float, Field(ge=0, le=1e100)] | None]
    paired: NotRequired[Number | None]


Scores = Annotated[list[Score], Field(min_length=1, max_length=MAX_SCORES, fail_fast=True)]


class PerformanceRequest(Request):
    trials: Scores | None = Field(None, description="Without trials: the model's own environments.")
    scores: Scores | None = Field(None, description="Probes of new strategies, to predict their cells.")


class Prediction(BaseModel):
    strategy: str
    scenario: str
    environment: str
    score: float
    low: float | None
    high: float | None
    source: Literal["measured", "predicted"]


class PerformanceAnswer(Answer):
    predictions: list[Prediction]


class ProfileRequest(Request):
    scores: Scores | None = Field(None, description="Probes of new strategies. Without them: the known ones.")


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


class ProfileAnswer(Answer):
    profile: list[Capability]


class PlanRequest(Request):
    budget: int | None = Field(None, ge=1, le=MAX_BUDGET)
    trials: Scores | None = None
    environment: Text | None = None
    probes: int | None = Field(None, ge=1, le=MAX_BUDGET)


class Planned(BaseModel):
    strategy: str | None = Field(None, description="Absent from a plan of probes, as first_episode is.")
    scenario: str
    episodes: int
    first_episode: int | None = None


class PlanAnswer(Answer):
    plan: list[Planned]


class ServedModel(BaseModel):
    name: str
    model: str
    version: str
    kind: Literal["battle", "capability"]
    score_column: str | None = None
    units: list[str] | None = None
    terrains: list[str] | None = None
    stale: bool = Field(description="Its folder holds something newer, which was refused. The server's log says why.")


class ModelsAnswer(BaseModel):
    models: list[ServedModel]


class Refusal(BaseModel):
    detail: str
