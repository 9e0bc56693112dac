"""Covariances between cells: weighted sums of terms, each a product of simple factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist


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

    `same` asks whether two labels are equal, `dot` multiplies two vectors, and `near` falls with their distance.
    """

    kind: Literal["same", "dot", "near"]
    axis: Literal["i", "j", "ij"]
    values: np.ndarray

    def between(self, a: Cells, b: Cells) -> np.ndarray:
        if self.kind == "same":
            return self._of(a)[:, None] == self._of(b)
        if self.axis == "ij":
            return self.compare(self._of(a), self._of(b))
        (left, rows), (right, columns) = (np.unique(getattr(c, self.axis), return_inverse=True) for c in (a, b))
        return self.compare(self.values[left], self.values[right]).take(columns, 1).take(rows, 0)

    def compare(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if self.kind == "same":
            return left[:, None] == right
        left, right = left.reshape(len(left), -1), right.reshape(len(right), -1)
        return left @ right.T if self.kind == "dot" else np.exp(-0.5 * cdist(left, right, "sqeuclidean"))

    def own(self, cells: Cells) -> np.ndarray | float:
        if self.kind != "dot":
            return 1.0
        by_cell = self.axis == "ij" or self.values.ndim == 1
        return self._of(cells) ** 2 if by_cell else np.square(self.values).sum(1)[getattr(cells, self.axis)]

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
        total = np.zeros((len(a.i), len(b.i)))
        for part in self._parts([term for term in self.terms if noise or not term.of_noise], a, b):
            total += part
        return total

    def parts(self, cells: Cells) -> np.ndarray:
        """[term, cell, cell], weighted."""
        shape = len(cells.i), len(cells.i)
        return np.stack([np.broadcast_to(part, shape) for part in self._parts(self.terms, cells, cells)])

    def own(self, cells: Cells) -> np.ndarray:
        total = np.zeros(len(cells.i))
        for term in self.terms:
            part = term.weight * (not term.of_noise)
            for factor in term.factors:
                part = part * factor.own(cells)
            total += part
        return total

    @staticmethod
    def _parts(terms: list[Term], a: Cells, b: Cells) -> Iterator[np.ndarray]:
        known: dict[Factor, np.ndarray] = {}
        for term in terms:
            part = np.asarray(term.weight)
            for factor in term.factors:
                if factor not in known:
                    known[factor] = factor.between(a, b)
                part = part * known[factor]
            yield part


def identity(axis: Literal["i", "j"], count: int) -> Factor:
    return Factor("same", axis, np.arange(count))


def typical_distance(vectors: np.ndarray) -> float:
    """The root mean square distance between two of them, or 1 if they are all alike."""
    return float(np.sqrt(2 * vectors.var(0).sum())) or 1.0
