"""From a request to its answer, by the library's own functions."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd
from pydantic import ValidationError

from mgce_ray.battles.analysis.predictions import outcomes
from mgce_ray.battles.battle_arrays import parse_matches
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.capability.analysis.new_strategies import new_strategy_profile
from mgce_ray.capability.analysis.predictions import UNNAMED_SHIFT
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.common.errors import UserError
from mgce_ray.fitting import http_schemas as requests
from mgce_ray.fitting.model import Model
from mgce_ray.serving.model_registry import RefusalError
from mgce_ray.tables.score_tables import MANY

Reply = tuple[int, bytes]


def battles(model: BattleModel, request: requests.BattlesRequest) -> dict[str, Any]:
    """The chance that side A wins each battle."""
    return battles_at_once(model, [request])[0]


def battles_at_once(model: BattleModel, asked: list[requests.BattlesRequest]) -> list[dict[str, Any]]:
    matches = [(battle["a"], battle["b"], battle.get("terrain")) for request in asked for battle in request.battles]
    columns, start, answers = outcomes(model, parse_matches(matches, model.vocabulary, "battles.{n}.{field}")), 0, []
    for request in asked:
        answers.append({name: values[start : start + len(request.battles)] for name, values in columns.items()})
        start += len(request.battles)
    return answers


def counter(model: BattleModel, request: requests.CounterRequest) -> dict[str, Any]:
    """The best armies against these enemies, for a budget."""
    options = request.model_dump(exclude={"version", "enemies"})
    return {"armies": model.counter(request.enemies, **options).to_dict("records")}


def performance(model: CapabilityModel, request: requests.PerformanceRequest) -> dict[str, Any]:
    """Every cell's score, in the trials' environment or the model's own; for the known strategies or for new ones."""
    dataset, new = model.dataset, len({row["strategy"] for row in request.scores or ()})
    shifts = len({row.get("environment") for row in request.trials or ()})
    if new > requests.MAX_NEW_STRATEGIES or shifts > requests.MAX_SHIFTS:
        raise UserError(
            f"scores, trials: at most {requests.MAX_NEW_STRATEGIES} strategies and {requests.MAX_SHIFTS} shifts."
        )
    rows = (new or len(dataset.strategies)) * len(dataset.scenarios) * (shifts or len(dataset.environments))
    if rows > requests.MAX_ANSWER_ROWS:
        raise UserError(f"scores, trials: the answer would have over {requests.MAX_ANSWER_ROWS:,} rows. Ask for less.")
    trials, scores = _table(request.trials, UNNAMED_SHIFT, model), _table(request.scores, dataset.base, model)
    return {"predictions": model.predict(trials=trials, scores=scores).to_dict("records")}


def profile(model: CapabilityModel, request: requests.ProfileRequest) -> dict[str, Any]:
    """The capabilities of new strategies, from their probes; or of the known ones."""
    if len({row["strategy"] for row in request.scores or ()}) > requests.MAX_NEW_STRATEGIES:
        raise UserError(f"scores: at most {requests.MAX_NEW_STRATEGIES} new strategies in a request.")
    if isinstance(model, MgceGp) and (probes := plain_probes(model, request)):
        return {"profile": new_strategy_profile(model, probes, "scores")}
    return {"profile": model.profile(scores=_table(request.scores, model.dataset.base, model)).to_dict("records")}


def plain_probes(model: Model, request: requests.ProfileRequest) -> dict[str, Any] | None:
    """Their columns, if there is nothing to pool or check. Reading a table takes fifty times as long as a profile."""
    rows = request.scores or []
    if not (isinstance(model, MgceGp) and 0 < len(rows) == len({(row["strategy"], row["scenario"]) for row in rows})):
        return None
    if any(row.get("run") or row.get("environment") not in (None, model.dataset.base) for row in rows):
        return None
    columns: dict[str, Any] = {
        key: [row.get(key) for row in rows] for key in ("strategy", "scenario", "score", "stderr")
    }
    episodes = np.array([row.get("episodes") or 1 for row in rows])
    counted, freedom = any(row.get("episodes") for row in rows), np.where(episodes > 1, episodes - 1, MANY)
    return columns | {"episodes": episodes if counted else episodes * model.dataset.episodes, "freedom": freedom}


def plan(model: CapabilityModel, request: requests.PlanRequest) -> dict[str, Any]:
    """Which cells to try in a new environment, or which scenarios to probe a new strategy in."""
    if len({row.get("environment") for row in request.trials or ()}) > requests.MAX_SHIFTS:
        raise UserError(f"trials: at most {requests.MAX_SHIFTS} environments.")
    trials = _table(request.trials, request.environment or UNNAMED_SHIFT, model)
    return {"plan": model.plan(trials=trials, **request.model_dump(exclude={"version", "trials"})).to_dict("records")}


def _table(rows: list[requests.Score] | None, environment: str, model: CapabilityModel) -> pd.DataFrame | None:
    if rows is None:
        return None
    table = pd.DataFrame([row | {"environment": row.get("environment") or environment} for row in rows], dtype=object)
    return table.dropna(axis=1, how="all").rename(columns={"score": model.dataset.column})


class Route(NamedTuple):
    kind: type
    request: type[requests.Request]
    answer: type[requests.Answer]
    call: Callable[[Any, Any], dict[str, Any]]


ROUTES = {
    "battles": Route(BattleModel, requests.BattlesRequest, requests.BattlesAnswer, battles),
    "counter": Route(BattleModel, requests.CounterRequest, requests.CounterAnswer, counter),
    "performance": Route(CapabilityModel, requests.PerformanceRequest, requests.PerformanceAnswer, performance),
    "profile": Route(CapabilityModel, requests.ProfileRequest, requests.ProfileAnswer, profile),
    "plan": Route(CapabilityModel, requests.PlanRequest, requests.PlanAnswer, plan),
}


def parsed(route: str, body: bytes) -> Any:
    try:
        return ROUTES[route].request.model_validate_json(body or b"{}")
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise UserError(f"{'.'.join(map(str, problem['loc'])) or 'body':.200}: {problem['msg']}") from None


def replied(model: Model, answer: dict[str, Any]) -> Reply:
    return 200, orjson.dumps(answer | {"version": model.version}, option=orjson.OPT_SERIALIZE_NUMPY)


def refused(error: UserError | RefusalError) -> Reply:
    """The library's messages name options and tables, which here are fields."""
    if isinstance(error, RefusalError):
        return error.status, orjson.dumps({"detail": error.detail})
    detail = re.sub(r"(?<![\w'-])--([a-z-]+)", lambda option: option[1].replace("-", "_"), str(error)[:2000])
    return 422, orjson.dumps({"detail": re.sub(r"^the (\w+) table", r"\1", re.sub("^enemy", "enemies", detail))})
