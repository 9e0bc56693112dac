"""`fit`: a capability model from a table of scores."""

from collections.abc import Sequence

from mgce_ray.api.shared_options import fitter
from mgce_ray.api.write_results import warn_of_caveats
from mgce_ray.capability.analysis.profiles import capability_profile
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.model import DEFAULT_MODEL, Ability, CapabilityModel
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.common.tracking_events import emit
from mgce_ray.fitting.model_folder import model_destination
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.table_files import TableSource
from mgce_ray.tracking import tracked
from mgce_ray.workflows.scenario_embeddings import Embed
from mgce_ray.workflows.score_sources import read_sources


def fit(
    scores: TableSource,
    out: PathLike | None = None,
    *,
    model: str = DEFAULT_MODEL,
    tags: TableSource | None = None,
    scenarios: TableSource | None = None,
    score: str = "score",
    environment: str | None = None,
    bounds: Sequence[float] | None = None,
    lower_is_better: bool = False,
    embed: Embed = None,
    endpoint: str | None = None,
    situation_model: str | None = None,
    strategy: str | None = None,
    scenario: str | None = None,
    run: str | None = None,
    environment_column: str | None = None,
    wide: str | None = None,
    columns: Sequence[str] | str | None = None,
    step_column: str | None = None,
    step: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    wandb: str | None = None,
) -> CapabilityModel:
    """Fit a capability model to a table of scores.

    The model learns from the unshifted environment. Scores in any other become the trials of a known shift.

    Args:
        scores: a DataFrame or file with the columns `strategy`, `scenario` and `score`; or a run folder.
        out: a folder to save the model in.
        model: "mgce-gp"; the paper's "mgce"; or a baseline: "svd", "pmf", "irt", "mirt", "dina", "neuralcdm",
            "unchanged", "anchor", "delta" or "half-delta".
        tags: a table with the columns `scenario` and `capability`. Without one there is a single capability.
        scenarios: a table of each `scenario`'s parameters, and optionally its `description` and `image`.
        score: the column that holds the score.
        environment: the name of the unshifted environment. By default "base", or the table's only one.
        bounds: the lowest and the highest possible score. By default the table's own, or else the range seen.
        lower_is_better: whether the score is a cost.
        embed: what describes a scenario: any of "parameters" (the default), "image", "text" and "situation"; or a
            dict like a study's `embed`.
        endpoint: the URL of an OpenAI-compatible API that describes situations, in place of a local model.
        situation_model: the name of the model that describes situations.
        strategy: the column that names the strategy, if it is not called `strategy`.
        scenario: the column that names the scenario, if it is not called `scenario`.
        run: the column that names the training run, if it is not called `run`. By default a `seed` column does,
            unless each seed has a single episode. "none" reads every row as an episode.
        environment_column: the column that names the shift, if it is not called `environment`.
        wide: for a table with a column per strategy or per scenario, what its rows are: "scenario" or "strategy".
        columns: those of a wide table that hold scores, in a list or separated by commas: names, patterns such as
            "ppo*", or a range "FIRST:LAST". By default all but text, summaries, and facts such as a model's size.
        step_column: the column of training steps. By default `step`, or one such as `timesteps` or `epoch` that
            varies within a run. "none" averages a run's rows.
        step: use each run's last training step at or before this one. By default its final score.
        seed: of the fit.
        workers: fit on this many Ray Train workers. By default the fit runs in this process.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.
        wandb: a Weights & Biases project to track the fit in.

    Returns:
        The model, with the methods `profile`, `predict`, `plan` and `save`. Its `validation` has the normalised
        errors on held-out cells.

    Raises:
        UserError: if a table cannot be read, has fewer than three strategies, or has a score outside of `bounds`.

    Example:
        >>> import mgce_ray
        >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> model = mgce_ray.fit(scores, tags=tags)
        >>> model
        <mgce-gp model ...>
        >>> list(model.validation)
        ['cells', 'mae', 'rmse', 'error_90']
    """
    model_class, destination = choose(model, CAPABILITY_MODELS), None if out is None else model_destination(out)
    layout = ScoreLayout(strategy, scenario, run, environment_column, wide, step_column, columns)
    cells, to_dataset = read_sources(
        scores, tags=tags, scenarios=scenarios, score=score, environment=environment, bounds=bounds,
        lower_is_better=lower_is_better, embed=embed, endpoint=endpoint, situation_model=situation_model,
        layout=layout, step=step, workers=workers, address=address,
    )  # fmt: skip
    dataset = to_dataset(cells)
    if tags is None and dataset.tags.shape[1] == 1:
        log.warning("No scenario has capability tags, so there is a single capability, %r.", dataset.capabilities[0])
    with tracked(wandb, "fit", {"model": model, "seed": seed, "score": dataset.column, "cells": len(cells)}):
        with fitter(workers, address) as fit_jobs:
            fitted = model_class.fit(dataset, fit_jobs, seed)
        if destination:
            fitted.save(destination)
        if wandb:
            emit({"model": fitted, "profile": capability_profile(fitted) if fitted.can(Ability.PROFILES) else None})
    warn_of_caveats(fitted)
    return fitted
