"""Fitting a capability model to a score table, and asking it."""

from typing import Any

import pandas as pd

from mgce_ray.api.arguments import fitter, in_range
from mgce_ray.capability.analysis.new_strategies import new_strategy_profile
from mgce_ray.capability.analysis.plans import probe_plan, trial_plan
from mgce_ray.capability.analysis.predictions import (
    UNNAMED_SHIFT,
    known_environments,
    predict_cells,
    predict_new_strategies,
    with_trials,
)
from mgce_ray.capability.analysis.profiles import capability_profile, caveats
from mgce_ray.capability.analysis.statistics import aggregate_scores, improvement
from mgce_ray.capability.analysis.unplayed_scenarios import predict_unplayed
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.progress_bar import log
from mgce_ray.common.storage import Location, PathLike, output_file
from mgce_ray.common.tracking_events import emit
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import model_destination
from mgce_ray.fitting.model_kinds import CAPABILITY_MODELS, choose, load_capability_model, offering
from mgce_ray.tables.scenario_descriptions import read_descriptions
from mgce_ray.tables.score_tables import read_scores
from mgce_ray.tables.table_files import TableSource, write_table
from mgce_ray.tracking import tracked
from mgce_ray.workflows.score_sources import read_sources

MAX_BUDGET = 10**12


def fit(
    scores: TableSource,
    out: PathLike | None = None,
    *,
    model: str = MgceGp.name,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    wandb: str | None = None,
    **table: Any,
) -> CapabilityModel:
    """Fit a capability model to the base environment of a score table or run folder. Other environments become known
    shifts.

    `table` takes the command's other options: tags, scenarios, score, environment, bounds, lower_is_better, embed,
    endpoint and situation_model; and for the table's layout strategy, scenario, run, environment_column and wide.
    """
    kind, destination = choose(model, CAPABILITY_MODELS), None if out is None else model_destination(out)
    cells, gather = read_sources(scores, workers=workers, address=address, **table)
    dataset = gather(cells)
    if table.get("tags") is None and dataset.tags.shape[1] == 1:
        log.warning("No scenario has capability tags, so there is a single capability, %r.", dataset.capabilities[0])
    with tracked(wandb, "fit", {"model": model, "seed": seed, "score": dataset.column, "cells": len(cells)}):
        with fitter(workers, address) as fit_jobs:
            fitted = kind.fit(dataset, fit_jobs, seed)
        if destination:
            fitted.save(destination)
        if wandb:
            emit({"model": fitted, "profile": capability_profile(fitted) if isinstance(fitted, Mgce) else None})
    _warn(fitted)
    return fitted


def profile(
    model: Model | PathLike, out: PathLike | None = None, *, scores: TableSource | None = None, score: str | None = None
) -> pd.DataFrame:
    """Each strategy's capabilities, with 90% intervals. Given probe `scores`, those of the new strategies in them."""
    fitted, destination = load_capability_model(model), _destination(out, scores)
    if scores is None:
        _warn(fitted)
        return _written(capability_profile(offering(fitted, Mgce, "a profile")), destination)
    rows = new_strategy_profile(offering(fitted, MgceGp, "a new strategy's profile"), *_probes(fitted, scores, score))
    return _written(pd.DataFrame(rows), destination)


def stats(model: Model | PathLike, *, pairs: bool = False, against: str | None = None) -> pd.DataFrame:
    """IQM, mean, median and optimality gap; or with `pairs` or `against`, the probability of improvement."""
    fitted = load_capability_model(model)
    _warn(fitted)
    return improvement(fitted, against) if pairs or against is not None else aggregate_scores(fitted)


def plan(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    budget: int | None = None,
    trials: TableSource | None = None,
    environment: str | None = None,
    probes: int | None = None,
) -> pd.DataFrame:
    """Which cells to try in a new environment, and how often, for a `budget` of episodes.

    With `trials`, or a known `environment`, it plans further ones. With `probes`, it chooses that many scenarios in
    which to try a new strategy.
    """
    fitted, destination = offering(load_capability_model(model), Mgce, "a plan"), _destination(out, trials)
    if budget is not None:
        in_range(argument("budget"), budget, 1, MAX_BUDGET)
    if probes is not None:
        if trials is not None or environment is not None:
            raise UserError(
                f"{argument('probes')} plans for a new strategy, in the base environment. Leave out the other options."
            )
        in_range(argument("probes"), probes, 1, min(len(fitted.dataset.scenarios), budget or MAX_BUDGET))
        return _written(probe_plan(offering(fitted, MgceGp, "probes"), probes, budget), destination)
    if budget is None:
        raise UserError(
            f"give {argument('budget')}, the number of episodes to spend; or {argument('probes')}, for a new strategy."
        )
    if trials is not None:
        fitted, tried = with_trials(
            fitted, read_scores(trials, fitted.dataset.column, environment or UNNAMED_SHIFT, "trials")
        )
        if environment is None and len(tried) > 1:
            raise UserError(
                f"the trials are in several environments. Say which to plan for with {argument('environment')}."
            )
        environment = environment or tried[0]
    if environment is not None and environment not in (shifts := fitted.dataset.environments[1:]):
        raise UserError(
            f"{argument('environment')}: the model knows no shift {environment!r}. {suggest(environment, shifts)}"
        )
    return _written(trial_plan(fitted, budget, environment), destination)


def predict(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    trials: TableSource | None = None,
    scores: TableSource | None = None,
    scenarios: TableSource | None = None,
    score: str | None = None,
) -> pd.DataFrame:
    """Every cell of the model's environments or, given `trials` played in a new one, every cell of that.

    Given probe `scores`, the cells are those of the new strategies in them. Given `scenarios`, a table of parameters,
    they are those of these scenarios. The `score` column is by default the one that the model was fitted to.
    """
    fitted, destination = load_capability_model(model), _destination(out, trials, scores, scenarios)
    environments = known_environments(fitted.dataset)
    if scores is not None and scenarios is not None:
        raise UserError(
            f"give {argument('scores')} or {argument('scenarios')}, not both. To ask both, fit the new strategy with the rest."
        )
    if trials is not None:
        fitted, environments = with_trials(
            fitted, read_scores(trials, score or fitted.dataset.column, UNNAMED_SHIFT, "trials")
        )
    if scores is not None:
        hybrid = offering(fitted, MgceGp, "a new strategy's scores")
        return _written(predict_new_strategies(hybrid, *_probes(fitted, scores, score), environments), destination)
    if scenarios is not None:
        hybrid = offering(fitted, MgceGp, "scores for new parameters")
        return _written(predict_unplayed(hybrid, read_descriptions(scenarios), environments), destination)
    return _written(predict_cells(fitted, environments), destination)


def _probes(model: CapabilityModel, scores: TableSource, score: str | None) -> tuple[pd.DataFrame, str]:
    dataset = model.dataset
    cells = read_scores(scores, score or dataset.column, dataset.base)
    source = cells.attrs["source"]
    for other in set(cells["environment"]) - {dataset.base}:
        raise UserError(
            f"{source}: it has scores in {other!r}, but probes are played in {dataset.base!r}. Remove them."
        )
    return cells if cells.attrs["counted"] else cells.assign(episodes=dataset.episodes), source


def _destination(out: PathLike | None, *inputs: object) -> Location | None:
    return None if out is None else output_file(out, *inputs)


def _written(table: pd.DataFrame, destination: Location | None) -> pd.DataFrame:
    if destination:
        write_table(table, destination)
    return table


def _warn(model: CapabilityModel) -> None:
    for caveat in caveats(model):
        log.warning("%s", caveat)
