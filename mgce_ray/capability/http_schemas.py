"""The HTTP requests and answers of a served capability model."""

from typing import Annotated, Literal, NotRequired

from pydantic import BaseModel, Field, with_config
from typing_extensions import TypedDict

from mgce_ray.fitting.http_schemas import STRICT, Answer, Request, Text

# These bound the time and memory that one request can take. docs/serving.md lists them.
MAX_SCORES, MAX_NEW_STRATEGIES, MAX_SHIFTS, MAX_ANSWER_ROWS = 20_000, 200, 8, 500_000
MAX_BUDGET = 10**9  # episodes

Number = Annotated[float, Field(ge=-1e100, le=1e100)]  # small enough to square without overflow


@with_config(STRICT)
class Score(TypedDict):
    strategy: Text
    scenario: Text
    score: Number
    environment: NotRequired[Text | None]
    run: NotRequired[Text | None]
    episodes: NotRequired[Annotated[int, Field(ge=1, le=10**12)] | None]
    stderr: NotRequired[Annotated[float, Field(ge=0, le=1e100)] | None]
    paired: NotRequired[Number | None]
    paired_stderr: NotRequired[Number | None]
    correlation: NotRequired[Number | None]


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


class CapabilityListing(BaseModel):
    score_column: str | None = None
