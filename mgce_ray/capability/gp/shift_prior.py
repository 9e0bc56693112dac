"""The Gaussian process prior over how a shift changes each score."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.base_scores import MAX_SIZE_RATIO, ScoreEstimates
from mgce_ray.capability.gp.kernels import Factor, Term, identity, typical_distance
from mgce_ray.capability.gp.scenario_kernels import scenario_kernels, scenario_order
from mgce_ray.capability.score_dataset import ScoreDataset

# Each term is a product of the named factors. Its number is the median of its prior variance, as a share of the base
# scores' variance. They were chosen on the development studies of docs/benchmarks.md.
TERMS = {
    "": 0.3,
    "range": 0.1,
    "score": 0.05,
    "near score": 0.05,
    "near parameters": 0.05,
    "scenario": 0.02,
    "scenario × near score × range": 0.08,
    "similar strategy": 0.05,
    "similar strategy × near parameters": 0.02,
    "strategy": 0.1,
    "strategy × near parameters": 0.05,
    "strategy × own score": 0.1,
    "strategy × near score": 0.05,
    "strategy × scenario": 0.01,
    # A noisy cell is near a cliff, where scores also change most from one variant to the next.
    "strategy × scenario × noise": 0.01,
    "strategy × near parameters × noise": 0.02,
}
PARAMETER_LENGTH = 2  # of the Matérn kernel, in standard deviations of a family's parameters
MIN_RANGE = 0.1  # a scenario in which all score alike may still change
PROFILE_WIDTH = 64  # strategies are compared on so many random projections of their scores


@dataclass(frozen=True)
class ShiftPrior:
    """`base` may hold new strategies, after those of the dataset."""

    dataset: ScoreDataset
    base: ScoreEstimates

    def with_strategies(self, more: ScoreEstimates) -> "ShiftPrior":
        base = ScoreEstimates(np.vstack([self.base.mean, more.mean]), np.vstack([self.base.variance, more.variance]))
        joined = ShiftPrior(self.dataset, base)
        # These depend on the dataset alone.
        vars(joined).update(
            {name: getattr(self, name) for name in ("order", "scenario_kernels", "unit", "_parameters")}
        )
        return joined

    def terms(self, noise: np.ndarray) -> list[Term]:
        """`TERMS`, for a change in `unit`s. `noise` is each cell's variance per episode."""
        count, scores = len(self.dataset.strategies), self._levels / self.unit
        scores, known = scores - scores[:count].mean(), scores[:count] - scores[:count].mean()
        width = scores.shape[1]
        projection = (
            np.random.default_rng(0).standard_normal((width, PROFILE_WIDTH)) if width > PROFILE_WIDTH else np.eye(width)
        )
        profiles = (scores - known.mean(0)) @ projection
        spread = known.std(0) + MIN_RANGE
        factors = {
            "strategy": (identity("i", len(scores)),),
            "scenario": (identity("j", width),),
            "score": (Factor("dot", "ij", scores),),
            "own score": (Factor("dot", "ij", scores - scores.mean(1, keepdims=True)),),
            "near score": (Factor("matern", "ij", scores),),
            "near parameters": self._parameters,
            "similar strategy": (Factor("near", "i", 2 * profiles / typical_distance(profiles[:count])),),
            "range": (Factor("dot", "j", np.sqrt(spread / spread.mean())),),
            "noise": (Factor("dot", "ij", np.sqrt(noise / noise[:count].mean())),),
            "": (),
        }
        return [Term(share, sum((factors[name] for name in term.split(" × ")), ())) for term, share in TERMS.items()]

    @cached_property
    def unit(self) -> np.ndarray:
        """By scenario, the normalised score in which the known base scores have a standard deviation of 1."""
        count, size = len(self.dataset.strategies), self._common_size
        variance = (self._levels / size)[:count].var() + (self.base.variance / size**2)[:count].mean()
        return size * (np.sqrt(variance) or 1)

    @cached_property
    def episode_variance(self) -> np.ndarray | None:
        """[strategy, scenario]: of one base episode's normalised score. None if the base table does not tell."""
        cells = self.dataset.standard_errors(self.dataset.cells_in(self.dataset.base)).dropna(subset="stderr")
        own = (cells["stderr"] / self.dataset.span(cells["j"].to_numpy())) ** 2 * cells["episodes"]
        if not own.any():
            return None
        by_scenario = own.groupby(cells["j"]).mean().reindex(range(len(self.order)), fill_value=own.mean())
        variance = np.tile(by_scenario.to_numpy(), (len(self.dataset.strategies), 1))
        variance[cells["i"], cells["j"]] = own
        return variance

    @cached_property
    def order(self) -> np.ndarray:
        return scenario_order(self.dataset)

    @cached_property
    def scenario_kernels(self) -> list[Factor]:
        return scenario_kernels(self.dataset)

    @cached_property
    def _shares_units(self) -> np.ndarray:
        """By scenario: whether it is compared with others in the table's own units, and not by its range."""
        dataset = self.dataset
        sizes = dataset.scale[["low", "high"]].abs().max(axis=1)[~dataset.declared]
        games = set(dataset.scenario_info["game"])
        is_alike = (len(games) == 1 and "" not in games) or sizes.quantile(0.9) < MAX_SIZE_RATIO * sizes.quantile(0.1)
        return ~dataset.declared & is_alike

    @cached_property
    def _common_size(self) -> np.ndarray:
        """By scenario, the normalised score that is worth as much as a typical scenario's range."""
        span = np.abs(self.dataset.span(slice(None)))
        return np.where(self._shares_units, np.median(span) / span, 1)

    @cached_property
    def _levels(self) -> np.ndarray:
        """The normalised base scores, with a common 0 where scenarios share units."""
        everywhere = np.arange(len(self.order))
        return self.base.mean - self._shares_units * self.dataset.normalised(np.zeros(len(everywhere)), everywhere)

    @cached_property
    def _parameters(self) -> tuple[Factor, Factor]:
        """Within a family, a Matérn kernel on its scenarios' embeddings."""
        family = pd.factorize(self.dataset.scenario_info["family"])[0]
        features = pd.DataFrame(self.dataset.features[self.dataset.base].reshape(len(family), -1), dtype=float)
        centred = features - features.groupby(family).transform("mean")
        spread = np.sqrt(np.square(centred).sum(axis=1).groupby(family).transform("mean"))
        scaled = centred.to_numpy() / (PARAMETER_LENGTH * spread.to_numpy()[:, None] + 1e-4)
        return Factor("same", "j", family), Factor("matern", "j", scaled)
