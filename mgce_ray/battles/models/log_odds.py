"""A model's log odds, with their uncertainty: the blend, plus the effects, plus those of any patches.

An *estimate* is an array whose last axis holds a value and then its deviations: independent errors, whose squares add
up to its variance. Each deviation is one coherent way in which the whole model could be off. So any linear function of
estimates, such as a mean over battles or a difference, is again an estimate, with the right correlations.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mgce_ray.battles.battle_arrays import ANY_SEAT, SEAT_A, SEAT_B, Battles
from mgce_ray.battles.models.blend import Blend
from mgce_ray.battles.models.effects import Effects
from mgce_ray.battles.models.roster import Roster
from mgce_ray.battles.models.sparse_regression import DRAWS
from mgce_ray.battles.models.terms import Scales

CHUNK_BATTLES = 16_384  # at once, which bounds the memory of terms and deviations
FORMAT_1_WIDENING = 1.6  # of the intervals of a model stored in that format, which keeps them
CONTEXT_MARGIN = 0.1  # of its range in the log, by which a number may pass that range, as next week's date does
Reduction = Callable[[np.ndarray], np.ndarray]


class Patch(NamedTuple):
    """What a model learnt from battles under new rules."""

    effects: Effects
    changed: np.ndarray  # the units that the patch changed


@dataclass(frozen=True)
class LogOdds:
    """All that decides a model's predictions.

    Attributes:
        blend: it may have no members.
        effects: None in a model stored in format 1.
        roster: the units.
        knots: of the context's numeric columns.
        n_terrains: how many the log had.
        has_squads: whether armies have many units of a type, as opposed to single picks.
        has_seats: whether it matters which side an army is on.
        patches: in the order in which they were learnt.
        format_1_variance: the sampling variance that format 1 assumed; NaN for such a model without intervals.
    """

    blend: Blend
    effects: Effects | None
    roster: Roster
    knots: list[list[float]]
    n_terrains: int
    has_squads: bool
    has_seats: bool
    patches: tuple[Patch, ...] = ()
    format_1_variance: float = np.nan

    @property
    def columns(self) -> int:
        """Of an estimate."""
        return 1 + DRAWS + len(self.blend.members)

    def scales(self, changed: np.ndarray | None = None) -> Scales:
        """For the terms of effects. `changed` holds the units of a patch."""
        coverage = self.roster.coverage
        is_changed = None if changed is None else np.isin(np.arange(len(self.roster.names)), changed)
        return Scales(coverage.mean_squad, coverage.unit_value, self.roster.features, self.knots, is_changed)

    def logits(self, battles: Battles) -> np.ndarray:
        """The log odds that side A wins. For any terrain or seat, they are the mean over those."""
        settled, copies = self.settled(battles)
        return mean_of_copies(self._in_chunks(settled, with_deviations=False)[:, 0], copies)

    def estimate(self, battles: Battles) -> np.ndarray:
        """[battle, 1 + deviation]: as `logits`."""
        settled, copies = self.settled(battles)
        return mean_of_copies(self._in_chunks(settled), copies)

    def chance_estimate(self, battles: Battles) -> np.ndarray:
        """[battle, 1 + deviation]: side A's chance. Its deviations are linearised, which suits a mean of many."""
        settled, copies = self.settled(battles)
        estimate = self._in_chunks(settled)
        chance = self.chances_from(estimate, settled, (0,))
        return mean_of_copies(np.hstack([chance, chance * (1 - chance) * estimate[:, 1:]]), copies)

    def chances(self, battles: Battles, deviations: tuple[float, ...] = (0,)) -> np.ndarray:
        """[deviation, battle]: side A's chance, with its log odds moved by so many standard deviations."""
        settled, copies = self.settled(battles)
        estimate = self.value_and_sd(settled) if any(deviations) else self._in_chunks(settled, with_deviations=False)
        return mean_of_copies(self.chances_from(estimate, settled, deviations), copies).T

    def chances_from(self, estimate: np.ndarray, battles: Battles, deviations: tuple[float, ...]) -> np.ndarray:
        """[battle, deviation]: from an `estimate` of the log odds. An empty army always loses.

        A calibrated chance is a mean over what is not known, so it is nearer a half than the true one tends to be. An
        interval is centred on the log odds that give that mean: MacKay's (1992) near a half, and a log-normal's in the
        tails. The centre moves by one standard deviation at most, so that the interval holds the chance.
        """
        value, sd = estimate[:, 0], standard_deviation(estimate)  # `sd` may be NaN
        shift = np.min([np.abs(value) * (np.sqrt(1 + np.pi / 8 * sd**2) - 1), sd**2 / 2, sd], axis=0)
        centre = value + np.sign(value) * shift if self.effects else value
        ends = [centre + z * sd if z else value for z in deviations]
        has_units = np.asarray(battles.counts.any(axis=2))
        return np.where(
            has_units.all(axis=1, keepdims=True), expit(np.column_stack(ends)), 0.5 + has_units @ [[0.5], [-0.5]]
        )

    def value_and_sd(self, settled: Battles) -> np.ndarray:
        """[battle, 2]: an estimate with all its deviations in one, which saves memory."""
        return self._in_chunks(settled, reduce=lambda e: np.column_stack([e[:, 0], standard_deviation(e)]))

    def outside(self, battles: Battles) -> np.ndarray:
        """[battle]: whether the log had nothing like its armies or its context."""
        outside = self.roster.outside(battles)
        if self.patches:  # the context of their battles, such as a later date, is not kept
            return outside
        for kind, knots, values in zip(battles.vocabulary.context.values(), self.knots, battles.context.T, strict=True):
            if knots:
                outside |= np.abs(values - values.clip(knots[0], knots[-1])) > CONTEXT_MARGIN * np.ptp(knots)
            elif not isinstance(kind, str):
                outside |= values == len(kind)  # a new category
        return outside

    def _in_chunks(self, settled: Battles, with_deviations: bool = True, reduce: Reduction = np.asarray) -> np.ndarray:
        chunks = (settled[start : start + CHUNK_BATTLES] for start in range(0, max(len(settled), 1), CHUNK_BATTLES))
        return np.concatenate([reduce(self._estimate(chunk, with_deviations)) for chunk in chunks])

    def settled(self, battles: Battles) -> tuple[Battles, np.ndarray]:
        """Each battle once for every terrain and seat that it leaves open, and how many times that is."""
        seats = np.where((battles.seat == ANY_SEAT) & self.has_seats, 2, 1)
        copies = np.where(battles.terrain < 0, self.n_terrains, 1) * seats
        rows = np.repeat(np.arange(len(battles)), copies)
        terrain, seat = np.divmod(np.arange(len(rows)) - np.repeat(np.cumsum(copies) - copies, copies), seats[rows])
        expanded = battles[rows]
        terrain = np.where(expanded.terrain < 0, terrain, expanded.terrain)
        seat = np.where(expanded.seat == ANY_SEAT, np.where(seat, SEAT_B, SEAT_A), expanded.seat) * self.has_seats
        return replace(expanded, terrain=terrain, seat=seat), copies

    def _estimate(self, battles: Battles, with_deviations: bool) -> np.ndarray:
        # A against B and B against A are computed in one order of the armies, so that they are exact opposites.
        keys = battles.army_keys()
        sign = np.where(keys[:, 0] == keys[:, 1], battles.seat, np.where(keys[:, 0] < keys[:, 1], 1, -1))
        battles, columns = battles.swapped(sign < 0), self.columns if with_deviations else 1
        estimate = np.zeros((len(battles), self.columns))
        if self.blend.members:
            blended = self.blend.estimate(self.blend.member_logits(battles, self.roster))
            estimate[:, 0], estimate[:, 1 + DRAWS :] = blended[:, 0], blended[:, 1:]
        if self.effects:
            # Squads are scaled to stand in. A single pick has no size to scale, so effects see its own statistics.
            seen = self.roster.with_stand_ins(battles) if self.has_squads else battles
            estimate[:, :columns] += self.effects.estimate(seen, self.scales(), columns)
        else:
            estimate[:, 1] = np.sqrt((1 + np.square(estimate[:, 0]) / 4) * self.format_1_variance)
            estimate[:, 1:] *= FORMAT_1_WIDENING
        for patch in self.patches:
            estimate[:, :columns] += patch.effects.estimate(battles, self.scales(patch.changed), columns)
        if with_deviations:
            estimate[:, 1 : 1 + DRAWS] += self.roster.deviations(battles)
        return sign[:, None] * estimate[:, :columns]


def standard_deviation(estimate: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...d,...d->...", estimate[..., 1:], estimate[..., 1:]))


def mean_of_copies(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """One row for each battle, from the rows that `LogOdds.settled` made of it."""
    if len(values) == len(copies):
        return values
    return (np.add.reduceat(values, np.cumsum(copies) - copies).T / copies).T
