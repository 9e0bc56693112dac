"""Answering for units that are new, or whose statistics changed, before they have fought.

Predictors that read statistics need only the new table. For those that know units by name, a new unit is played by the
most similar one of the log. In a log of squads, a regression on the statistics also says how many of those it is worth.
"""

from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import lsq_linear

from mgce_ray.battles.armies import Armies
from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.log_odds import LogOdds
from mgce_ray.battles.models.roster import Roster
from mgce_ray.battles.units import STANDARD
from mgce_ray.common.errors import UserError, listing

STEP = 0.05  # in a squad's log count, for central differences
# The signs that the standard columns' effects on a unit's worth must have.
HELPS = ("hit_points", "armour", "speed", "range", "ground_damage", "air_damage", "splash", "heal", "flying")
HURTS = ("ground_cooldown", "air_cooldown")
RIDGE_PER_FEATURE = 0.25  # as if statistics explained four fifths of the variance in worth, all in equal parts
MIN_WORTH_ERROR = 0.15  # in log worth; a few units can fit a regression by luck
CHANGE_ERROR = 0.5  # a change in log worth may be off by this share of itself
PICK_ERROR = 0.25  # the strength that statistics give a new pick may be off by this share of the spread among picks


def with_units(odds: LogOdds, examples: Battles, table: pd.DataFrame) -> LogOdds:
    """The same model, for the units as `table` has them. It may hold only some units, and only some columns.

    `examples` are battles of the model's log.
    """
    before = odds.roster
    merged = _merged(before, table)
    features, known = before.statistics.features(merged), len(before.names)
    old_features = before.features if before.table is not None else features[:known]
    fought = np.flatnonzero(before.coverage.largest_squad > (1 if odds.has_squads else 0))
    fought = fought[np.argsort(-before.coverage.pick_rate[fought], kind="stable")]  # of equals, the most common
    like = np.array([fought[np.square(features[fought] - new).sum(1).argmin()] for new in features[known:]], int)
    # How far each unit is from what the log showed: 1 for a new one, and up to that for a changed one.
    novelty = np.append(np.linalg.norm(features[:known] - old_features, axis=1).clip(max=1), np.ones(len(like)))
    log_scale, error = np.zeros(len(merged)), np.zeros(len(merged))
    if novelty.any() and odds.has_squads:
        worth = _Worth.of(odds, examples, fought)
        predicted = worth.predicted(merged, features)
        earlier = worth.predicted(before.table, old_features) if before.table is not None else predicted[:known]
        log_scale = predicted - np.append(earlier, worth.measured[like])
        unsure = np.append(CHANGE_ERROR * log_scale[:known], np.zeros(len(like)))
        error = worth.elasticity * np.hypot(novelty * worth.error, unsure)
    elif novelty.any():
        team = examples.counts.sum(2).mean()
        among_picks = np.sqrt(np.square(odds.logits(examples)).mean() / (2 * team))
        own_effect = np.zeros(len(merged))  # the effects model already gives one to a unit that it has not seen
        own_effect[:known] = odds.effects.sd.get("unit", 1) if odds.effects else 1
        error = novelty * team * np.hypot(own_effect, PICK_ERROR * among_picks)
    roster = Roster(
        names=list(merged.index),
        table=merged,
        statistics=before.statistics,
        coverage=before.coverage.with_new_units(like, np.exp(log_scale[known:])),
        stand_in=np.append(before.stand_in, before.stand_in[like]),
        scale=np.append(before.scale, before.scale[like]) * np.exp(log_scale),
        error=np.hypot(np.append(before.error, np.zeros(len(like))), error),
    )
    return replace(odds, roster=roster)


def changed_units(before: Roster, after: Roster) -> np.ndarray:
    """The units that are new in `after`, or have other statistics there."""
    known = len(before.names)
    differs = (before.features != after.features[:known]).any(axis=1)
    return np.append(np.flatnonzero(differs), np.arange(known, len(after.names)))


def squad_slopes(odds: LogOdds, battles: Battles) -> np.ndarray:
    """[battle, side, squad]: the derivative of the log odds by each squad's log count."""
    battle, side, squad = np.nonzero(battles.counts)
    logits, slopes = [], np.zeros(battles.counts.shape)
    for step in (STEP, -STEP):
        varied = battles[battle]
        varied.counts[np.arange(len(battle)), side, squad] *= np.exp(step)
        logits.append(odds.logits(varied))
    slopes[battle, side, squad] = (logits[0] - logits[1]) / (2 * STEP)
    return slopes


def _merged(roster: Roster, table: pd.DataFrame) -> pd.DataFrame:
    """The roster's table, with the cells that `table` gives, and its new units last."""
    source, given = table.attrs.get("source", "the units table"), table.attrs.get("columns", list(table))
    new = table.index.difference(roster.names, sort=False)
    merged = pd.DataFrame(np.nan, roster.names, STANDARD) if roster.table is None else roster.table
    if len(new) and (lacking := [column for column in _own_columns(roster) if column not in given]):
        similar = "".join(f" Or did you mean {name!r}?" for name in get_close_matches(new[0], roster.names, 1))
        raise UserError(f"{source}: the new unit {new[0]!r} needs its {listing(lacking)}. Add the column.{similar}")
    merged = merged.reindex(merged.index.append(new))
    for column in merged.columns.intersection(table.columns):
        cells, is_number = (
            table[column] if column in given else table.loc[new, column],
            column in roster.statistics.numbers,
        )
        if is_number and not pd.api.types.is_numeric_dtype(cells):
            raise UserError(f"{source}: the column {column!r} held numbers when the model was fitted. Remove its text.")
        # An empty category is a value, as for a creature without a second type. An empty number is not.
        cells = cells.astype("str") if column in roster.statistics.categories else cells.dropna()
        merged[column] = merged[column].mask(merged.index.isin(cells.index), cells.reindex(merged.index))
    merged.attrs = {**merged.attrs, "source": source}
    return merged


def _own_columns(roster: Roster) -> list[str]:
    """The features' columns that the fitted table really had, as opposed to those that have a default."""
    had = [] if roster.table is None else roster.table.attrs.get("columns", roster.statistics.columns)
    return [column for column in roster.statistics.columns if column in had]


class _Worth(NamedTuple):
    """What one unit adds to an army's strength, as a logarithm, and a regression of that on its statistics."""

    measured: np.ndarray  # [unit]: by the model
    coefficients: np.ndarray  # of the features, and an intercept
    has_square_law: bool  # whether the regression is on top of that law
    error: float  # of the regression, on a unit that it did not see
    elasticity: float  # the log odds that an army gains for its log size

    @classmethod
    def of(cls, odds: LogOdds, examples: Battles, fought: np.ndarray) -> "_Worth":
        roster, battles = odds.roster, examples[examples.contested()]
        slopes = np.maximum(squad_slopes(odds, battles) * [[1], [-1]], 1e-6) * (battles.counts > 0)
        values = Armies.of(battles).total(roster.coverage.unit_value)[..., None]
        # A squad's share of its army's slope is its share of that army's strength.
        strength, count = (
            np.bincount(battles.units.ravel(), weights.ravel(), len(roster.names))
            for weights in (values * slopes / slopes.sum(2, keepdims=True), battles.counts)
        )
        measured = np.log(np.where(count > 0, strength / np.maximum(count, 1), roster.coverage.unit_value))
        law = _square_law(roster.table, len(roster.names))[fought]
        has_law = bool(np.isfinite(law).all())
        coefficients, error = _signed_ridge(roster, fought, measured[fought] - (law if has_law else 0))
        return cls(measured, coefficients, has_law, max(error, MIN_WORTH_ERROR), float(slopes.sum(2).mean()))

    def predicted(self, table: pd.DataFrame, features: np.ndarray) -> np.ndarray:
        law = np.nan_to_num(_square_law(table, len(table))) if self.has_square_law else 0
        return law + features @ self.coefficients[:-1] + self.coefficients[-1]


def _square_law(table: pd.DataFrame | None, units: int) -> np.ndarray:
    """Lanchester's log worth: half the log of hit points times damage a second. NaN without those columns."""
    if table is None:
        return np.full(units, np.nan)
    ground, air = (table[f"{layer}_damage"] / table[f"{layer}_cooldown"] for layer in ("ground", "air"))
    rate = (ground + air) / 2 + table["heal"].fillna(0)
    return np.log(table["hit_points"] * rate.where(rate != 0, 1)).to_numpy() / 2


def _signed_ridge(roster: Roster, fought: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients and intercept, and the root mean square of the errors when each unit is left out."""
    width = roster.features.shape[1]
    inputs = np.column_stack([roster.features[fought], np.ones(len(fought))])
    penalty = np.sqrt(RIDGE_PER_FEATURE * width) * np.eye(width, width + 1)
    columns = [*roster.statistics.numbers, *[""] * (width + 1 - len(roster.statistics.numbers))]
    bounds = np.where(np.isin(columns, HELPS), 0, -np.inf), np.where(np.isin(columns, HURTS), 0, np.inf)
    coefficients = lsq_linear(np.vstack([inputs, penalty]), np.append(target, np.zeros(width)), bounds).x
    leverage = np.einsum("uf,fu->u", inputs, np.linalg.solve(inputs.T @ inputs + penalty.T @ penalty, inputs.T))
    return coefficients, float(np.sqrt(np.mean(np.square((target - inputs @ coefficients) / (1.001 - leverage)))))
