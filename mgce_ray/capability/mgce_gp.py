"""The default capability model: MGCE gives the profile, and Gaussian processes give the scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mgce_ray.capability.gp.base_scores import Table, TableFit
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.gp.new_strategy_scores import Newcomers
from mgce_ray.capability.gp.shift_prior import ShiftPrior
from mgce_ray.capability.gp.shift_scores import Shift
from mgce_ray.capability.mgce import Mgce, mgce_job
from mgce_ray.capability.model import Ability, error_figures
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.capability.theta_from_probes import Reading
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.fitting.fit_loop import Fitter, Weights, fit_here
from mgce_ray.fitting.model_folder import StoredModel


@dataclass(frozen=True, eq=False, repr=False)
class MgceGp(Mgce):
    name: ClassVar[str] = "mgce-gp"
    abilities = frozenset(Ability)
    newcomers: Newcomers
    learnt: dict[str, np.ndarray]  # of each shift that has trials

    @classmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0, k: float | None = None) -> "MgceGp":
        with one_blas_thread():
            job, tables = mgce_job(dataset, seed, k)[0], TableFit(dataset, seed)
            weights, *rest = fitter([job, *tables.jobs])
            table, errors = tables.finish(rest)
            network: Any = job.learner.load(weights)
            model = cls(dataset, error_figures(errors), network, Newcomers(ShiftPrior(dataset, table)), {})
        return model._taught(dataset, list(dataset.cells["environment"].unique()))

    @property
    def ground(self) -> ShiftPrior:
        return self.newcomers.ground

    def with_shifts(self, cells: pd.DataFrame) -> Self:
        return self._taught(self.dataset.with_shifts(cells), list(cells["environment"].unique()))

    @cached_property
    def shifts(self) -> dict[str, Shift]:
        return {name: Shift(self.ground, self.dataset.cells_in(name), own) for name, own in self.learnt.items()}

    @cached_property
    def reading(self) -> Reading:
        with one_blas_thread():
            return Reading.of(self, self.newcomers)

    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        """`trials` must be ones that the model knows."""
        if trials is None:
            return self.ground.table.mean[cells], self.ground.table.variance[cells]
        return self.shifts[trials["environment"].iloc[0]].scores(cells)

    def parts(self) -> tuple[dict[str, Any], Weights]:
        (details, weights), table = super().parts(), self.ground.table
        weights |= {"table": np.stack([table.mean, table.variance]), "newcomers": self.newcomers.multipliers}
        weights |= {f"shift.{n}": learnt for n, learnt in enumerate(self.learnt.values())}
        return details | {"shifts": list(self.learnt)}, weights

    @classmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "MgceGp":
        paper, arrays = Mgce.from_parts(dataset, stored), stored.arrays
        newcomers = Newcomers(ShiftPrior(dataset, Table(*arrays["table"])), arrays["newcomers"])
        learnt = {name: arrays[f"shift.{n}"] for n, name in enumerate(stored.details["shifts"])}
        return cls(dataset, paper.validation, paper.network, newcomers, learnt)

    def _taught(self, dataset: ScoreDataset, environments: list[str]) -> Self:
        with one_blas_thread():
            shifts = [name for name in environments if name != dataset.base]
            learnt = {name: Shift(self.ground, dataset.cells_in(name)).learnt for name in shifts}
        return replace(self, dataset=dataset, learnt=self.learnt | learnt)
