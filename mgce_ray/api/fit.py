"""`fit`: a capability model from a table of scores."""

from typing import Any

from mgce_ray.api.arguments import fitter
from mgce_ray.api.results import warn_of_caveats
from mgce_ray.capability.analysis.profiles import capability_profile
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.common.tracking_events import emit
from mgce_ray.fitting.model_folder import model_destination
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.table_files import TableSource
from mgce_ray.tracking import tracked
from mgce_ray.workflows.score_sources import read_sources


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
    warn_of_caveats(fitted)
    return fitted
