"""The HTTP routes of a served battle model."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.battles import http_schemas as schemas
from mgce_ray.battles.analysis.predictions import outcomes
from mgce_ray.battles.army_text import parse_matches
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.units import read_units
from mgce_ray.fitting.http_routes import AnswerFields, HttpApi, Route
from mgce_ray.fitting.http_schemas import Request

SELF_CHECK_BATTLES = 8  # a few are enough to run every member of the model


def battles(model: BattleModel, request: schemas.BattlesRequest) -> AnswerFields:
    """The chance that side A wins each battle."""
    return battles_in_batch(model, [request])[0]


def what_if(model: BattleModel, request: schemas.WhatIfRequest) -> AnswerFields:
    """The chance that side A wins each battle, with new units or changed statistics."""
    changes = read_units(pd.DataFrame(request.units), "unit", model.vocabulary.units, as_changes=True)
    return battles(model.with_units(changes), request)


def battles_in_batch(model: BattleModel, requests: list[schemas.BattlesRequest]) -> list[AnswerFields]:
    asked = [battle for request in requests for battle in request.battles]
    matches = [(battle["a"], battle["b"], battle.get("terrain")) for battle in asked]
    contexts = [battle.get("context") for battle in asked]
    columns = outcomes(model, parse_matches(matches, model.vocabulary, "battles.{n}.{field}", contexts))
    columns = {name: np.ascontiguousarray(values) for name, values in columns.items()}  # as orjson needs them
    answers, start = [], 0
    for request in requests:
        end = start + len(request.battles)
        answers.append({name: values[start:end] for name, values in columns.items()})
        start = end
    return answers


def counter(model: BattleModel, request: schemas.CounterRequest) -> AnswerFields:
    """The best armies against these enemies, for a budget; in a draft, the best teams or next picks."""
    options = _options(request)
    return {"armies": model.counter(options.pop("enemies"), **options).to_dict("records")}


def balance(model: BattleModel, request: schemas.BalanceRequest) -> AnswerFields:
    """Which units win more or less than they should."""
    return {"units": model.balance(**_options(request)).to_dict("records"), "caveats": model.caveats()}


def explain(model: BattleModel, request: schemas.ExplainRequest) -> AnswerFields:
    """What counters what, and what works well together."""
    tables = model.explain(**_options(request)).tables()
    return {"tables": {name: table.to_dict("records") for name, table in tables.items()}, "caveats": model.caveats()}


def patch_plan(model: BattleModel, request: schemas.PatchPlanRequest) -> AnswerFields:
    """The battles to fight in order to learn a patch."""
    return {"battles": model.plan(**_options(request)).to_dict("records")}


def _options(request: Request) -> dict[str, Any]:
    """The request as arguments of the model's method."""
    options = request.model_dump(exclude={"version"})
    return options | {"units": pd.DataFrame(options["units"])} if options.get("units") else options


def describe(model: BattleModel) -> schemas.BattleListing:
    table = model.odds.roster.table
    return schemas.BattleListing(
        **asdict(model.vocabulary),
        layout=asdict(model.layout),
        unit_column=None if table is None else table.attrs.get("key"),
        draft=asdict(model.draft) if model.draft else None,
        caveats=model.caveats(),
        changes=model.changes,
    )


def self_check(model: BattleModel) -> np.ndarray:
    return outcomes(model, model.examples[:SELF_CHECK_BATTLES])["p_a"]


HTTP_API = HttpApi(
    routes={
        "battles": Route(schemas.BattlesRequest, schemas.BattlesAnswer, battles, respond_to_batch=battles_in_batch),
        "counter": Route(schemas.CounterRequest, schemas.CounterAnswer, counter),
        "what-if": Route(schemas.WhatIfRequest, schemas.BattlesAnswer, what_if),
        "balance": Route(schemas.BalanceRequest, schemas.BalanceAnswer, balance),
        "explain": Route(schemas.ExplainRequest, schemas.ExplainAnswer, explain),
        "patch-plan": Route(schemas.PatchPlanRequest, schemas.PatchPlanAnswer, patch_plan),
    },
    listing=schemas.BattleListing,
    describe=describe,
    self_check=self_check,
    field_names={"enemy": "enemies"},
)
