"""The Gaussian process that estimates every cell of the base environment from the measured ones.

The kernel is a sum of products: a kernel between scenarios, times a learnt covariance between strategies.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from mgce_ray.capability.gp.inference import Posterior
from mgce_ray.capability.gp.kernels import Cells, Factor, Kernel, Term, identity
from mgce_ray.capability.gp.scenario_kernels import scenario_kernels, scenario_order
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.intervals import Z
from mgce_ray.common.svd import main_axes
from mgce_ray.fitting.fit_loop import FitJob, Learner, Weights

FOLDS, MEMBERS = 8, 3  # each member learns its covariances without one fold, and is judged on it
RANK = 12
STEPS = 120
MIXING = 4.0  # the weight of the prior that keeps the directions apart
SAMPLE_CELLS, SAMPLE_STRATEGIES, SAMPLES = 256, 24, 24
JUDGED_CELLS = 1500
AT_A_BOUND = 3
DRIFT = 1.0  # each one's prior variance, as a share of the measured scores'
GAINS = (1.0, 1.05, 1.1, 1.15, 1.2)


@dataclass(frozen=True)
class ScoreEstimates:
    """[strategy, scenario] normalised scores, with the noise taken out, and the variance of each."""

    mean: np.ndarray
    variance: np.ndarray


class Covariances(Learner):
    """For each scenario kernel, a covariance between strategies: shared, along the table's main axes, and private."""

    def __init__(self, likenesses: int, rank: int, cells: int) -> None:
        super().__init__()
        self.cells, start = cells, (0.3 / likenesses) ** 0.5
        self.log_scales = nn.Parameter(torch.full((likenesses, 3), start).log())
        self.mixing = nn.Parameter(torch.eye(rank + 1).repeat(likenesses, 1, 1))

    def loadings(self, directions: Tensor) -> tuple[Tensor, Tensor]:
        """[..., likeness, strategy, feature], and each likeness's variance of a strategy's own."""
        shared, along, own = self.log_scales.exp().T
        features = torch.cat([torch.ones_like(directions[..., :1]), directions], -1)[..., None, :, :]
        scales = torch.cat([shared[:, None], along[:, None].expand(-1, directions.shape[-1])], 1)
        return features * scales[:, None] @ self.mixing, own.square()

    def losses(self, *batch: Tensor) -> Tensor:
        """Minus the log likelihood per cell, and the prior. Strategies and scenarios are numbered within a sample."""
        directions, alike, i, j, y, noise = batch
        loadings, own = self.loadings(directions)
        strategies = loadings @ loadings.mT + own[:, None, None] * torch.eye(directions.shape[1], device=y.device)
        costs = []
        for n in range(len(y)):
            parts = strategies[n][:, i[n]][:, :, i[n]] * alike[n][:, j[n]][:, :, j[n]]
            covariance = parts.sum(0) + torch.diag(noise[n] + 1e-3)
            with torch.no_grad():  # the likelihood's gradient in closed form is several times cheaper
                inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.double())).float()
                alpha = inverse @ y[n]
            costs.append(0.5 * ((inverse - alpha.outer(alpha)) * covariance).sum() / len(alpha))
        moved = (self.mixing - torch.eye(self.mixing.shape[1], device=y.device)).square().sum()
        return torch.stack(costs) + (MIXING * moved + 0.1 * (self.log_scales + 1.5).square().sum()) / self.cells


class Member:
    """The process on one scale: each scenario's `own` range, or one for all."""

    def __init__(self, dataset: ScoreDataset, cells: pd.DataFrame, own: bool) -> None:
        self.dataset, self.order = dataset, scenario_order(dataset)
        count, self.seen = len(dataset.scenarios), Cells(cells["i"].to_numpy(), cells["j"].to_numpy())
        self.scenario_kernels = [Factor("same", "j", np.zeros(count)), *scenario_kernels(dataset), identity("j", count)]
        self.centre, self.unit = _scale(dataset, cells, own)
        self.y = (cells["score"].to_numpy() - self.centre[self.seen.j]) / self.unit[self.seen.j]
        # Any shrinking of these would add up along a chain, so they are taken out first, at their full size.
        self.drifts = [(pattern, self.y @ pattern[self.seen] / len(self.y)) for pattern in dataset.drifts]
        self.y = self.y - self._drift(self.seen)
        self.noise = np.nan_to_num(cells["stderr"].to_numpy() / self.unit[self.seen.j]) ** 2

    def job(self, rng: np.random.Generator) -> FitJob:
        self.directions = _directions(self.seen, self.y, (len(self.dataset.strategies), len(self.order)))
        rows = [self._sample(rng) for _ in range(SAMPLES if len(self.y) > SAMPLE_CELLS else 1)]
        size, widest = min(len(row[2]) for row in rows), max(row[1].shape[1] for row in rows)
        padded = [
            (directions, np.pad(alike, [(0, 0), *[(0, widest - alike.shape[1])] * 2]), *(c[:size] for c in by_cell))
            for directions, alike, *by_cell in rows
        ]
        columns = (torch.tensor(np.stack(column)) for column in zip(*padded, strict=True))
        self.learner = Covariances(len(self.scenario_kernels), self.directions.shape[1], len(self.y))
        tensors = tuple(column.float() if column.is_floating_point() else column for column in columns)
        return FitJob(self.learner, tensors, steps=STEPS if len(rows) > 1 else 60, batch_size=1, peak_learning_rate=0.1)

    def terms(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        loadings, own = self.learner.load(weights).loadings(torch.tensor(self.directions).float())
        return loadings.numpy().astype(float), own.numpy().astype(float)

    def predict(self, learnt: list[tuple[np.ndarray, np.ndarray]], cells: Cells) -> np.ndarray:
        """[mean and variance, cell], normalised, under the mean of the `learnt` covariances."""
        loadings = np.concatenate([part for part, _ in learnt], 2) / np.sqrt(len(learnt))
        itself, terms = identity("i", loadings.shape[1]), []
        for alike, features, own in zip(
            self.scenario_kernels, loadings, np.mean([own for _, own in learnt], 0), strict=True
        ):
            terms += [Term(1.0, (Factor("dot", "i", features), alike)), Term(own, (itself, alike))]
        # Held-out cells lie among the measured ones, so they cannot tell how large these are.
        terms += [Term(DRIFT, (Factor("dot", "ij", pattern),)) for pattern in self.dataset.drifts]
        mean, variance = Posterior(Kernel(terms), self.seen, self.y, self.noise, self.order).at(cells)
        unit, dataset, drift = self.unit[cells.j], self.dataset, self._drift(cells)
        # Nothing shows that a drift goes on beyond the measured cells: scores may level off.
        variance += (np.maximum(np.abs(drift) - np.abs(self._drift(self.seen)).max(), 0) / 2) ** 2
        normalised = dataset.normalised(self.centre[cells.j] + (mean + drift) * unit, cells.j)
        return np.stack([normalised, variance * (unit / dataset.span(cells.j)) ** 2])

    def _drift(self, cells: Cells) -> np.ndarray | float:
        return sum(size * pattern[cells] for pattern, size in self.drifts)

    def _sample(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """A few strategies, in runs of like scenarios."""
        first = self.seen.i[rng.integers(len(self.y))]
        others = rng.permutation(np.delete(np.arange(len(self.directions)), first))
        chosen = np.sort(np.append(others[: SAMPLE_STRATEGIES - 1], first))
        rows = np.flatnonzero(np.isin(self.seen.i, chosen))
        run = max(SAMPLE_CELLS // len(chosen) // 3, 1)
        runs = (self.order + rng.integers(run)) // run
        place = rng.permutation(runs.max() + 1)[runs] * len(self.order) + self.order
        rows = rows[np.argsort(place[self.seen.j[rows]], kind="stable")[:SAMPLE_CELLS]]
        scenarios, j = np.unique(self.seen.j[rows], return_inverse=True)
        alike = np.stack([factor.compare(*[factor.values[scenarios]] * 2) for factor in self.scenario_kernels])
        i = np.searchsorted(chosen, self.seen.i[rows])
        return self.directions[chosen], alike.astype(float), i, j, self.y[rows], self.noise[rows]


class BaseScoreFit:
    """`jobs` are for a fitter, and `finish` takes their weights."""

    def __init__(self, dataset: ScoreDataset, seed: int) -> None:
        self.dataset, rng = dataset, np.random.default_rng(seed)
        self.cells = dataset.standard_errors(dataset.cells_in(dataset.base))
        self.fold = rng.permutation(len(self.cells)) % FOLDS
        scales = [False, True] if _comparable(dataset) else [True]
        self.members = {
            own: [Member(dataset, self.cells[self.fold != n], own) for n in range(MEMBERS)] for own in scales
        }
        self.jobs = [member.job(rng) for members in self.members.values() for member in members]

    def finish(self, weights: list[Weights]) -> tuple[ScoreEstimates, np.ndarray]:
        """The table, and the errors of held-out cells."""
        dataset, cells, remaining = self.dataset, self.cells, iter(weights)
        learnt = {own: [member.terms(next(remaining)) for member in members] for own, members in self.members.items()}
        share, gain, stretch, errors = self._blend(learnt)
        i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
        table = np.zeros((2, len(dataset.strategies), len(dataset.scenarios)))
        table[0, i, j] = dataset.normalised(cells["score"].to_numpy(), j)
        unknown = np.ones(table.shape[1:], bool)
        unknown[i, j] = cells["stderr"] > 0
        wanted = Cells.where(unknown)
        table[:, unknown] = sum(
            part * Member(dataset, cells, own).predict(learnt[own], wanted) for own, part in share.items() if part
        )
        noise, (measured, own) = np.nan_to_num(self._noise(cells)), table[:, i, j]
        table[0] = self._sharpened(table[0], np.arange(table.shape[2]), gain)
        table[0, i, j] = dataset.clipped(measured, j)
        # The held-out cells vouch for intervals around a measurement, noise and all.
        table[1] = stretch**2 * (table[1] + np.bincount(j, noise) / np.bincount(j))
        # Strategies meet the same starts, so much of a cell's noise is shared, and cannot be averaged away.
        table[1, i, j] = np.maximum(own, 0.7 * noise)
        return ScoreEstimates(*table), errors

    def _blend(self, learnt: dict[bool, list]) -> tuple[dict[bool, float], float, float, np.ndarray]:
        """By the held-out cells: each scale's share, the gain, the factor that makes 90% intervals hold 90%, and the
        errors.
        """
        by_scenario = self.cells.assign(fold=self.fold).sort_values("j", key=lambda j: j * 0.6180339887 % 1)
        held = [by_scenario[by_scenario["fold"] == n][: JUDGED_CELLS // MEMBERS] for n in range(MEMBERS)]
        by_scale = [
            np.hstack(
                [
                    member.predict([terms], Cells(cells["i"].to_numpy(), cells["j"].to_numpy()))
                    for member, terms, cells in zip(self.members[own], learnt[own], held, strict=True)
                ]
            )
            for own in self.members
        ]
        shared, own = by_scale[0], by_scale[-1]
        judged = pd.concat(held)
        truth = self.dataset.normalised(judged["score"].to_numpy(), judged["j"].to_numpy())
        # A range that is narrow by chance must not make its scenario's errors count for more than the others'.
        span = np.abs(self.dataset.span(judged["j"].to_numpy()))
        weight = np.where(self.dataset.declared[judged["j"]], 1, np.minimum(span / np.median(span), 1))
        share = min(
            np.linspace(1, 0, 5) if len(by_scale) > 1 else [1.0],
            key=lambda s: weight @ np.abs((1 - s) * shared[0] + s * own[0] - truth),
        )
        (mean, variance), j = (1 - share) * shared + share * own, judged["j"].to_numpy()
        # With few cells to go by, a gain must earn its place.
        gain = min(
            GAINS, key=lambda g: weight @ np.abs(self._sharpened(mean, j, g) - truth) * (1 + 30 * (g - 1) / len(j))
        )
        mean = self._sharpened(mean, j, gain)
        z = np.abs(mean - truth) / np.sqrt(variance + np.nan_to_num(self._noise(judged)) + 1e-12)
        # A few held-out cells say little, so the model's own word counts for twenty.
        stretch = (len(z) * np.quantile(z, 0.9) / Z + 20) / (len(z) + 20)
        return {False: 1 - share, True: share}, gain, stretch, mean - truth

    def _sharpened(self, normalised: np.ndarray, j: np.ndarray, gain: float) -> np.ndarray:
        """Where scores gather at the two ends, the likeliest lies farther out than the mean; but not past them all."""
        dataset, scores = self.dataset, self.cells["score"]
        mean, sharp = (dataset.in_units(0.5 + g * (normalised - 0.5), j) for g in (1, gain))
        # An end that several cells reach is a bound. Past another, the mean itself may lie.
        low, high = (
            end if (scores == end).sum() >= AT_A_BOUND else farther(end, mean)
            for end, farther in ((scores.min(), np.minimum), (scores.max(), np.maximum))
        )
        sharp = sharp.clip(low, high)
        return dataset.clipped(dataset.normalised(sharp, j), j)

    def _noise(self, cells: pd.DataFrame) -> np.ndarray:
        return (cells["stderr"].to_numpy() / self.dataset.span(cells["j"].to_numpy())) ** 2


def _comparable(dataset: ScoreDataset) -> bool:
    """Whether the scenarios could share a scale. Where some score in thousands, it would swamp the others."""
    sizes = dataset.scale[["low", "high"]].abs().max(axis=1)[~dataset.declared]
    sizes = sizes[sizes > 0]
    return sizes.empty or bool(sizes.quantile(0.9) < 10 * sizes.quantile(0.1) and sizes.max() < 10 * sizes.median())


def _scale(dataset: ScoreDataset, cells: pd.DataFrame, own: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each scenario's centre, and a signed unit in which the scores have a deviation of 1."""
    everywhere, j, scores = np.arange(len(dataset.scenarios)), cells["j"].to_numpy(), cells["score"].to_numpy()
    span = dataset.span(everywhere)
    centre = np.where(dataset.declared, dataset.in_units(0.5, everywhere), scores.mean())
    unit = np.where(dataset.declared, span, np.sign(span) * (np.ptp(scores) or 1))
    if own:
        centre, unit = _own_scale(Cells(cells["i"].to_numpy(), j), scores, dataset.in_units(0.5, everywhere), span)
    y = (scores - centre[j]) / unit[j]
    return centre + y.mean() * unit, unit * (y.std() or 1)


def _own_scale(seen: Cells, scores: np.ndarray, centre: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread that each scenario would show if every strategy had played it."""

    def by_scenario(values: np.ndarray) -> np.ndarray:
        return np.bincount(seen.j, values, len(span)) / np.maximum(count, 1)

    count = np.bincount(seen.j, minlength=len(span))
    mean = np.where(count > 0, by_scenario(scores), centre)
    spread = np.sqrt(by_scenario((scores - mean[seen.j]) ** 2))
    # A few scores hardly show a spread, so it leans on the usual one: for their size, or for any, whichever is less.
    size = np.abs(mean) + spread + 1e-9 * np.abs(span)
    usual = (
        np.minimum(size * np.median((spread / size)[spread > 0]), np.median(spread[spread > 0]))
        if spread.any()
        else size
    )
    skill, scatter = np.zeros(seen.i.max() + 1), np.ones(seen.i.max() + 1)
    for _ in range(4):
        present = by_scenario(skill[seen.i])
        expected = by_scenario((skill[seen.i] - present[seen.j]) ** 2 + scatter[seen.i] * (1 - 1 / count[seen.j]))
        unit = np.sign(span) * np.sqrt((count * spread**2 + usual**2) / (count * expected + 1))
        centre = mean - present * unit
        y, played = (scores - centre[seen.j]) / unit[seen.j], np.bincount(seen.i) + 1
        skill = np.bincount(seen.i, y) / played
        scatter = (np.bincount(seen.i, (y - skill[seen.i]) ** 2) + 1) / played
    return centre, unit


def _directions(seen: Cells, y: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """[strategy, direction]: the main ways in which the strategies differ, as long as they are strong."""
    column_mean = np.bincount(seen.j, y, shape[1]) / np.maximum(np.bincount(seen.j, minlength=shape[1]), 1)
    table = np.zeros(shape)
    for _ in range(5):
        table[seen] = y - column_mean[seen.j]
        left, strength, right = main_axes(table, RANK)
        table = left * np.maximum(strength - strength[-1], 0) @ right
    directions = left * strength
    return directions / (np.sqrt(np.square(directions).sum(1).mean()) or 1)
