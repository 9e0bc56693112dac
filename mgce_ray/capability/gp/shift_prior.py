"""The Gaussian process prior over how a shift changes each score, and the noise of its trials."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.base_scores import ScoreEstimates
from mgce_ray.capability.gp.kernels import Factor, Kernel, Term, identity, typical_distance
from mgce_ray.capability.gp.scenario_kernels import scenario_kernels, scenario_order
from mgce_ray.capability.score_dataset import ScoreDataset

# How large a cell's change is likely to be: powers of its scenario's range, its height, and its room to improve.
SIZINGS = ((0.5, 0.0, 0.0), (0.5, 0.0, 0.5), (0.25, 0.5, 0.25), (0.25, 0.75, 0.0), (1.0, 0.0, 0.0))
PRIOR_NOISE = 0.4  # of one episode, as a share of the range, where nothing shows it
DOUBT = 0.5  # the share of a base score's variance that is its own; the other terms take up the rest
PRIOR_CHANGE = 0.25  # of a typical scenario's range


@dataclass(frozen=True)
class ShiftPrior:
    """`base` may hold new strategies, after those of the dataset."""

    dataset: ScoreDataset
    base: ScoreEstimates

    def with_strategies(self, more: ScoreEstimates) -> "ShiftPrior":
        """A new strategy's base scores are estimates, so their whole variance is added."""
        mean, variance = (
            np.vstack([self.base.mean, more.mean]),
            np.vstack([self.base.variance, more.variance / DOUBT]),
        )
        joined = ShiftPrior(self.dataset, ScoreEstimates(mean, variance))
        # These two depend on the dataset alone.
        vars(joined).update(order=self.order, scenario_kernels=self.scenario_kernels)
        return joined

    def sizes(self, sizing: int) -> np.ndarray:
        """[strategy, scenario], normalised."""
        parts, common, typical = self._size_parts
        sizes = common * np.exp(np.tensordot(SIZINGS[sizing], parts, 1))
        return sizes / np.median(sizes[: self._count]) * typical

    def kernel(self, sizing: int, outlier_scale: np.ndarray | None = None) -> Kernel:
        """Of the change divided by the cell's size. `outlier_scale` scales what each scenario does alone."""
        mean, count, sizes = self.base.mean, self._count, self.sizes(sizing)
        comparable = mean if SIZINGS[sizing][0] == 1 else self._comparable
        level = self._standardised(comparable - comparable[:count].mean())
        standing = self._standardised((mean - mean[:count].mean(0)) / np.median(sizes[:count], 0))
        luck = self._standardised(standing - standing.mean(1, keepdims=True))
        profile = standing @ self._projection
        near = Factor("near", "ij", standing)
        similar = Factor("near", "i", 1.5 * profile / typical_distance(profile[:count]))
        strategy, scenario = identity("i", len(mean)), identity("j", mean.shape[1])
        alone = (scenario,) if outlier_scale is None else (scenario, Factor("dot", "j", outlier_scale))
        # Where scenarios move all strategies together, a shift is likely to as well.
        between, within = level[:count].mean(0).var(), level[:count].var(0).mean()
        apart = np.clip(2 * within / (between + 1e-9), 0.5, 20) ** 0.5
        lone = self._unlike_variants
        plain = [amount * self._size_parts[1] / sizes for amount in (1, self._comparable)]
        shares = [  # of the change's variance, before any trial
            # The same amount everywhere, and the same factor, in the scores' own units.
            *(
                (0.04 / apart, (Factor("dot", "ij", amount / np.sqrt(np.square(amount[:count]).mean() + 1e-12)),))
                for amount in plain
            ),
            (0.1 / apart, ()),
            (0.015 / apart, (Factor("dot", "ij", level),)),
            (0.05 / apart, (Factor("near", "ij", level),)),
            (0.02 * apart, (Factor("near", "ij", level), strategy)),
            (0.01, (Factor("dot", "ij", standing),)),
            (0.02, (Factor("dot", "ij", luck),)),
            (0.02 * apart, (strategy,)),
            (0.07 * apart, (similar,)),
            (0.07 * lone / apart, alone),
            (0.15 * lone / apart, (*alone, near)),
            (0.03 * lone * apart, (*alone, similar)),
            (0.08 * lone * apart, (*alone, strategy)),
        ]
        for alike in self.scenario_kernels:
            among = [(0.12, ()), (0.06, (near,)), (0.04, (similar,)), (0.02, (strategy,))]
            shares += [(share / len(self.scenario_kernels), (alike, *more)) for share, more in among]
        # What is not known of a base score is not known of the shifted one either, until a trial shows it.
        doubt = Term(DOUBT, (scenario, strategy, Factor("dot", "ij", np.sqrt(self.base.variance) / sizes)))
        return Kernel([*(Term(share * PRIOR_CHANGE**2, factors) for share, factors in shares), doubt])

    @cached_property
    def episode_variance(self) -> np.ndarray | None:
        """[2, strategy, scenario]: of one episode's normalised score, each cell's own and its scenario's mean.

        None if the base table does not tell.
        """
        base = self.dataset.cells_in(self.dataset.base).dropna(subset="stderr")
        own = (base["stderr"] / self.dataset.span(base["j"].to_numpy())) ** 2 * base["episodes"]
        if not own.any():
            return None
        pooled = own.groupby(base["j"]).mean().reindex(range(len(self.order)), fill_value=own.mean())
        variance = np.tile(0.9 * pooled.to_numpy() + 0.1 * own.mean(), (2, self._count, 1))
        trust = base["freedom"] / (base["freedom"] + 5)
        variance[0, base["i"], base["j"]] += trust * (own - variance[0, base["i"], base["j"]])
        return variance

    def noise(self, expected: Any, own: np.ndarray, episodes: np.ndarray, freedom: np.ndarray) -> np.ndarray:
        """The variance of means of `episodes`. A few hardly show their `own` variance, so the `expected` stands in."""
        stated = ~np.isnan(own)
        if expected is None:  # with no error stated anywhere, scores are noisy only if they rest on fewer episodes
            expected = own[stated].mean() if stated.any() else PRIOR_NOISE**2 * (episodes < self.dataset.episodes)
        trust = stated * (freedom >= 10) * freedom / (freedom + 10)
        return (expected + trust * (np.where(stated, own, 0) - expected)) / episodes

    @cached_property
    def order(self) -> np.ndarray:
        return scenario_order(self.dataset)

    @cached_property
    def scenario_kernels(self) -> list[Factor]:
        return scenario_kernels(self.dataset)

    @cached_property
    def _unlike_variants(self) -> float:
        """Variants that score alike are likely to change alike: this scales what each does apart from its family."""
        scores = pd.DataFrame(self._comparable[: self._count].T)
        families = scores.groupby(self.dataset.scenario_info["family"].to_numpy())
        if not 1 < families.ngroups <= len(scores) / 2:
            return 1.0
        return float(np.clip(2 * (families.var().mean(axis=None) / (scores.var().mean() + 1e-12)) ** 0.5, 0.3, 1) ** 2)

    @cached_property
    def _comparable(self) -> np.ndarray:
        """The scores on one scale, rising with quality: shares of the declared bounds, or else the table's units."""
        dataset, everywhere = self.dataset, np.arange(len(self.order))
        span = dataset.span(everywhere)
        raw = dataset.in_units(self.base.mean, everywhere) * np.sign(span) / np.median(np.abs(span))
        return np.where(dataset.declared, self.base.mean, raw)

    @cached_property
    def _size_parts(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The logs of range, height and room on the common scale; its unit, normalised; and a typical range."""
        dataset, scores, count = self.dataset, self._comparable, self._count
        span = np.abs(dataset.span(np.arange(len(self.order))))
        common = np.where(dataset.declared, 1, np.median(span) / span)
        height = np.abs(scores)
        room = np.abs(np.where(dataset.declared, 1, scores[:count].max()) - scores)
        reach = np.ptp(scores[:count], axis=0) + 0.1 * height[:count].mean(0) + 0.02 / common
        floored = [part + 0.1 * np.median(part[:count]) + 1e-3 for part in (height, room)]
        return np.log([np.broadcast_to(reach, scores.shape), *floored]), common, float(np.median(reach * common))

    @cached_property
    def _projection(self) -> np.ndarray:
        """It keeps the distances between long rows, at a fixed cost."""
        count = len(self.order)
        return np.eye(count) if count <= 64 else np.random.default_rng(0).standard_normal((count, 64))

    @property
    def _count(self) -> int:
        return len(self.dataset.strategies)

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh(values / (values[: self._count].std() + 1e-9)) * 1.2
