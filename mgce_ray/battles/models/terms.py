"""The terms of the effects model: for each battle, which coefficients enter its log odds, and with what values.

A coefficient is known by a 64-bit key, a hash of its term's name and of what it is about, such as a pair of units. So a
question may name things that the log never had. Model folders store the keys, so neither names nor hashes may change.
All values change sign when the armies swap.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mgce_ray.battles.battle_arrays import Battles, mixed

CONTEXT_KNOTS = 8  # of the curve that a number or a date of the context gets
MAX_CODES = 24  # with up to so many different values, which may be codes of categories, each is a knot
MAX_PAIRED_SQUADS = 12  # in a typical army; pairs grow with the square
CHANGED = "changed "  # before the name of a term that is limited to the units of a patch
SIDE = "side"  # begins the name of each term that depends on the seat and on no unit


class Entries(NamedTuple):
    """One term's values that are not 0."""

    battle: np.ndarray
    key: np.ndarray
    value: np.ndarray


@dataclass(frozen=True)
class Scales:
    """What turns battles into the values of terms."""

    mean_squad: np.ndarray  # [unit]
    unit_value: np.ndarray  # [unit]
    features: np.ndarray  # [unit, feature]
    knots: list[list[float]]  # for each column of the context; none for one of categories
    changed: np.ndarray | None = None  # [unit]: whether a patch changed it


def context_knots(battles: Battles) -> list[list[float]]:
    """Quantiles of each numeric column of the context."""
    knots = []
    for kind, values in zip(battles.vocabulary.context.values(), battles.context.T, strict=True):
        known = values[~np.isnan(values)] if isinstance(kind, str) else values[:0]
        if len(distinct := np.unique(known)) > MAX_CODES:
            distinct = np.unique(np.quantile(known, np.linspace(0, 1, CONTEXT_KNOTS)))
        knots.append(distinct.tolist())
    return knots


def standardised(values: np.ndarray, knots: list[float]) -> np.ndarray:
    """A numeric column of the context, with an unknown value at the centre."""
    return np.nan_to_num((values - np.median(knots)) / (np.ptp(knots) / 4 or 1))


def unit_terms(battles: Battles, *, has_squads: bool, has_features: bool) -> list[str]:
    """The names of the terms about units that suit this log."""
    squads = np.count_nonzero(battles.counts, axis=2)
    is_duel, has_terrains = squads.max() == 1 and not has_squads, len(battles.vocabulary.terrains) > 1
    names = ["unit", "numbers", *["share"] * has_squads, *["statistics"] * (has_features and not has_squads)]
    names += ["allies", "enemies"] * bool(squads.mean() <= MAX_PAIRED_SQUADS)
    names += ["army"] * (not is_duel and not has_squads) + ["matchup"] * (not is_duel)
    names += ["unit by terrain", "matchup by terrain"] * has_terrains
    return names + [f"unit by {part}" for part in _context_parts(battles)]


def side_terms(battles: Battles, *, has_edge: bool) -> list[str]:
    """The names of the terms about the seat: its edge, if it `has_edge`, and how the context moves that."""
    names = [SIDE, *[f"{SIDE} by terrain"] * (len(battles.vocabulary.terrains) > 1)] * has_edge
    return names + [f"{SIDE} by {part}" for part in _context_parts(battles)] * bool(battles.seat.any())


def _context_parts(battles: Battles) -> Iterator[str]:
    for column, kind in enumerate(battles.vocabulary.context.values()):
        yield from (f"{shape} {column}" for shape in (("line", "curve") if isinstance(kind, str) else ("category",)))


class Terms:
    """Computes the terms of these `battles`."""

    def __init__(self, battles: Battles, scales: Scales) -> None:
        self._battles, self._scales = battles, scales
        self._battle, self._side, self._slot = np.nonzero(battles.counts)  # one entry for each squad
        self._unit = battles.units[self._battle, self._side, self._slot]
        self._count = battles.counts[self._battle, self._side, self._slot]
        self._size, self._sign = self._count / scales.mean_squad[self._unit], 1 - 2 * self._side

    def entries(self, name: str) -> Entries:
        """The term `name`: one of `_TERMS`, which ` by ` may cross with the terrain or with a part of the context."""
        subject, _, modifier = name.removeprefix(CHANGED).partition(" by ")
        (battle, key, value), *units = _TERMS[subject](self)
        if name.startswith(CHANGED):
            assert self._scales.changed is not None
            value = value * np.any([self._scales.changed[unit] for unit in units], axis=0)
        key = key.astype(np.uint64)
        if modifier:
            levels, weights = self._levels(modifier, is_bounded=subject != SIDE)
            key = (mixed(key)[:, None] + levels[battle].astype(np.uint64)).ravel()
            battle, value = battle.repeat(levels.shape[1]), (value[:, None] * weights[battle]).ravel()
        kept = np.flatnonzero(value)
        return Entries(battle[kept], mixed(key[kept] ^ np.uint64(zlib.crc32(name.encode()) << 32)), value[kept])

    def _levels(self, modifier: str, is_bounded: bool) -> tuple[np.ndarray, np.ndarray]:
        """[battle, part]: the levels that a battle belongs to, and how much."""
        if modifier == "terrain":
            return self._battles.terrain[:, None], np.ones((len(self._battles), 1))
        shape, column = modifier.split()
        values, knots = self._battles.context[:, int(column), None], self._scales.knots[int(column)] or [0.0]
        is_known = ~np.isnan(values)
        if shape == "category":
            return np.nan_to_num(values), is_known
        if shape == "line":  # a lead in skill keeps counting beyond the log's, but a unit's trend is not carried on
            return np.zeros(values.shape), standardised(
                values.clip(knots[0], knots[-1]) if is_bounded else values, knots
            )
        knot, share = np.divmod(np.interp(np.nan_to_num(values), knots, np.arange(len(knots))), 1)
        return np.hstack([knot, knot + 1]), np.hstack([1 - share, share]) * is_known

    def _unit_term(self) -> tuple[Entries, np.ndarray]:
        return Entries(self._battle, self._unit, self._sign * self._size), self._unit

    def _share(self) -> tuple[Entries, np.ndarray]:
        """The same for a battle of any scale."""
        value = self._count * self._scales.unit_value[self._unit]
        return Entries(self._battle, self._unit, self._sign * value / self._values.mean(1)[self._battle]), self._unit

    def _numbers(self) -> tuple[Entries]:
        """The lead in squads of typical size, and the log ratio of the armies' values if they have squads."""
        lead = np.bincount(self._battle, self._sign * self._size, len(self._battles))
        total = np.log(self._battles.counts.sum(2) + 1e-3)
        ratio = np.log(self._values + 1e-3 * self._values.max(1, keepdims=True) + 1e-9)
        has_numbers = (lead != 0) | (total[:, 0] != total[:, 1])
        return (_dense(np.column_stack([lead, total @ [1, -1], ratio @ [1, -1] * has_numbers])),)

    def _statistics(self) -> tuple[Entries]:
        totals = np.einsum("bsq,bsqf->bsf", self._battles.counts, self._scales.features[self._battles.units])
        return (_dense(totals[:, 0] - totals[:, 1]),)

    def _allies(self) -> tuple[Entries, np.ndarray, np.ndarray]:
        first, second = (squad[self._side[self._pairs[0]] == self._side[self._pairs[1]]] for squad in self._pairs)
        return self._pair_entries(first, second, self._sign[first])

    def _enemies(self) -> tuple[Entries, np.ndarray, np.ndarray]:
        first, second = (squad[self._side[self._pairs[0]] != self._side[self._pairs[1]]] for squad in self._pairs)
        return self._pair_entries(first, second, np.sign(self._unit[second] - self._unit[first]))

    def _army(self) -> tuple[Entries]:
        keys = self._army_keys
        return (Entries(np.arange(keys.size) // 2, keys.ravel(), np.resize([1.0, -1.0], keys.size)),)

    def _matchup(self) -> tuple[Entries]:
        a, b = self._army_keys.T
        return (Entries(np.arange(len(a)), mixed(np.minimum(a, b)) + np.maximum(a, b), (a < b) * 1.0 - (a > b)),)

    def _seat(self) -> tuple[Entries]:
        return (_dense(self._battles.seat[:, None].astype(float)),)

    def _pair_entries(
        self, first: np.ndarray, second: np.ndarray, sign: np.ndarray
    ) -> tuple[Entries, np.ndarray, np.ndarray]:
        u, v = self._unit[first], self._unit[second]
        key = np.minimum(u, v) << 16 | np.maximum(u, v)
        return Entries(self._battle[first], key, sign * np.sqrt(self._size[first] * self._size[second])), u, v

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Every two squads of one battle, as positions among all squads. Side A's come first."""
        squad = np.arange(len(self._battle))
        later = np.searchsorted(self._battle, self._battle, side="right") - squad - 1
        first = squad.repeat(later)
        return first, first + 1 + np.arange(len(first)) - (np.cumsum(later) - later).repeat(later)

    @cached_property
    def _values(self) -> np.ndarray:
        return (self._scales.unit_value[self._battles.units] * self._battles.counts).sum(2)

    @cached_property
    def _army_keys(self) -> np.ndarray:
        return self._battles.army_keys()


def _dense(values: np.ndarray) -> Entries:
    """From a [battle, coefficient] table."""
    return Entries(*np.divmod(np.arange(values.size), max(values.shape[1], 1)), values.ravel())


# Each gives its entries, and then the units that each entry is about.
_TERMS: dict[str, Callable[[Terms], tuple]] = {
    "unit": Terms._unit_term,
    "share": Terms._share,
    "numbers": Terms._numbers,
    "statistics": Terms._statistics,
    "allies": Terms._allies,
    "enemies": Terms._enemies,
    "army": Terms._army,
    "matchup": Terms._matchup,
    SIDE: Terms._seat,
}
