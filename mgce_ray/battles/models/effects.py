"""The effects model: log odds as a sum of terms for units, pairs, rematches, the seat and the context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.sparse_regression import DRAWS, Regression
from mgce_ray.battles.models.terms import SIDE, Entries, Scales, Terms

MIN_SIGHTINGS = 2  # a coefficient that one battle has cannot be told from that battle's luck
FIRST_SPREAD = 0.5  # where tuning starts: from below, the prior would hold a real term down
OFF = 1e-6  # the σ of a term that is not to move the log odds
# Deviations for what the log never showed: rows of length 1, nearly at right angles, picked by a key's top bits.
_PATTERN_BITS = 11
_PATTERNS = np.random.RandomState(0).standard_normal((2**_PATTERN_BITS, DRAWS)).astype(np.float32)
_PATTERNS /= np.linalg.norm(_PATTERNS, axis=1, keepdims=True)


def independent_deviations(keys: np.ndarray) -> np.ndarray:
    """[key, DRAWS]: the deviations of an error of size 1 that belongs to each of these hashed `keys` alone."""
    return _PATTERNS[keys >> np.uint64(64 - _PATTERN_BITS)]


@dataclass(frozen=True)
class Effects:
    """Fitted coefficients, with their uncertainty.

    Attributes:
        sd: by term, the σ of a coefficient that the log did not show.
        keys: of the coefficients that it did show, sorted.
        table: [key, 1 + deviation]: each one's estimate, and its deviations as `log_odds.py` describes them.
    """

    sd: Mapping[str, float]
    keys: np.ndarray
    table: np.ndarray

    def estimate(self, battles: Battles, scales: Scales, columns: int | None = None) -> np.ndarray:
        """[battle, 1 + deviation]: the log odds and their deviations, or only the first `columns` of those."""
        terms, table = Terms(battles, scales), self._with_patterns[:, :columns]
        if not (entries := [terms.entries(name) for name in self.sd]):
            return np.zeros((len(battles), table.shape[1]))
        battle, key, value = map(np.concatenate, zip(*entries, strict=True))
        row, is_known = _find(self.keys, key)
        prior = np.repeat(list(self.sd.values()), [len(term.key) for term in entries])
        row = np.where(is_known, row, len(self.keys) + (key >> np.uint64(64 - _PATTERN_BITS)).astype(int))
        value = np.where(is_known, value, value * prior).astype(np.float32)
        return sparse.coo_array((value, (battle, row)), (len(battles), len(table))) @ table

    @cached_property
    def _with_patterns(self) -> np.ndarray:
        return np.vstack([self.table, np.pad(_PATTERNS, [(0, 0), (1, self.table.shape[1] - 1 - DRAWS)])])

    def arrays(self) -> dict[str, np.ndarray]:
        return {"keys": self.keys, "table": self.table}


@dataclass(frozen=True)
class Prior:
    """The terms that move the log odds. A term's *spread* is the standard deviation that it adds to a battle's.

    Attributes:
        spreads: by term.
        outliers: the keys of coefficients that are far too large for their term's spread.
    """

    spreads: Mapping[str, float]
    outliers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    def of_the_seat(self) -> "Prior":
        """Without the terms about units."""
        return replace(self, spreads={name: value for name, value in self.spreads.items() if name.startswith(SIDE)})


@dataclass(frozen=True)
class Design:
    """A log's terms as a regression.

    Attributes:
        names: of the terms that occur in the log.
        keys: of the regression's columns.
        size: [term]: the root mean square of its values in the battles that have it. σ is spread over size.
        regression: with no offset.
    """

    names: list[str]
    keys: np.ndarray
    size: np.ndarray
    regression: Regression

    @classmethod
    def of(cls, battles: Battles, scales: Scales, names: Sequence[str], needs_repeats: bool = True) -> "Design":
        """With `needs_repeats`, a term that has no coefficient with `MIN_SIGHTINGS` is left out."""
        terms, blocks = Terms(battles, scales), {}
        for name in names:
            keys, block, size = _columns(terms.entries(name), len(battles))
            if len(keys) or (size and not needs_repeats):
                blocks[name] = keys, block, size
        keys = np.concatenate([np.zeros(0, np.uint64), *(keys for keys, _, _ in blocks.values())])
        nothing = sparse.csr_array((len(battles), 0), dtype=np.float32)
        matrix = sparse.hstack([nothing, *(block for _, block, _ in blocks.values())], format="csr")
        group = np.repeat(np.arange(len(blocks)), [len(keys) for keys, _, _ in blocks.values()])
        regression = Regression(matrix, group, battles.outcome, np.zeros(len(battles)))
        return cls(list(blocks), keys, np.array([size for _, _, size in blocks.values()]), regression)

    def with_offset(self, offset: np.ndarray) -> "Design":
        return replace(self, regression=replace(self.regression, offset=offset))

    def of_rows(self, rows: np.ndarray) -> "Design":
        """For these battles alone, and the coefficients that they show."""
        regression = self.regression.of_rows(rows)
        shown = np.bincount(regression.matrix.indices, minlength=len(self.keys)) >= MIN_SIGHTINGS
        return replace(self, keys=self.keys[shown], regression=regression.of_columns(shown))

    def tuned(self, medians: Mapping[str, float], seed: int) -> Prior:
        """For the terms that have a median spread in `medians`."""
        is_on, median = np.isin(self.names, list(medians)), self._term_sd(medians)
        columns = is_on[self.regression.group]
        start = np.where(is_on, np.maximum(2 * median, FIRST_SPREAD / self.size), median)
        sd, is_outlier = self.regression.of_columns(columns).tuned(median, start, np.random.default_rng(seed))
        spreads = dict(zip(self.names, (sd * self.size).tolist(), strict=True))
        return Prior({name: spreads[name] for name in self.names if name in medians}, self.keys[columns][is_outlier])

    def in_sample(self, prior: Prior) -> np.ndarray:
        """Each battle's log odds, from all battles."""
        regression, sd = self._with_terms_of(prior)
        return regression.logits(regression.mode(sd))

    def out_of_fold(self, prior: Prior, fold: np.ndarray) -> np.ndarray:
        """Each battle's log odds from the other folds' battles. A battle in a negative fold gets NaN."""
        (regression, sd), logits, coefficients = self._with_terms_of(prior), np.full(len(fold), np.nan), None
        for number in np.unique(fold[fold >= 0]):
            coefficients = regression.of_rows(fold != number).mode(sd, coefficients)
            logits[fold == number] = regression.of_rows(fold == number).logits(coefficients)
        return logits

    def fitted(
        self, prior: Prior, seed: int, members: int, offset_deviations: np.ndarray, least: Prior | None = None
    ) -> Effects:
        """The fitted effects.

        Args:
            prior: of the terms that move the log odds.
            seed: of the deviations.
            members: of the model's blend. The table has a deviation for each, after its own.
            offset_deviations: [battle, deviation]: the offset's last few. The table gets its responses to them, so
                that an error of the offset that the effects correct is not counted.
            least: for the deviations, the prior is at least as wide as this one.
        """
        least, sd = least or prior, self._column_sd(prior)
        table, wide = (
            np.zeros((len(self.keys), 1 + DRAWS + members), np.float32),
            np.maximum(sd, self._column_sd(least)),
        )
        table[:, 0] = coefficients = self.regression.mode(sd)
        draws = self.regression.draws(coefficients, wide, np.random.default_rng(seed))
        table[:, 1 : 1 + DRAWS] = (widening := self.regression.widening(coefficients, draws)) * draws
        if offset_deviations.any():
            table[:, -offset_deviations.shape[1] :] += self.regression.responses(coefficients, sd, offset_deviations)
        order = np.argsort(self.keys)
        unseen_sd = widening * np.maximum(self._term_sd(prior.spreads), self._term_sd(least.spreads))
        return Effects(dict(zip(self.names, unseen_sd.tolist(), strict=True)), self.keys[order], table[order])

    def prior_deviations(self, prior: Prior, rng: np.random.Generator) -> np.ndarray:
        """[battle, DRAWS]: of the log odds, before any outcome is known."""
        draws = rng.standard_normal((len(self.keys), DRAWS)) / np.sqrt(DRAWS)
        return self.regression.matrix @ (self._column_sd(prior)[:, None] * draws)

    def _with_terms_of(self, prior: Prior) -> tuple[Regression, np.ndarray]:
        columns = np.isin(self.names, list(prior.spreads))[self.regression.group]
        return self.regression.of_columns(columns), self._column_sd(prior)[columns]

    def _column_sd(self, prior: Prior) -> np.ndarray:
        is_on = np.isin(self.names, list(prior.spreads))[self.regression.group]
        return self.regression.column_sd(self._term_sd(prior.spreads), is_on & np.isin(self.keys, prior.outliers))

    def _term_sd(self, spreads: Mapping[str, float]) -> np.ndarray:
        return np.array([spreads.get(name, OFF) for name in self.names]) / self.size


def _columns(entries: Entries, battles: int) -> tuple[np.ndarray, sparse.csr_array, float]:
    """A term's keys that are seen often enough, their columns, and the term's size."""
    keys, column = np.unique(entries.key, return_inverse=True)
    places = entries.battle.astype(np.int32), column.astype(np.int32)
    block = sparse.csr_array((entries.value.astype(np.float32), places), (battles, len(keys)))
    block.eliminate_zeros()  # such as a unit that both sides have
    size = np.sqrt(np.square(block.data, dtype=float).sum() / max(np.count_nonzero(np.diff(block.indptr)), 1))
    kept = np.flatnonzero(np.bincount(block.indices, minlength=len(keys)) >= MIN_SIGHTINGS)
    return keys[kept], block[:, kept], float(size)


def _find(known: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each of `keys` among the sorted `known` ones, and whether it is there."""
    if not len(known):
        return np.zeros(len(keys), int), np.zeros(len(keys), bool)
    place = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return place, known[place] == keys
