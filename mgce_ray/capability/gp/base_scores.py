"""Estimates the missing cells of the base environment's table from the measured ones.

Gaussian processes are fitted to a few views of the table. Held-out cells weigh the views and calibrate the
intervals. docs/models.md has the equations.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mgce_ray.capability.gp.column_gp import ColumnGp
from mgce_ray.capability.gp.coregional_gp import CoregionalGp
from mgce_ray.capability.gp.scenario_kernels import scenario_kernels, scenario_order
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.intervals import Z

MAX_COLUMNS_PER_ROW = 3  # with more, the rows cannot show the covariance between the columns
MAX_SIZE_RATIO = 10  # scenarios whose scores differ more in size cannot share a scale
LOGIT_MARGIN = 0.05  # the logit's ends lie this share of the range beyond the scores seen
FOLDS, HELD_FOLDS, ENOUGH_HELD_CELLS = 10, 4, 1500  # four tenths are held out in turn, or fewer in a large table
BLENDS = 2000  # draws from the prior of the views' shares
PRIOR_HELD_CELLS = 20  # in the calibration, the model's own variance counts as this many held-out cells
CELLS_AT_A_BOUND = 3  # an extreme score that so many cells reach is a bound


@dataclass(frozen=True)
class ScoreEstimates:
    """[strategy, scenario] normalised scores, and the variance of each. A measured cell has its measured score."""

    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class View:
    """One way to lay out the table, and the process that fills it."""

    gp: ColumnGp | CoregionalGp
    by_scenario: bool  # the rows are the scenarios, so the covariance is learnt between strategies; or the reverse
    axis: int | None  # 0 standardises each scenario alone, and None all of them together
    bounded: bool  # the process sees logits, which suits scores that gather at a floor or a ceiling

    def fill(self, table: np.ndarray, noise: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[mean and variance, wanted cell]."""
        if not self.bounded:
            return self._fill(table, noise, wanted)[:, wanted]
        centre, unit = _standard_scale(table, self.axis)
        low, high = np.fmin.reduce(table, self.axis), np.fmax.reduce(table, self.axis)
        middle = np.where(np.isnan(low), centre, (low + high) / 2)
        width = np.fmax(high - low, unit) * (1 + 2 * LOGIT_MARGIN)
        share = 0.5 + (table - middle) / width
        mean, variance = self._fill(logit(share), np.nan_to_num(noise / (width * share * (1 - share)) ** 2), wanted)
        below, median, above = (middle + width * (expit(mean + z * np.sqrt(variance)) - 0.5) for z in (-1, 0, 1))
        return np.stack([median, ((above - below) / 2) ** 2])[:, wanted]

    def _fill(self, table: np.ndarray, noise: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        centre, unit = _standard_scale(table, self.axis)
        given = (table - centre) / unit, noise / unit**2, wanted
        mean, variance = self.gp.fill(*(x.T for x in given)).mT if self.by_scenario else self.gp.fill(*given)
        return np.stack([centre + unit * mean, unit**2 * variance])


class BaseTable:
    """The measured cells as arrays, with higher scores better and NaN in the gaps, and the views that suit them."""

    def __init__(self, dataset: ScoreDataset) -> None:
        self.dataset, cells = dataset, dataset.standard_errors(dataset.cells_in(dataset.base))
        shape, (i, j) = (len(dataset.strategies), len(dataset.scenarios)), cells[["i", "j"]].to_numpy().T
        self.scores, self.noise = np.full(shape, np.nan), np.zeros(shape)  # both normalised
        self.scores[i, j] = dataset.normalised(cells["score"].to_numpy(), j)
        self.noise[i, j] = np.nan_to_num(cells["stderr"].to_numpy() / dataset.span(j)) ** 2
        self.seen, comparable = ~np.isnan(self.scores), _comparable(dataset)
        # The views see `offset + gain × normalised`: the scores' own units, where scenarios could share those.
        span, raw = dataset.span(slice(None)), comparable & ~dataset.declared
        self.gain = np.where(raw, np.abs(span), 1)
        self.offset = np.where(raw, np.sign(span) * dataset.in_units(0.0, np.arange(shape[1])), 0)
        self.views = _views(dataset, comparable)

    def predict(self, given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[normalised mean and variance, view, wanted cell], from the `given` cells alone."""
        table, j = np.where(given, self.offset + self.gain * self.scores, np.nan), np.nonzero(wanted)[1]
        drift, drift_variance = _drift(table, self.dataset.drifts)
        filled = np.stack([view.fill(table - drift, self.noise * self.gain**2, wanted) for view in self.views], 1)
        mean, variance = filled[0] + drift[wanted], filled[1] + drift_variance[wanted]
        low, high = (
            end if (table == end).sum() >= CELLS_AT_A_BOUND else beyond
            for end, beyond in ((np.nanmin(table), -np.inf), (np.nanmax(table), np.inf))
        )
        mean = self.dataset.clipped((mean.clip(low, high) - self.offset[j]) / self.gain[j], j)
        return np.stack([mean, variance / self.gain[j] ** 2])

    def held_out(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Masks of disjoint folds of the measured cells."""
        count, fold = self.seen.sum(), np.full(self.seen.shape, -1)
        size = min(math.ceil(count / FOLDS), ENOUGH_HELD_CELLS)
        fold[self.seen] = rng.permutation(count) // size
        return [fold == n for n in range(HELD_FOLDS) if n * size < min(count, ENOUGH_HELD_CELLS)]


def estimate_base_scores(dataset: ScoreDataset, seed: int) -> tuple[ScoreEstimates, np.ndarray]:
    """Every cell of the base environment, and the normalised errors of held-out cells."""
    table, rng = BaseTable(dataset), np.random.default_rng(seed)
    folds, gaps = table.held_out(rng), ~table.seen
    means, variances = np.concatenate([table.predict(table.seen & ~held, held) for held in folds], 2)
    i, j = np.hstack([np.nonzero(held) for held in folds])
    # A range that is narrow by chance must not make its scenario's errors count for more than the others'.
    importance = np.minimum(table.gain[j] / np.median(table.gain), 1)
    shares = _shares((means - table.scores[i, j]) * importance, rng)
    errors = shares @ means - table.scores[i, j]
    z = np.abs(errors) / np.sqrt(shares @ variances + table.noise[i, j] + 1e-12)
    stretch = (len(z) * np.quantile(z, 0.9) / Z + PRIOR_HELD_CELLS) / (len(z) + PRIOR_HELD_CELLS)
    estimates = ScoreEstimates(table.scores.copy(), table.noise.copy())
    if gaps.any():
        mean, variance = shares @ table.predict(table.seen, gaps)
        # The calibration vouches for intervals around a measurement, so they include the scenario's usual noise.
        usual_noise = table.noise.mean(0, where=table.seen)[np.nonzero(gaps)[1]]
        estimates.mean[gaps], estimates.variance[gaps] = mean, stretch**2 * (variance + usual_noise)
    return estimates, errors


def _views(dataset: ScoreDataset, comparable: bool) -> list[View]:
    """Along each side that the table supports, on each scale that suits it, with and without the logit."""
    strategies, scenarios = len(dataset.strategies), len(dataset.scenarios)
    kernels, order, views = scenario_kernels(dataset), scenario_order(dataset), []
    for bounded in (False, True):
        if scenarios <= MAX_COLUMNS_PER_ROW * strategies:
            views.append(View(ColumnGp(standardised_rows=False), False, 0, bounded))
        if strategies <= MAX_COLUMNS_PER_ROW * scenarios:
            for axis in (0, None) if comparable else (0,):
                views.append(View(ColumnGp(axis == 0, kernels, order if kernels else None), True, axis, bounded))
                if kernels:
                    views.append(View(CoregionalGp(axis == 0, kernels, order), True, axis, bounded))
    return views


def _shares(errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The posterior mean of the views' shares, given their [view, cell] errors: Jeffreys' prior, Laplace errors."""
    blends = rng.dirichlet(np.full(len(errors), 0.5), BLENDS)
    error = np.array([np.abs(blend @ errors).mean() for blend in blends]) + 1e-12
    return np.average(blends, 0, (error.min() / error) ** errors.shape[1])


def _comparable(dataset: ScoreDataset) -> bool:
    """Whether the scenarios could share a scale. Where some score in thousands, it would swamp the others."""
    sizes = dataset.scale[["low", "high"]].abs().max(axis=1).where(~dataset.declared, 1)
    sizes = sizes[sizes > 0]
    return sizes.empty or max(sizes.quantile(0.9) / sizes.quantile(0.1), sizes.max() / sizes.median()) < MAX_SIZE_RATIO


def _standard_scale(table: np.ndarray, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation along `axis`. The median variance counts as one more score, for lines with few."""
    count = np.sum(~np.isnan(table), axis)
    centre = np.where(count > 0, np.nansum(table, axis) / np.maximum(count, 1), np.nanmean(table))
    count = np.maximum(count, 1)
    squares = np.nansum((table - centre) ** 2, axis)
    usual = np.median((squares / count)[squares > 0]) if squares.any() else 1.0
    return centre, np.sqrt((squares + usual) / count)


def _drift(table: np.ndarray, patterns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A ladder's trend by least squares, since any shrinkage would add up along the chain, and its variance."""
    seen, drift, variance = ~np.isnan(table), np.zeros(table.shape), np.zeros(table.shape)
    y = table[seen] - table[seen].mean()
    for pattern in patterns:
        drift += pattern * (y @ pattern[seen]) / np.square(pattern[seen]).sum()
        variance += pattern**2 / len(y)
    # Nothing shows that the trend goes on beyond the measured cells: scores may level off.
    beyond = np.maximum(np.abs(drift) - np.abs(drift[seen]).max(), 0)
    return drift, variance * (y - drift[seen]).var() + (beyond / 2) ** 2
