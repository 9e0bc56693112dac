"""Each strategy's mean normalised score in each capability's scenarios, with a margin that rests on its own runs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.capability.score_noise import rare_outcome_margin
from mgce_ray.common.intervals import Z
from mgce_ray.statistics.means import GroupedMeans, Variance

CONFIDENCE = 0.9


class ExpectedScores(NamedTuple):
    """Each is [strategy, capability]."""

    mean: np.ndarray
    margin: np.ndarray  # half the width of the 90% interval
    run_margin: np.ndarray  # that of the measured cells alone, for a strategy with training runs; 0 for any other


def expected_scores(model: CapabilityModel) -> ExpectedScores:
    dataset, shares = model.dataset, model.dataset.tags / model.dataset.tags.sum(0)
    # The errors of single measurements are taken to be independent, and those of predicted cells fully correlated.
    measured = _variance_between_runs(dataset).plus(Variance.of(_single_run_variance(model) @ shares**2, np.inf))
    deviation = np.zeros(model.measured.shape)
    if not model.measured.all():
        deviation[~model.measured] = np.sqrt(model.estimate(Cells.where(~model.measured))[1])
    margin = measured.plus(Variance.of(np.square(deviation @ shares), np.inf)).margin(CONFIDENCE)
    cells = dataset.cells_in(dataset.base)
    j, episodes = cells["j"].to_numpy(), cells["episodes"].to_numpy()
    stderr, tags = cells["stderr"].to_numpy() / dataset.span(j), dataset.tags.astype(float)
    for i, rows in enumerate(np.split(np.argsort(cells["i"].to_numpy()), model.measured.sum(1).cumsum()[:-1])):
        margin[i] = np.maximum(margin[i], rare_outcome_margin(stderr[rows], episodes[rows], tags[j[rows]]))
    run_margin = np.where(dataset.has_runs[:, None], measured.margin(CONFIDENCE), 0)
    return ExpectedScores(model.base_scores @ shares, margin, run_margin)


def _variance_between_runs(dataset: ScoreDataset) -> Variance:
    """[strategy, capability]: the part that comes from the cells with several runs, as `stats` estimates it."""
    value, own_variance = np.zeros((2, len(dataset.strategies), len(dataset.capabilities)))
    i, j, run = dataset.runs[:, :3].T.astype(int)
    score = dataset.normalised(dataset.runs[:, 3], j)
    runs = pd.DataFrame({"i": i, "scenario": j, "run": run, "score": score})
    for k, tagged in enumerate(dataset.tags.T):
        if len(rows := runs[tagged[j]].assign(error=0.0, freedom=1, predicted=False)):
            means = GroupedMeans(rows, ["i"])
            variance, strategies = means.estimate()[1], means.keys["i"].to_numpy()
            share = rows.groupby("i")["scenario"].nunique()[strategies].to_numpy() / tagged.sum()
            value[strategies, k] = share**2 * variance.value
            own_variance[strategies, k] = share**4 * variance.own_variance
    return Variance(value, own_variance)


def _single_run_variance(model: CapabilityModel) -> np.ndarray:
    """[strategy, scenario], normalised: of the measured cells that have one run, and 0 elsewhere.

    A strategy with several runs in other cells varies here as it does there. Unknown noise gets the held-out error.
    """
    dataset, (variance, runs) = model.dataset, np.zeros((2, *model.measured.shape))
    cells = dataset.cells_in(dataset.base)
    i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
    np.add.at(runs, tuple(dataset.runs[:, :2].T.astype(int)), 1)
    stated, borrowed = ((table["stderr"] / dataset.span(j)) ** 2 for table in (cells, dataset.standard_errors(cells)))
    of_one_run = (stated * runs[i, j]).where(runs[i, j] > 0).groupby(i).transform("mean")
    unknown = (model.validation.get("error_90", np.nan) / Z) ** 2
    variance[i, j] = np.where(dataset.has_runs[i], np.fmax(stated, of_one_run), borrowed.fillna(unknown))
    return np.where(runs > 0, 0, variance)
