"""The cost of a win: how many units each side keeps, or a log's own margin, with a range for one battle.

One function f(own army, enemy, log odds) serves both sides, so swapping the sides swaps the answers exactly:

    survivors_a = size_a · f(a, b, z)
    margin = scale_a · g(a, b, z) − scale_b · g(b, a, −z)

f and g are ridge regressions on the armies' make-up, whose coefficients vary with the log odds z. The ranges are
from split conformal prediction, within groups of battles that have a similar estimate (Mondrian).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.varying_ridge import VaryingRidge, hat_basis

SURVIVORS, MARGIN = ["survivors_a", "survivors_b"], "margin"
COVERAGE = 0.9
MIN_KNOWN = 100  # battles; each held-out half then has the 20 that a 5% quantile needs
HELD_OUT_SHARE, MAX_HELD_OUT = 0.4, 12_000
MAX_ENTRIES = 1_200_000  # battles × features of each that are learnt from, which bounds the time of a fit
KNOT_QUANTILES = (0.2, 0.5, 0.8, 0.98)  # of the absolute log odds; the knots are these, their negatives and 0
MAX_LOGIT = 30.0
UNIT_PENALTIES = (1e4, 100.0, 10.0, 1.0, 0.1)  # tried in turn, until the held-out error rises
COMMON_PENALTY = 1.0  # on the features that every battle has
MAX_GROUPS = 20  # of held-out residuals
CHUNK = 2048  # battles predicted at once
N_COMMON = 5  # the constant, the seat, the two sides' values and the own side's size
SCALES = ONE, SIZE, VALUE = range(3)  # what a side's part of a margin may be proportional to
_SIGNS = np.array([1.0, -1.0])


class _Inputs(NamedTuple):
    """Battles as each of their sides sees them."""

    features: np.ndarray  # [battle, side, entry]: which feature
    values: np.ndarray  # [battle, side, entry]
    basis: np.ndarray  # [battle, side, knot]
    scales: np.ndarray  # [scale, battle, side]

    def take(self, rows: np.ndarray) -> "_Inputs":
        return _Inputs(self.features[rows], self.values[rows], self.basis[rows], self.scales[:, rows])


@dataclass(frozen=True)
class _Encoder:
    """The features: the common ones, the terrain, own units' shares of the size and enemy units' of the value."""

    unit_value: np.ndarray  # [unit + 1]; the last stands for every unknown unit
    knots: np.ndarray
    typical: np.ndarray  # an army's median size and value
    n_terrains: np.ndarray  # [1]

    @classmethod
    def of(cls, battles: Battles, logits: np.ndarray, unit_value: np.ndarray) -> "_Encoder":
        positive = np.unique(np.quantile(np.abs(logits).clip(1e-6, MAX_LOGIT), KNOT_QUANTILES))
        knots, values = np.r_[-positive[::-1], 0, positive], np.append(unit_value, np.median(unit_value))
        encoder = cls(values, knots, np.ones(2), np.array([battles.terrain.max() + 1]))
        return replace(encoder, typical=np.median(encoder.encode(battles, logits).scales[SIZE:], axis=(1, 2)))

    @property
    def first_unit(self) -> int:
        return N_COMMON + int(self.n_terrains[0]) + 1

    @property
    def n_features(self) -> int:
        return self.first_unit + 2 * len(self.unit_value)

    def weights(self, solution: np.ndarray) -> np.ndarray:
        """[feature, knot]. A terrain or unit without data gets the mean of the others, which share the intercept."""
        weights = VaryingRidge.weights(solution)
        for block in np.split(weights, [N_COMMON, self.first_unit, self.first_unit + len(self.unit_value)])[1:]:
            if (has_data := block.any(axis=1)).any():
                block[~has_data] = block[has_data].mean(axis=0)
        return weights

    def encode(self, battles: Battles, logits: np.ndarray) -> _Inputs:
        n_units, first_unit, counts = len(self.unit_value), self.first_unit, battles.counts
        units = np.minimum(battles.units, n_units - 1)
        squad_values = counts * self.unit_value[units]
        scales = np.ones((len(SCALES), len(units), 2))
        scales[SIZE], scales[VALUE] = counts.sum(2), squad_values.sum(2)
        # An empty army counts as a very small one.
        totals = np.maximum(scales[SIZE:], self.typical[:, None, None] / 1000)
        log_size, log_value = np.log(totals / self.typical[:, None, None])
        own = slice(N_COMMON + 1, N_COMMON + 1 + units.shape[2])
        values = np.ones((len(units), 2, own.stop + units.shape[2]))
        values[..., 1] = battles.seat[:, None] * _SIGNS
        values[..., 2], values[..., 3], values[..., 4] = log_value, log_value - log_value[:, ::-1], log_size - log_value
        values[..., own] = counts / totals[0, ..., None]
        values[..., own.stop :] = (squad_values / totals[1, ..., None])[:, ::-1]
        features = np.empty(values.shape, np.int32)
        features[..., :N_COMMON] = np.arange(N_COMMON)
        features[..., N_COMMON] = np.minimum(N_COMMON + battles.terrain, first_unit - 1)[:, None]
        features[..., own], features[..., own.stop :] = first_unit + units, first_unit + n_units + units[:, ::-1]
        return _Inputs(features, values, hat_basis(logits[:, None] * _SIGNS, self.knots), scales)


@dataclass(frozen=True)
class _Head:
    """The model of the survivors, or of the margin. It estimates shares: the quantity over its scale."""

    is_margin: bool
    scale: int  # one of SCALES
    weights: np.ndarray  # [feature, knot]
    edges: np.ndarray  # between the groups of estimates
    offsets: np.ndarray  # [(low, high), group], to add to an estimate

    def units(self, inputs: _Inputs) -> np.ndarray:
        """[battle, side]: what a share of 1 amounts to."""
        scales = inputs.scales[self.scale]
        return (scales + scales[:, ::-1]) / 2 if self.is_margin else scales

    def shares(self, inputs: _Inputs) -> np.ndarray:
        """[battle, side]. Side B's margin is the negative of side A's."""
        shares = (inputs.values[:, :, None] @ self.weights[inputs.features] @ inputs.basis[..., None])[..., 0, 0]
        if not self.is_margin:
            return np.minimum(np.maximum(shares, 0), 1)
        parts = shares * inputs.scales[self.scale]
        return np.asarray((parts - parts[:, ::-1]) / np.maximum(self.units(inputs), 1e-9))

    def predict(self, inputs: _Inputs) -> np.ndarray:
        """[(mean, low, high), battle, side]"""
        shares = self.shares(inputs)
        low, high = shares + self.offsets[:, self.edges.searchsorted(shares)]
        if self.is_margin:
            low = -high[:, ::-1]
        else:
            low, high = np.maximum(low, 0), np.minimum(high, 1)
        return np.asarray(np.array([shares, low, high]) * self.units(inputs))


@dataclass(frozen=True)
class MarginModel:
    """Predicts the columns that `validation` names.

    For each, `validation` has held-out figures: the mean absolute `error`, the `naive_error` of a constant share of
    survivors or a constant margin, the range's `coverage`, and the number of `battles` behind them.
    """

    encoder: _Encoder
    heads: list[_Head]
    validation: dict[str, dict[str, float]]

    @classmethod
    def fit(
        cls, battles: Battles, logits: np.ndarray, margins: pd.DataFrame, unit_value: np.ndarray, seed: int = 0
    ) -> "MarginModel | None":
        """Learn the columns of `margins` that enough battles have. None if there is no such column.

        Args:
            battles: the log, each battle with a terrain.
            logits: [battle]: the win model's log odds for side A, best from members that did not learn from it.
            margins: a row for each battle, with some of `survivors_a`, `survivors_b` and `margin`, which is side A's
                lead. NaN where not known.
            unit_value: [unit]: `DataCoverage.unit_value`.
            seed: decides which battles are held out.
        """
        table = margins.reindex(columns=[*SURVIVORS, MARGIN]).astype(float)
        table = table.where(np.isfinite(table) & battles.contested()[:, None])
        columns = [column for column in table if table[column].count() >= MIN_KNOWN]
        if not columns:
            return None
        table = table[columns].reindex(columns=table.columns)
        order = np.random.default_rng(seed).permutation(len(battles))
        encoder = _Encoder.of(battles[battles.contested()], logits[battles.contested()], unit_value)
        limit = MAX_ENTRIES // (N_COMMON + 1 + 2 * battles.units.shape[2])
        heads: list[_Head] = []
        validation: dict[str, dict[str, float]] = {}
        for names, targets in [
            (SURVIVORS, table[SURVIVORS].to_numpy()),
            ([MARGIN], table[[MARGIN]].to_numpy() * _SIGNS),
        ]:
            known = ~np.isnan(targets[order])
            if len(rows := order[(known & (known.cumsum(axis=0) <= limit)).any(axis=1)]):
                inputs = encoder.encode(battles[rows], logits[rows])
                head, figures = _fit_head(encoder, inputs, targets[rows], is_margin=names == [MARGIN])
                heads.append(head)
                validation |= {name: figures[side] for side, name in enumerate(names) if name in columns}
        return cls(encoder, heads, validation)

    def predict(self, battles: Battles, logits: np.ndarray) -> dict[str, np.ndarray]:
        """For each column NAME: its mean `expected_NAME`, and `NAME_low` and `NAME_high`, a 90% range for one battle.

        Args:
            battles: each with a terrain. A unit that the fit did not know counts as an average one.
            logits: [battle]: the win model's log odds for side A.
        """
        if len(battles) > CHUNK:
            parts = [self.predict(battles[n : n + CHUNK], logits[n : n + CHUNK]) for n in range(0, len(logits), CHUNK)]
            return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        inputs, columns = self.encoder.encode(battles, logits), {}
        for head in self.heads:
            answers = head.predict(inputs)
            for side, name in enumerate([MARGIN] if head.is_margin else SURVIVORS):
                if name in self.validation:
                    columns[f"expected_{name}"], columns[f"{name}_low"], columns[f"{name}_high"] = answers[..., side]
        return columns

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = dict(vars(self.encoder))
        for head in self.heads:
            fields = {"scale": np.array([head.scale]), "weights": head.weights, "edges": head.edges}
            prefix = MARGIN if head.is_margin else "survivors"
            arrays |= {f"{prefix}_{key}": array for key, array in (fields | {"offsets": head.offsets}).items()}
        return arrays | {f"validation_{name}": np.array([*row.values()]) for name, row in self.validation.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "MarginModel":
        encoder = _Encoder(*(arrays[field] for field in _Encoder.__dataclass_fields__))
        heads = [
            _Head(
                prefix == MARGIN,
                int(arrays[f"{prefix}_scale"][0]),
                *(arrays[f"{prefix}_{key}"] for key in ("weights", "edges", "offsets")),
            )
            for prefix in ("survivors", MARGIN)
            if f"{prefix}_weights" in arrays
        ]
        names = [name for name in [*SURVIVORS, MARGIN] if f"validation_{name}" in arrays]
        return cls(encoder, heads, {name: _figures(*arrays[f"validation_{name}"]) for name in names})


def _figures(error: float, naive_error: float, coverage: float, battles: float) -> dict[str, float]:
    return {
        "error": float(error),
        "naive_error": float(naive_error),
        "coverage": float(coverage),
        "battles": int(battles),
    }


def _fit_head(
    encoder: _Encoder, inputs: _Inputs, targets: np.ndarray, is_margin: bool
) -> tuple[_Head, dict[int, dict[str, float]]]:
    """The head for `targets`, [battle, side] in random order, and the validation of each side that has any.

    One held-out half chooses the penalty and calibrates the ranges that the other half tests. Then both calibrate,
    and the weights are refitted on all battles.
    """
    # Dealt out by which sides are known, so that each part has its share of a rare column.
    dealt = np.lexsort(np.isnan(targets).T)
    period = max(round(2 / HELD_OUT_SHARE), 2 * len(targets) // MAX_HELD_OUT)
    tuning, test, learning = dealt[0::period], dealt[1::period], dealt[np.arange(len(dealt)) % period > 1]
    scale = _margin_scale(inputs.scales[:, learning], targets[learning, 0]) if is_margin else SIZE
    head = _Head(is_margin, scale, *np.zeros((3, 0)))
    shares = targets / head.units(inputs)
    shares = shares if is_margin else shares.clip(0, 1)

    def regression(rows: np.ndarray) -> VaryingRidge:
        return _regression(head, inputs.take(rows), shares[rows], encoder.n_features)

    penalty, solution = _choose_penalty(regression(learning), regression(tuning), encoder.first_unit)
    head = replace(head, weights=encoder.weights(solution))
    mean, low, high = _calibrated(head, inputs.take(tuning), shares[tuning]).predict(inputs.take(test))
    figures = {}
    for side in np.flatnonzero(~np.isnan(targets).all(axis=0)):
        size = np.ones(len(targets)) if is_margin else inputs.scales[SIZE, :, side]
        naive = np.nanmean(targets[learning, side] / size[learning]) * size[test]
        true = targets[test, side]
        covered = (low[:, side] - 1e-9 <= true) & (true <= high[:, side] + 1e-9)
        table = np.array([np.abs(mean[:, side] - true), np.abs(naive - true), covered])[:, ~np.isnan(true)]
        error, naive_error, coverage = table.mean(axis=1)
        figures[int(side)] = _figures(error, naive_error, coverage, table.shape[1])
    held_out = np.append(tuning, test)
    head = _calibrated(head, inputs.take(held_out), shares[held_out])
    return replace(head, weights=encoder.weights(regression(dealt).solve(penalty, solution))), figures


def _margin_scale(scales: np.ndarray, margins: np.ndarray) -> int:
    """A lead in units grows with the armies, and one in points may not: the scale that leaves its size most even."""
    sizes = np.abs(margins) / scales.mean(axis=2)
    return int(np.argmin((sizes.std(axis=1) / (sizes.mean(axis=1) + 1e-300)).round(6)))


def _regression(head: _Head, inputs: _Inputs, shares: np.ndarray, n_features: int) -> VaryingRidge:
    """A row for each known side. A margin is the sum of its two sides' rows."""
    known, values = ~np.isnan(shares), inputs.values
    if head.is_margin:
        values = values * (inputs.scales[head.scale] / head.units(inputs) * _SIGNS)[..., None]
    values, width = values[known], values.shape[2]
    starts = np.arange(len(values) + 1) * width
    features = sparse.csr_array((values.ravel(), inputs.features[known].ravel(), starts), (len(values), n_features))
    features.eliminate_zeros()
    target, group = (shares[:, 0], 2) if head.is_margin else (shares[known], 1)
    return VaryingRidge(features, inputs.basis[known], target, group)


def _choose_penalty(learning: VaryingRidge, tuning: VaryingRidge, first_unit: int) -> tuple[np.ndarray, np.ndarray]:
    """The [feature] penalty with the least error on `tuning`, and its solution."""
    tried: list[tuple[float, np.ndarray, np.ndarray]] = []
    for unit_penalty in UNIT_PENALTIES:
        penalty = np.where(np.arange(learning.shape[0]) < first_unit, COMMON_PENALTY, unit_penalty)
        solution = learning.solve(penalty, tried[-1][2] if tried else None)
        error = tuning.squared_error(solution)
        if tried and error > tried[-1][0]:
            break
        tried.append((error, penalty, solution))
    return tried[-1][1:]


def _calibrated(head: _Head, inputs: _Inputs, shares: np.ndarray) -> _Head:
    """The head with ranges from these held-out battles."""
    known = ~np.isnan(shares)
    estimates, shares = head.shares(inputs)[known], shares[known]
    n_groups = int(np.clip(math.sqrt(len(shares)) / 4, 1, MAX_GROUPS))  # more data gives both more and larger groups
    # Edges are estimates, and close a group from above, so no group is empty even where many estimates tie.
    edges = np.unique(np.quantile(estimates, np.arange(1, n_groups) / n_groups, method="lower"))
    edges = edges[edges < estimates.max()]
    residuals, group = shares - estimates, edges.searchsorted(estimates)
    if not head.is_margin:  # only a range that reaches a bound covers a side that was wiped out, or lost nothing
        residuals = np.select([shares <= 0, shares >= 1], [-1, 1], residuals)
    offsets = [_offsets(residuals[group == n], not head.is_margin) for n in range(len(edges) + 1)]
    return replace(head, edges=edges, offsets=np.ascontiguousarray(np.transpose(offsets)))


def _offsets(residuals: np.ndarray, is_bounded: bool) -> tuple[float, float]:
    """The conformal quantiles of the residuals, widened if need be so that a range holds its own mean."""
    ordered, miss = np.sort(residuals), 1 - COVERAGE

    def quantiles(below: float, above: float) -> tuple[float, float]:
        n_below, n_above = (max(math.floor(tail * (len(ordered) + 1)) - 1, 0) for tail in (below, above))
        return min(ordered[n_below], 0.0), max(ordered[-1 - n_above], 0.0)

    low, high = quantiles(miss / 2, miss / 2)
    # An end that lies on a bound misses nothing, so the other end may miss twice as much.
    if is_bounded and (low == -1) != (high == 1):
        return quantiles(0, miss) if low == -1 else quantiles(miss, 0)
    return low, high
