"""Battles as arrays.

A squad is all of an army's units of one type. An army is a short padded list of squads, not a vector over all types.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

SIDES = ("army_a", "army_b")
ANY_TERRAIN = -1  # in place of a terrain's index: the mean over all terrains
SEAT_A, SEAT_B, ANY_SEAT = 1, -1, 0  # which of the log's sides the first army is on
MAX_COUNT = 10**9  # units in a squad
MAX_SQUADS = 64  # in an army; the networks hold a [squad, squad] tensor for each battle
MAX_REPEATED_PICKS = 0.02  # the share of squads that may be larger than 1 in a log of single picks
ARRAYS = ("units", "counts", "terrain", "outcome", "seat", "context")


@dataclass(frozen=True)
class Vocabulary:
    """The names that a model knows. A log without terrains has the one terrain "".

    `context` gives each context column's categories, or "number" or "date".
    """

    units: Sequence[str]
    terrains: Sequence[str]
    context: Mapping[str, Sequence[str] | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Battles:
    """`units` and `counts` are [battle, side, squad], sorted by unit and padded with count 0."""

    vocabulary: Vocabulary
    units: np.ndarray
    counts: np.ndarray
    terrain: np.ndarray  # an index into the vocabulary, or ANY_TERRAIN
    outcome: np.ndarray  # 1 if side A won, 0 if B did, 0.5 for a draw, NaN if not known
    seat: np.ndarray  # ANY_SEAT in a log that does not tell the seats; in a question, for the mean over both
    # [battle, column]: a number, days since 1970, or a category's index, past the last for a new one. NaN if not known.
    context: np.ndarray

    @classmethod
    def of(
        cls,
        vocabulary: Vocabulary,
        units: np.ndarray,
        counts: np.ndarray,
        terrain: np.ndarray,
        seat: np.ndarray | int = SEAT_A,
    ) -> "Battles":
        """Battles whose outcome and context are not known."""
        unknown = np.full((len(units), 1 + len(vocabulary.context)), np.nan)
        return cls(
            vocabulary, units, counts, terrain, unknown[:, 0], np.full(len(units), seat, np.int8), unknown[:, 1:]
        )

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, rows: np.ndarray | slice) -> "Battles":
        return Battles(self.vocabulary, *(array[rows] for array in self.arrays().values()))

    def arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ARRAYS}

    def swapped(self, where: np.ndarray) -> "Battles":
        """The same battles, with the other army first in those marked. Each army keeps its seat."""
        flip = where[:, None, None]
        return replace(
            self,
            units=np.where(flip, self.units[:, ::-1], self.units),
            counts=np.where(flip, self.counts[:, ::-1], self.counts),
            outcome=np.where(where, 1 - self.outcome, self.outcome),
            seat=np.where(where, -self.seat, self.seat),
        )

    def contested(self) -> np.ndarray:
        """Whether both sides have units."""
        return (self.counts.sum(axis=2) > 0).sum(axis=1) == 2

    def has_squads(self) -> bool:
        """Whether armies have several units of a type, as opposed to single picks with a few faulty rows."""
        return bool((self.counts > 1).sum() > MAX_REPEATED_PICKS * (self.counts > 0).sum())

    def army_keys(self) -> np.ndarray:
        """[battle, side]: a hash of each army."""
        squads = self.units.astype(np.uint64) << np.uint64(32) | self.counts.astype(np.float32).view(np.uint32)
        return (mixed(squads) * (self.counts > 0)).sum(axis=2)


def mixed(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's hash of unsigned 64-bit `keys`. Model folders store its values."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)
