"""The HTTP routes of a served battle model."""

import numpy as np

from mgce_ray.battles import http_schemas as schemas
from mgce_ray.battles.analysis.predictions import outcomes
from mgce_ray.battles.army_text import parse_matches
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.fitting.http_routes import AnswerFields, HttpApi, Route

SELF_CHECK_BATTLES = 8  # a few are enough to run every member of the model


def battles(model: BattleModel, request: schemas.BattlesRequest) -> AnswerFields:
    """The chance that side A wins each battle."""
    return battles_in_batch(model, [request])[0]


def battles_in_batch(model: BattleModel, requests: list[schemas.BattlesRequest]) -> list[AnswerFields]:
    matches = [(battle["a"], battle["b"], battle.get("terrain")) for request in requests for battle in request.battles]
    columns = outcomes(model, parse_matches(matches, model.vocabulary, "battles.{n}.{field}"))
    answers, start = [], 0
    for request in requests:
        end = start + len(request.battles)
        answers.append({name: values[start:end] for name, values in columns.items()})
        start = end
    return answers


def counter(model: BattleModel, request: schemas.CounterRequest) -> AnswerFields:
    """The best armies against these enemies, for a budget."""
    options = request.model_dump(exclude={"version", "enemies"})
    return {"armies": model.counter(request.enemies, **options).to_dict("records")}


def describe(model: BattleModel) -> schemas.BattleListing:
    return schemas.BattleListing(units=list(model.vocabulary.units), terrains=list(model.vocabulary.terrains))


def self_check(model: BattleModel) -> np.ndarray:
    return outcomes(model, model.examples[:SELF_CHECK_BATTLES])["p_a"]


HTTP_API = HttpApi(
    routes={
        "battles": Route(schemas.BattlesRequest, schemas.BattlesAnswer, battles, respond_to_batch=battles_in_batch),
        "counter": Route(schemas.CounterRequest, schemas.CounterAnswer, counter),
    },
    listing=schemas.BattleListing,
    describe=describe,
    self_check=self_check,
    field_names={"enemy": "enemies"},
)
