"""One strategy's scores as a matrix of scenarios by runs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

MAX_JACKKNIFE_PARTS = 50  # more runs are left out in so many groups


class RunMatrix(NamedTuple):
    scenarios: pd.Index
    scores: np.ndarray  # [scenario, run], with NaN where a run is absent
    errors: np.ndarray  # [scenario]: what the runs do not show
    freedom: np.ndarray  # [scenario]: of those
    predicted: np.ndarray  # [scenario]

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "RunMatrix":
        (j, scenarios), run = pd.factorize(rows["scenario"], sort=True), pd.factorize(rows["run"], sort=True)[0]
        counts = np.bincount(j)
        if run.max() >= 2 * counts.max():  # each scenario has runs of its own, so any may share a column
            order = np.lexsort((run, j))
            run[order] = np.arange(len(j)) - (counts.cumsum() - counts)[j[order]]
        scores, first = np.full((len(scenarios), run.max() + 1), np.nan), np.unique(j, return_index=True)[1]
        scores[j, run] = rows["score"]
        errors, freedom, predicted = (rows[name].to_numpy()[first] for name in ("error", "freedom", "predicted"))
        matrix = cls(scenarios, scores, errors.astype(float), freedom.astype(float), predicted.astype(bool))
        if matrix.unit != "runs":
            return matrix
        # A cell with a single run is taken to vary as much as the strategy's others.
        borrowed = np.sqrt(np.nanvar(scores[counts > 1], axis=1, ddof=1).mean())
        return matrix._replace(errors=np.where(np.isnan(matrix.errors), borrowed, matrix.errors))

    def of_scenarios(self, names: pd.Index) -> "RunMatrix":
        j = self.scenarios.get_indexer(names)
        return RunMatrix(names, *(array[j] for array in self[1:]))

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.scores)

    @property
    def shares(self) -> np.ndarray:
        """[scenario, run]: of the scenario's weight."""
        return self.present / self.present.sum(1, keepdims=True)

    @property
    def residuals(self) -> np.ndarray:
        return np.nan_to_num(self.scores - np.nanmean(self.scores, axis=1, keepdims=True))

    @property
    def unit(self) -> str:
        """What its intervals rest on."""
        if self.present.sum(1).max() > 1:
            return "runs"
        return "scenarios" if np.isnan(self.errors).any() else "episodes"

    def jackknife(self) -> tuple[np.ndarray, np.ndarray]:
        """[part, scenario, run]: each cell's shares with one run left out. And [part]: the jackknife's factors."""
        columns, most = np.arange(self.scores.shape[1]), MAX_JACKKNIFE_PARTS
        in_part = self.present & (columns % most == columns[:most, None])[:, None]
        share = in_part.sum(2) / self.present.sum(1)
        is_left_out = (share > 0) & (share < 1)
        kept = self.present & ~(in_part & is_left_out[..., None])
        factors = (is_left_out * (1 - share)).sum(1) / np.maximum(is_left_out.sum(1), 1)
        return kept / kept.sum(2, keepdims=True), factors


def run_matrices(rows: pd.DataFrame) -> dict[str, RunMatrix]:
    return {str(name): RunMatrix.of(of_strategy) for name, of_strategy in rows.groupby("strategy")}
