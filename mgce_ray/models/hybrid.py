"""The default capability model: MGCE gives the profile, and Gaussian processes give the scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mgce_ray.core.model_folder import StoredModel
from mgce_ray.core.threads import one_blas_thread
from mgce_ray.models.capability import error_figures
from mgce_ray.models.evidence import Evidence
from mgce_ray.models.fitting import Fitter, Weights, fit_here
from mgce_ray.models.mgce import Mgce, mgce_job
from mgce_ray.models.placement import Reading
from mgce_ray.models.processes.ground import Ground
from mgce_ray.models.processes.kernels import Cells
from mgce_ray.models.processes.newcomers import Newcomers
from mgce_ray.models.processes.shifts import Shift
from mgce_ray.models.processes.table import Table, TableFit


@dataclass(frozen=True, eq=False, repr=False)
class Hybrid(Mgce):
    name: ClassVar[str] = "mgce-gp"
    newcomers: Newcomers
    learnt: dict[str, np.ndarray]  # of each shift that has trials

    @classmethod
    def fit(cls, evidence: Evidence, fitter: Fitter = fit_here, seed: int = 0, k: float | None = None) -> "Hybrid":
        with one_blas_thread():
            job, tables = mgce_job(evidence, seed, k)[0], TableFit(evidence, seed)
            weights, *rest = fitter([job, *tables.jobs])
            table, errors = tables.finish(rest)
            network: Any = job.learner.load(weights)
            model = cls(evidence, error_figures(errors), network, Newcomers(Ground(evidence, table)), {})
        return model._taught(evidence, list(evidence.cells["environment"].unique()))

    @property
    def ground(self) -> Ground:
        return self.newcomers.ground

    def with_shifts(self, cells: pd.DataFrame) -> Self:
        return self._taught(self.evidence.with_shifts(cells), list(cells["environment"].unique()))

    @cached_property
    def shifts(self) -> dict[str, Shift]:
        return {name: Shift(self.ground, self.evidence.cells_in(name), own) for name, own in self.learnt.items()}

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
    def from_parts(cls, evidence: Evidence, stored: StoredModel) -> "Hybrid":
        paper, arrays = Mgce.from_parts(evidence, stored), stored.arrays
        newcomers = Newcomers(Ground(evidence, Table(*arrays["table"])), arrays["newcomers"])
        learnt = {name: arrays[f"shift.{n}"] for n, name in enumerate(stored.details["shifts"])}
        return cls(evidence, paper.validation, paper.network, newcomers, learnt)

    def _taught(self, evidence: Evidence, environments: list[str]) -> Self:
        with one_blas_thread():
            shifts = [name for name in environments if name != evidence.base]
            learnt = {name: Shift(self.ground, evidence.cells_in(name)).learnt for name in shifts}
        return replace(self, evidence=evidence, learnt=self.learnt | learnt)
