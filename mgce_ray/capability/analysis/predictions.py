"""Every cell's score with a 90% interval: measured where it was played, predicted where it was not."""

from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import special

from mgce_ray.capability.ability_protocols import methods_for
from mgce_ray.capability.analysis.new_strategies import Probes, place
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.errors import UserError
from mgce_ray.common.intervals import Z
from mgce_ray.common.log import log
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.tables.score_tables import CELL

COLUMNS = [*CELL, "score", "low", "high", "source"]
UNNAMED_SHIFT = "shift"  # the environment of trials that name none
NORMAL_FREEDOM = 10**6  # with this many degrees of freedom, Student's interval is the normal one
M = TypeVar("M", bound=CapabilityModel)


def with_trials(model: M, trials: pd.DataFrame) -> tuple[M, list[str]]:
    """A copy of the model that has these trials, and the names of their environments."""
    shifted = trials[trials["environment"] != model.dataset.base]
    if shifted.empty:
        raise UserError(
            f"{trials.attrs['source']}: every trial is in {model.dataset.base!r}, the environment that the model "
            "was fitted to. Give the new environment's name in the environment column."
        )
    known = model.dataset.cells[model.dataset.cells["environment"].isin(shifted["environment"])]
    if dropped := len(known.merge(shifted[CELL], how="left_anti", on=CELL)):
        log.warning("The trials replace the model's own, %d cells of which they lack. To use both, give both.", dropped)
    return model.with_shifts(shifted), list(shifted["environment"].unique())


def known_environments(dataset: ScoreDataset) -> list[str]:
    """Those that have scores. Nothing can be said of a shift in which no trial was played."""
    return [name for name in dataset.environments if len(dataset.cells_in(name))]


def predict_cells(model: CapabilityModel, environments: list[str] | None = None) -> pd.DataFrame:
    with one_blas_thread():
        tables = [_environment_cells(model, name) for name in environments or known_environments(model.dataset)]
    return pd.concat(tables, ignore_index=True)


def predict_new_strategies(
    model: CapabilityModel, probes: Probes, source: str, environments: list[str] | None = None
) -> pd.DataFrame:
    """New strategies' cells. Each is predicted as if it were the only new one."""
    dataset, tables = model.dataset, []
    with one_blas_thread():
        for new in place(model, probes, source):
            for environment in environments or known_environments(dataset):
                j = np.flatnonzero(dataset.wanted(environment)[0])
                estimate = new.placement.estimate(j, environment)
                tables.append(predicted_cells(dataset, new.name, j, environment, *estimate))
    return pd.concat(tables, ignore_index=True)


def measured_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Student's intervals for cells as `read_scores` gives them. They are empty where the error is unknown."""
    half_width = special.stdtrit(cells["freedom"].astype(float), 0.95) * cells["stderr"]
    # A bounded score that came out the same every time may still differ in a share of episodes too small to see.
    rare_outcomes = (1 - 0.05 ** (1 / cells["episodes"])) * (cells["scale_high"] - cells["scale_low"])
    half_width = half_width.mask((half_width == 0) & rare_outcomes.notna(), rare_outcomes)
    low, high = ((cells["score"] + r).clip(cells["scale_low"], cells["scale_high"]) for r in (-half_width, half_width))
    return cells.assign(low=low, high=high, source="measured")[COLUMNS]


def predicted_cells(
    dataset: ScoreDataset, strategy: object, j: np.ndarray, environment: str, mean: np.ndarray, variance: np.ndarray
) -> pd.DataFrame:
    mean, half_width = dataset.clipped(mean, j), Z * np.sqrt(variance) * np.sign(dataset.span(j))
    score, low, high = (dataset.in_units(dataset.clipped(mean + r, j), j) for r in (0, -half_width, half_width))
    values = [strategy, dataset.scale.index[j], environment, score, low, high, "predicted"]
    return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))


def _environment_cells(model: CapabilityModel, environment: str) -> pd.DataFrame:
    dataset = model.dataset
    trials = None if environment == dataset.base else dataset.cells_in(environment)
    played = dataset.standard_errors(dataset.cells_in(environment))
    to_predict = dataset.wanted(environment)
    to_predict[played["i"], played["j"]] = True
    if trials is not None and model.can(Ability.JOINT_SHIFT_POSTERIOR):
        # For a cell with only a few episodes, the posterior given all trials is better than the cell's own mean.
        posterior = methods_for(model, Ability.JOINT_SHIFT_POSTERIOR).shift_posterior(environment)
        played = played[posterior.conclusive().loc[played.index]]
    to_predict[played["i"], played["j"]] = False
    # With no replicate anywhere, the model's own error is the only bound that the data put on their noise.
    j, unknown = played["j"].to_numpy(), played["stderr"].isna()
    noise = model.validation.get("error_90", np.nan) / Z * np.abs(dataset.span(j))
    bounds = dataset.scale[["low", "high"]].where(dataset.scale["declared"], axis=0).to_numpy()[j]
    bounded = played.assign(
        stderr=played["stderr"].mask(unknown, noise), freedom=played["freedom"].mask(unknown, NORMAL_FREEDOM),
        scale_low=bounds[:, 0], scale_high=bounds[:, 1],
    )  # fmt: skip
    parts, cells = [measured_cells(bounded)], Cells.where(to_predict)
    if to_predict.any():
        names = pd.Index(dataset.strategies)[cells.i]
        parts.append(predicted_cells(dataset, names, cells.j, environment, *model.estimate(cells, trials)))
    order = np.lexsort((np.append(j, cells.j), np.append(played["i"], cells.i)))
    return pd.concat([part for part in parts if len(part)]).iloc[order]
