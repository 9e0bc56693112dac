"""Armies as short lists of squads, the form in which searches and explanations vary them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mgce_ray.battles.battle_arrays import Battles, Vocabulary

_LAST = np.iinfo(np.int64).max  # sorts padding behind every unit


@dataclass(frozen=True)
class Armies:
    """`units` and `counts` are [..., squad], padded with count 0. Indexing and broadcasting apply to the other axes."""

    units: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, battles: Battles) -> "Armies":
        """[battle, side]"""
        return cls(battles.units, battles.counts)

    @classmethod
    def squads(cls, units: np.ndarray, counts: np.ndarray | float = 1) -> "Armies":
        """Armies of one squad each."""
        return cls(*(array[..., None] for array in np.broadcast_arrays(units, np.float32(counts))))

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, units: np.ndarray) -> "Armies":
        """From [..., unit] counts of these `units`."""
        width = np.count_nonzero(vectors, axis=-1).max(initial=1)
        places = np.argsort(vectors == 0, axis=-1, kind="stable")[..., :width]
        return cls(units[places], np.take_along_axis(vectors, places, -1))

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, index: Any) -> "Armies":
        return Armies(self.units[index], self.counts[index])

    def __add__(self, other: "Armies") -> "Armies":
        shape = np.broadcast_shapes(self.units.shape[:-1], other.units.shape[:-1])
        first, second = self.broadcast(shape), other.broadcast(shape)
        return Armies(
            np.concatenate([first.units, second.units], -1), np.concatenate([first.counts, second.counts], -1)
        )

    def broadcast(self, shape: tuple[int, ...]) -> "Armies":
        return Armies(*(np.broadcast_to(array, (*shape, array.shape[-1])) for array in (self.units, self.counts)))

    def flattened(self) -> "Armies":
        return Armies(*(array.reshape(-1, array.shape[-1]) for array in (self.units, self.counts)))

    def scaled(self, factors: np.ndarray | float) -> "Armies":
        """With the counts times `factors`, which broadcast with [..., squad]."""
        return Armies(*np.broadcast_arrays(self.units, self.counts * factors))

    def total(self, per_unit: np.ndarray) -> np.ndarray:
        """[...]: the sum over each army's units of a figure such as the cost."""
        return np.where(self.counts > 0, per_unit[self.units] * self.counts, 0).sum(-1)

    def has(self, unit: np.ndarray | int) -> np.ndarray:
        return np.asarray(((self.units == np.expand_dims(unit, -1)) & (self.counts > 0)).any(-1))

    def vectors(self, units: np.ndarray) -> np.ndarray:
        """[..., unit]: the counts of these `units`."""
        return np.einsum("...s,...su->...u", self.counts, self.units[..., None] == units)

    def tidy(self) -> "Armies":
        """As `Battles` holds them: sorted by unit, with one squad for each, and no more padding than needed."""
        units, counts = _sorted(self.units, self.counts)
        if (is_repeat := (units[..., 1:] == units[..., :-1]) & (counts[..., 1:] > 0)).any():
            for squad in reversed(range(is_repeat.shape[-1])):
                moved = counts[..., squad + 1] * is_repeat[..., squad]
                counts[..., squad] += moved
                counts[..., squad + 1] -= moved
            units, counts = _sorted(units, counts)
        width = np.count_nonzero(counts, axis=-1).max(initial=1)
        return Armies((units * (counts > 0))[..., :width], counts[..., :width].astype(np.float32))


def pair_armies(
    vocabulary: Vocabulary, a: Armies, b: Armies, terrain: np.ndarray | int, seat: np.ndarray | int
) -> Battles:
    """The battles of `a` in its `seat` against `b` on `terrain`, with the four broadcast together and flattened."""
    sides = a.tidy(), b.tidy()
    shape = np.broadcast_shapes(a.units.shape[:-1], b.units.shape[:-1], np.shape(terrain), np.shape(seat))
    width = max(side.units.shape[-1] for side in sides)
    units, counts = np.zeros((*shape, 2, width), np.int64), np.zeros((*shape, 2, width), np.float32)
    for number, side in enumerate(sides):
        units[..., number, : side.units.shape[-1]] = side.units
        counts[..., number, : side.units.shape[-1]] = side.counts
    terrains, seats = (np.broadcast_to(values, shape).flatten() for values in (terrain, seat))
    return Battles.of(vocabulary, units.reshape(-1, 2, width), counts.reshape(-1, 2, width), terrains, seats)


def _sorted(units: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(np.where(counts > 0, units, _LAST), axis=-1, kind="stable")
    return np.take_along_axis(units, order, -1), np.take_along_axis(counts, order, -1)
