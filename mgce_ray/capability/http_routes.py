"""The HTTP routes of a served capability model."""

from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.capability import http_schemas as schemas
from mgce_ray.capability.analysis.new_strategies import new_strategy_profile, probes_from_rows
from mgce_ray.capability.analysis.predictions import UNNAMED_SHIFT
from mgce_ray.capability.http_schemas import MAX_ANSWER_ROWS, MAX_NEW_STRATEGIES, MAX_SHIFTS
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.common.errors import UserError
from mgce_ray.fitting.http_routes import AnswerFields, HttpApi, Route


def performance(model: CapabilityModel, request: schemas.PerformanceRequest) -> AnswerFields:
    """Every cell's score, in the trials' environment or the model's own; for the known strategies or for new ones."""
    dataset = model.dataset
    new_strategies, shifts = _distinct(request.scores, "strategy"), _distinct(request.trials, "environment")
    if new_strategies > MAX_NEW_STRATEGIES or shifts > MAX_SHIFTS:
        raise UserError(f"scores, trials: at most {MAX_NEW_STRATEGIES} strategies and {MAX_SHIFTS} shifts.")
    rows = (new_strategies or len(dataset.strategies)) * len(dataset.scenarios) * (shifts or len(dataset.environments))
    if rows > MAX_ANSWER_ROWS:
        raise UserError(f"scores, trials: the answer would have over {MAX_ANSWER_ROWS:,} rows. Ask for less.")
    trials = _table(model, "trials", request.trials, UNNAMED_SHIFT)
    scores = _table(model, "scores", request.scores, dataset.base)
    return {"predictions": model.predict(trials=trials, scores=scores).to_dict("records")}


def profile(model: CapabilityModel, request: schemas.ProfileRequest) -> AnswerFields:
    """The capabilities of new strategies, from their probes; or of the known ones."""
    if answer := profile_without_table(model, request):
        return answer
    scores = _table(model, "scores", request.scores, model.dataset.base)
    return {"profile": model.profile(scores=scores).to_dict("records")}


def profile_without_table(model: CapabilityModel, request: schemas.ProfileRequest) -> AnswerFields | None:
    """For probes that need no pooling or checking. Reading a table takes fifty times as long as the profile itself."""
    if _distinct(request.scores, "strategy") > MAX_NEW_STRATEGIES:
        raise UserError(f"scores: at most {MAX_NEW_STRATEGIES} new strategies in a request.")
    rows = _probe_profile(model, request.scores or [])
    return None if rows is None else {"profile": rows}


def plan(model: CapabilityModel, request: schemas.PlanRequest) -> AnswerFields:
    """Which cells to try in a new environment, or which scenarios to probe a new strategy in."""
    if _distinct(request.trials, "environment") > MAX_SHIFTS:
        raise UserError(f"trials: at most {MAX_SHIFTS} environments.")
    trials = _table(model, "trials", request.trials, request.environment or UNNAMED_SHIFT)
    options = request.model_dump(exclude={"version", "trials"})
    return {"plan": model.plan(trials=trials, **options).to_dict("records")}


def describe(model: CapabilityModel) -> schemas.CapabilityListing:
    return schemas.CapabilityListing(score_column=model.dataset.column)


def self_check(model: CapabilityModel) -> np.ndarray:
    if not model.can(Ability.NEW_STRATEGIES):
        return model.base_scores
    predictions = model.predict()
    # One cell of the base environment, taken as a new strategy's only probe.
    cells = predictions.loc[predictions["environment"] == model.dataset.base, ["strategy", "scenario", "score"]]
    probed = _probe_profile(model, cells.head(1).to_dict("records")) or []
    theta_bounds = [row[end] for row in probed for end in ("low", "high")]
    return np.array([*theta_bounds, model.profile()["theta"].sum(), predictions["score"].sum()])


def _probe_profile(model: Any, rows: list[Any]) -> list[dict[str, Any]] | None:
    probes = probes_from_rows(model, rows)
    return None if probes is None else new_strategy_profile(model, probes, "scores")


def _distinct(rows: list[schemas.Score] | None, key: str) -> int:
    return len({row.get(key) for row in rows or ()})


def _table(
    model: CapabilityModel, field: str, rows: list[schemas.Score] | None, default_environment: str
) -> pd.DataFrame | None:
    """The rows of a request's `field` as a score table, which the library's messages call by that name."""
    if rows is None:
        return None
    filled = [row | {"environment": row.get("environment") or default_environment} for row in rows]
    table = pd.DataFrame(filled, dtype=object).dropna(axis=1, how="all").rename(columns={"score": model.dataset.column})
    table.attrs["name"] = field
    return table


HTTP_API = HttpApi(
    routes={
        "performance": Route(schemas.PerformanceRequest, schemas.PerformanceAnswer, performance),
        "profile": Route(schemas.ProfileRequest, schemas.ProfileAnswer, profile, respond_quickly=profile_without_table),
        "plan": Route(schemas.PlanRequest, schemas.PlanAnswer, plan),
    },
    listing=schemas.CapabilityListing,
    describe=describe,
    self_check=self_check,
)
