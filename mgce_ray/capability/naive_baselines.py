"""Baselines that carry trials to other cells by a fixed rule.

In the base environment, each fills a gap with the sum of a strategy's effect and a scenario's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.fitting.fit_loop import Fitter, Weights, fit_here
from mgce_ray.fitting.model_folder import StoredModel


@dataclass(frozen=True, eq=False, repr=False)
class Unchanged(CapabilityModel):
    """The base score, plus a `share` of the trials' mean change in the same scenario."""

    name: ClassVar[str] = "unchanged"
    share: ClassVar[float] = 0.0

    @classmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0) -> "Unchanged":
        return cls(dataset, {})

    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        if trials is None:
            scores = self._additive
        else:
            tried = Cells(trials["i"].to_numpy(), trials["j"].to_numpy())
            scores = self._shifted(tried, self.dataset.normalised(trials["score"].to_numpy(), tried.j))
        return scores[cells], np.full(len(cells.i), np.nan)

    def parts(self) -> tuple[dict[str, Any], Weights]:
        return {}, {}

    @classmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "Unchanged":
        return cls(dataset, {})

    def _shifted(self, tried: Cells, y: np.ndarray) -> np.ndarray:
        return self.base_scores + self.share * self._by_scenario(tried, y - self.base_scores[tried])

    def _by_scenario(self, tried: Cells, values: np.ndarray) -> np.ndarray:
        means = pd.Series(values).groupby(tried.j).mean()
        return means.reindex(range(len(self.dataset.scenarios)), fill_value=values.mean()).to_numpy()

    @cached_property
    def _additive(self) -> np.ndarray:
        """[strategy, scenario] scores, by least squares: plain means flatter one that met only easy scenarios."""
        cells = self.dataset.cells_in(self.dataset.base)
        i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
        y, count = self.dataset.normalised(cells["score"].to_numpy(), j), len(self.dataset.strategies)
        design = sparse.csr_array((np.ones(2 * len(y)), (np.tile(np.arange(len(y)), 2), np.append(i, count + j))))
        effects = sparse.linalg.lsqr(design, y - y.mean(), atol=1e-10, btol=1e-10)[0]
        return y.mean() + np.add.outer(effects[:count], effects[count:])


class Delta(Unchanged):
    name, share = "delta", 1.0


class HalfDelta(Unchanged):
    name, share = "half-delta", 0.5


class Anchor(Unchanged):
    """Every strategy scores what the trials did in the same scenario."""

    name = "anchor"

    def _shifted(self, tried: Cells, y: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self._by_scenario(tried, y), self.measured.shape)


NAIVE_BASELINES = (Unchanged, Anchor, Delta, HalfDelta)
