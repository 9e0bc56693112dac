"""The statistics of Agarwal et al. (2021), on normalised base scores, with stratified bootstrap intervals."""

from itertools import combinations

import numpy as np
import pandas as pd

from mgce_ray.capability.analysis.profiles import base_variance
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest

MIN_DRAWS, MAX_DRAWS = 100, 2000
MAX_DRAWN_VALUES = 10_000_000  # fewer redraws for a large table, whose intervals are narrow anyway
MAX_FOR_ALL_PAIRS = 24  # with more strategies, each is compared only with the best


class Bootstrap:
    """A stratified bootstrap, which redraws each cell's training runs.

    A cell with one run is redrawn within its standard error. If no error is known, the scenarios are redrawn instead.
    """

    def __init__(self, model: CapabilityModel) -> None:
        self.model, dataset = model, model.dataset
        self.groups, self._errors = dataset.groups, np.sqrt(base_variance(model))
        errors_known = dataset.standard_errors(dataset.cells_in(dataset.base))["stderr"].notna().all()
        self.unit = "runs" if len(dataset.runs) else "episodes" if errors_known else "scenarios"
        self.count = int(np.clip(MAX_DRAWN_VALUES / (self._errors.size + len(dataset.runs)), MIN_DRAWS, MAX_DRAWS))

    def draws(self, i: int) -> np.ndarray:
        """[1 + count, scenario, run], padded with NaN. The first is what was measured."""
        dataset, mean, rng = self.model.dataset, self.model.base_scores[i], np.random.default_rng(i)
        predicted = ~self.model.measured[i]
        # Predictions are clipped to the range seen, except in a ladder: there a scenario saw only its own level.
        mean = np.where(predicted & (not dataset.drifts), mean.clip(0, 1), mean)
        errors = np.nan_to_num(self._errors[i, :, None])
        _, j, _, scores = dataset.runs[dataset.runs[:, 0] == i].T
        j = j.astype(int)
        runs = np.maximum(np.bincount(j, minlength=len(mean)), 1)[:, None]
        values = np.tile(mean[:, None], runs.max())
        values[j, np.arange(len(j)) - np.searchsorted(j, j)] = dataset.normalised(scores, j)
        drawn = np.broadcast_to(values, (self.count, *values.shape))
        if self.unit != "scenarios":
            picked = np.take_along_axis(drawn, (rng.random(drawn.shape) * runs).astype(int), 2) if len(j) else drawn
            noise = rng.standard_normal((self.count, len(mean), 1)) * errors * ~predicted[:, None]
            drawn = picked + noise * (runs == 1) + rng.normal(0, dataset.run_errors[i], (self.count, 1, 1))
        # Predicted cells rest on the same few measured ones, so they err together.
        drawn = drawn + rng.standard_normal((self.count, 1, 1)) * errors * predicted[:, None] / 2
        return np.where(np.arange(runs.max()) < runs, np.concatenate([values[None], drawn]), np.nan)

    def weights(self, scenarios: np.ndarray) -> np.ndarray:
        """[1 + count, chosen scenario]: how much each counts in each draw."""
        weights = np.full((1 + self.count, scenarios.sum()), 1 / scenarios.sum())
        if self.unit == "scenarios":
            weights[1:] = np.random.default_rng(0).multinomial(len(weights[0]), weights[0], self.count) / len(
                weights[0]
            )
        return weights

    def scenarios(self, i: int) -> np.ndarray:
        """Those that the strategy's group played."""
        return self.model.measured[self.groups == self.groups[i]].any(0)

    def interval(self, name: str, values: np.ndarray) -> dict[str, float]:
        """The measured value, which is the first, and the 90% interval of the redrawn ones."""
        low, high = np.quantile(values[1:], [0.05, 0.95])
        if self.unit == "scenarios" and len(self.model.dataset.scenarios) == 1:
            return {name: values[0], f"{name}_low": np.nan, f"{name}_high": np.nan}
        if self.unit == "runs":  # a bootstrap of n runs shows only (n − 1) / n of their variance
            middle = np.median(values[1:])
            low, high = middle + (np.array([low, high]) - middle) * self._widening
        return {name: values[0], f"{name}_low": min(low, values[0]), f"{name}_high": max(high, values[0])}

    @property
    def _widening(self) -> float:
        cells = self.model.dataset.cells_in(self.model.dataset.base)
        return float(np.sqrt(1 + 1 / cells["freedom"][cells["freedom"] > 0].median()))


def aggregate_scores(model: CapabilityModel) -> pd.DataFrame:
    """Per strategy: interquartile mean, mean, median and optimality gap, best first."""
    bootstrap, rows = Bootstrap(model), []
    for i, name in enumerate(model.dataset.strategies):
        chosen = bootstrap.scenarios(i)
        draws, weights = bootstrap.draws(i)[:, chosen], bootstrap.weights(chosen)
        present = ~np.isnan(draws)
        run_weights = (weights[..., None] * present / present.sum(2, keepdims=True)).reshape(len(draws), -1)
        values = np.nan_to_num(draws).reshape(len(draws), -1)
        figures = {
            "iqm": _trimmed_mean(values, run_weights, 0.5),
            "mean": (values * run_weights).sum(1),
            "median": _trimmed_mean(np.nanmean(draws, 2), weights, 1e-6),
            "optimality_gap": 1 - (np.minimum(values, 1) * run_weights).sum(1),
        }
        row = {"strategy": name, "group": bootstrap.groups[i] + 1, "measured": model.measured[i, chosen].mean()}
        for statistic, drawn in figures.items():
            row |= bootstrap.interval(statistic, drawn)
        rows.append(row)
    table = pd.DataFrame(rows).sort_values(["group", "iqm"], ascending=[True, False], ignore_index=True)
    # Redrawn noise may carry an interval past what is possible.
    bounded = table.filter(regex="_low$|_high$" if model.dataset.declared.all() else "gap_low$").columns
    table[bounded] = table[bounded].clip(0, 1 if model.dataset.declared.all() else None)
    return table.drop(columns=[] if bootstrap.groups.any() else "group").assign(resampled=bootstrap.unit)


def improvement(model: CapabilityModel, against: str | None = None) -> pd.DataFrame:
    """The chance that a run of one strategy beats a run of another, in a scenario that both were measured in."""
    bootstrap, names = Bootstrap(model), model.dataset.strategies
    if against is not None and against not in names:
        raise UserError(f"{argument('against')}: the model has no strategy {against!r}. {suggest(against, names)}")
    order = np.argsort(-model.base_scores.mean(1)).tolist()
    pairs = list(combinations(order, 2))
    if against is not None or len(names) > MAX_FOR_ALL_PAIRS:
        other = order[0] if against is None else names.index(against)
        pairs = [(i, other) for i in order if i != other]
    draws, rows = {i: bootstrap.draws(i).astype(np.float32) for i in order}, []
    for a, b in pairs:
        if (both := model.measured[a] & model.measured[b]).any():
            runs_a, runs_b = draws[a][:, both], draws[b][:, both]
            lead = sum(np.nansum(np.sign(run[..., None] - runs_b), 2) for run in np.moveaxis(runs_a, 2, 0))
            pairings = np.isfinite(runs_a[0]).sum(1) * np.isfinite(runs_b[0]).sum(1)
            chance = ((0.5 + 0.5 * lead / pairings) * bootstrap.weights(both)).sum(1)
            figures = np.clip(list(bootstrap.interval("", chance).values()), 0, 1)
            rows.append((names[a], names[b], *figures, int(both.sum())))
    return pd.DataFrame(rows, columns=["strategy", "against", "probability", "low", "high", "scenarios"])


def _trimmed_mean(values: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    """Per row, the mean of the middle `share` of the weight."""
    order = values.argsort(1)
    edges = np.take_along_axis(weights, order, 1).cumsum(1).clip(0.5 - share / 2, 0.5 + share / 2)
    return (np.diff(edges, prepend=0.5 - share / 2) * np.take_along_axis(values, order, 1)).sum(1) / share
