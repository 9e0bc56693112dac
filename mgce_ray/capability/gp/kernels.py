"""Kernels between cells: weighted sums of terms, each a product of delta, linear, RBF and Matérn factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

CACHED_PAIRS = 100_000  # the arrays of this many stay in the processor's cache
FEW_PAIRS, SPARSE = 2000, 0.15  # with fewer pairs, or more matches, picking them out does not pay
Pairs = tuple[np.ndarray, np.ndarray]  # rows and columns


class Cells(NamedTuple):
    i: np.ndarray  # strategy numbers
    j: np.ndarray  # scenario numbers

    def take(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.i[rows], self.j[rows])

    @classmethod
    def where(cls, mask: np.ndarray) -> "Cells":
        return cls(*np.nonzero(mask))


@dataclass(frozen=True, eq=False)
class Factor:
    """Compares `values`, which are by strategy (`i`), by scenario (`j`), or by both (`ij`).

    `same` asks whether two labels are equal, `dot` multiplies two vectors, and `near` (RBF) and `matern` (of
    smoothness 3/2) fall with their distance.
    """

    kind: Literal["same", "dot", "near", "matern"]
    axis: Literal["i", "j", "ij"]
    values: np.ndarray

    def between(self, a: Cells, b: Cells, pairs: Pairs | None = None) -> np.ndarray:
        """For every cell of `a` with every cell of `b`, or for those `pairs` alone."""
        if self.kind == "same" or self.axis == "ij":
            x, y = self._of(a), self._of(b)
            x, y = (x[:, None], y) if pairs is None else (x[pairs[0]], y[pairs[1]])
            return x == y if self.kind == "same" else x * y if self.kind == "dot" else self._of_distance(np.abs(x - y))
        (left, rows), (right, columns) = (np.unique(getattr(c, self.axis), return_inverse=True) for c in (a, b))
        table = self.compare(self.values[left], self.values[right])
        return table.take(columns, 1).take(rows, 0) if pairs is None else table[rows[pairs[0]], columns[pairs[1]]]

    def compare(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if self.kind == "same":
            return left[:, None] == right
        left, right = left.reshape(len(left), -1), right.reshape(len(right), -1)
        return left @ right.T if self.kind == "dot" else self._of_distance(cdist(left, right))

    def diagonal(self, cells: Cells) -> np.ndarray | float:
        if self.kind != "dot":
            return 1.0
        by_cell = self.axis == "ij" or self.values.ndim == 1
        return self._of(cells) ** 2 if by_cell else np.square(self.values).sum(1)[getattr(cells, self.axis)]

    def _of_distance(self, distance: np.ndarray) -> np.ndarray:
        if self.kind == "near":
            return np.exp(-0.5 * distance**2)
        return (1 + 3**0.5 * distance) * np.exp(-(3**0.5) * distance)

    def _of(self, cells: Cells) -> np.ndarray:
        return self.values[cells if self.axis == "ij" else getattr(cells, self.axis)]


class Term(NamedTuple):
    weight: float
    factors: tuple[Factor, ...] = ()
    of_noise: bool = False  # it ties measurements together, and is no part of the truth


@dataclass(frozen=True)
class Kernel:
    terms: list[Term]

    @property
    def weights(self) -> np.ndarray:
        return np.array([term.weight for term in self.terms])

    def weighted(self, weights: Sequence[float] | np.ndarray) -> "Kernel":
        return replace(self, terms=[term._replace(weight=w) for term, w in zip(self.terms, weights, strict=True)])

    def between(self, a: Cells, b: Cells, noise: bool = False) -> np.ndarray:
        terms, total = [term for term in self.terms if noise or not term.of_noise], np.zeros((len(a.i), len(b.i)))
        step = CACHED_PAIRS // (len(b.i) + 1) + 1
        for start in range(0, len(a.i), step):
            rows = slice(start, start + step)
            for where, part in self._parts(terms, a.take(rows), b):
                total[rows][where] += part
        return total

    def parts(self, cells: Cells) -> np.ndarray:
        """[term, cell, cell], weighted."""
        parts = np.zeros((len(self.terms), len(cells.i), len(cells.i)))
        for own, (where, part) in zip(parts, self._parts(self.terms, cells, cells), strict=True):
            own[where] = part
        return parts

    def diagonal(self, cells: Cells) -> np.ndarray:
        total = np.zeros(len(cells.i))
        for term in self.terms:
            part = term.weight * (not term.of_noise)
            for factor in term.factors:
                part = part * factor.diagonal(cells)
            total += part
        return total

    @staticmethod
    def _parts(terms: list[Term], a: Cells, b: Cells) -> Iterator[tuple[Pairs | slice, np.ndarray]]:
        """Where each term may not be zero, and its values there. Most are zero outside one scenario or strategy."""
        known: dict[tuple[Factor, Factor | None], np.ndarray] = {}
        matches: dict[Factor | None, Pairs] = {}
        for factor in {factor for term in terms for factor in term.factors if factor.kind == "same"}:
            same = known[factor, None] = factor.between(a, b)
            if same.size > FEW_PAIRS and np.count_nonzero(same) < SPARSE * same.size:
                matches[factor] = np.divmod(np.flatnonzero(same), len(b.i))
        for term in terms:
            within, part = next((f for f in term.factors if f in matches), None), np.asarray(term.weight)
            for factor in term.factors:
                if (factor, within) not in known:
                    known[factor, within] = factor.between(a, b, matches.get(within))
                part = part * known[factor, within]
            yield matches.get(within, slice(None)), part


def identity(axis: Literal["i", "j"], count: int) -> Factor:
    return Factor("same", axis, np.arange(count))


def typical_distance(vectors: np.ndarray) -> float:
    """The root mean square distance between two of them, or 1 if they are all alike."""
    return float(np.sqrt(2 * vectors.var(0).sum())) or 1.0
