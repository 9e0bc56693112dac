"""A played shard's episodes, and the summary of them that the driver keeps."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mgce_ray.common.opened_files import Read
from mgce_ray.games.arena import Outcomes, Repeatability
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.shards import Shard

RESULTS = ["score", "return", "steps"]


class Provenance(NamedTuple):
    """How a shard was played. The defaults describe format 1, which did not record this."""

    rules: int = 0  # the version of the playing rules
    batch: tuple[int, int] | None = None  # the start and stop of the episodes that were played together
    reads: tuple[Read, ...] = ()
    are_alike: bool = False  # whether they had one start, one course and one result
    known_before: str = Repeatability.SEEDED  # the game's `Repeatability`, which decided how its copies were used
    known_after: str = Repeatability.SEEDED
    block_size: int = 0  # the scenario's batch size


class Summary(NamedTuple):
    """All that the driver keeps of a shard."""

    episodes: int
    mean: float
    squares: float  # the sum of squared deviations from the mean
    steps: int
    reported: bool  # whether any episode reported the info key that the score reads
    provenance: Provenance = Provenance()


class Played(NamedTuple):
    """The episodes of a shard that ended with a score, and those that failed."""

    shard: Shard
    episodes: np.ndarray
    seeds: np.ndarray
    outcomes: Outcomes
    scores: np.ndarray
    provenance: Provenance
    failures: dict[int, Failure]  # by episode

    @property
    def results(self) -> np.ndarray:
        """[episode, `RESULTS`]"""
        return np.column_stack([self.scores, self.outcomes.returns, self.outcomes.steps])

    def blocks(self) -> Iterator["Played"]:
        """Its runs of consecutive episodes, each as a shard of its own."""
        bounds = [0, *(np.flatnonzero(np.diff(self.episodes) > 1) + 1), len(self.episodes)]
        for rows in itertools.starmap(slice, itertools.pairwise(bounds)) if len(self.episodes) else ():
            numbers = self.episodes[rows]
            shard = replace(self.shard, episodes=range(int(numbers[0]), int(numbers[-1]) + 1))
            provenance = self.provenance._replace(reads=()) if rows.start else self.provenance
            yield Played(shard, numbers, self.seeds[rows], self.outcomes.take(rows), self.scores[rows], provenance, {})

    def summary(self) -> Summary:
        # Offsets from the first score keep a constant one exact.
        mean = float(self.scores[0] + (self.scores - self.scores[0]).mean())
        squares, steps = float(np.square(self.scores - mean).sum()), int(self.outcomes.steps.sum())
        return Summary(len(self.scores), mean, squares, steps, bool(self.outcomes.reported.any()), self.provenance)
