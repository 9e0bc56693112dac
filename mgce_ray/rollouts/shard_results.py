"""A played shard's episodes, and the summary of them that the driver keeps."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mgce_ray.common.opened_files import Read
from mgce_ray.core.study import ALWAYS_STORED, ScenarioSpec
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
    reported: bool  # whether any episode reported the info key that the score reads, or else that of success
    provenance: Provenance = Provenance()
    columns: Sequence[str] = ()  # the metrics that it holds in columns of their own
    keys: Sequence[str] | None = None  # all that were followed and reported; None from before there were metrics

    def reported_keys(self, spec: ScenarioSpec) -> Sequence[str]:
        """The info keys that any episode reported. `spec` is its scenario."""
        return [_main_key(spec)] * self.reported if self.keys is None else self.keys

    def lacking(self, spec: ScenarioSpec) -> list[str]:
        """Those metrics of its scenario `spec` that only playing again can give."""
        is_unknown = self.keys is None and _main_key(spec) != spec.success.key  # whether success was ever reported
        held = {*self.columns, *ALWAYS_STORED} - ({"success"} if is_unknown else set())
        return [name for name in spec.metrics if name not in held]


def _main_key(spec: ScenarioSpec) -> str:
    return spec.key_of(spec.score) or spec.success.key


class Played(NamedTuple):
    """The episodes of a shard that ended with a score, and those that failed."""

    shard: Shard
    episodes: np.ndarray
    seeds: np.ndarray
    outcomes: Outcomes
    scores: np.ndarray
    metrics: dict[str, np.ndarray]  # the scenario's `columns`
    provenance: Provenance
    failures: dict[int, Failure]  # by episode

    @property
    def results(self) -> np.ndarray:
        """[episode, `RESULTS`]"""
        return np.column_stack([self.scores, self.outcomes.returns, self.outcomes.steps])

    @property
    def reported_keys(self) -> list[str]:
        """The info keys that any episode reported."""
        keys = self.shard.cell.scenario.spec.info_keys
        return [key for n, key in enumerate(keys) if len(self.seeds) and self.outcomes.reported[:, n].any()]

    def blocks(self) -> Iterator["Played"]:
        """Its runs of consecutive episodes, each as a shard of its own."""
        bounds = [0, *(np.flatnonzero(np.diff(self.episodes) > 1) + 1), len(self.episodes)]
        for rows in itertools.starmap(slice, itertools.pairwise(bounds)) if len(self.episodes) else ():
            numbers = self.episodes[rows]
            shard = replace(self.shard, episodes=range(int(numbers[0]), int(numbers[-1]) + 1))
            provenance = self.provenance._replace(reads=()) if rows.start else self.provenance
            outcomes, metrics = self.outcomes.take(rows), {name: values[rows] for name, values in self.metrics.items()}
            yield Played(shard, numbers, self.seeds[rows], outcomes, self.scores[rows], metrics, provenance, {})

    def summary(self) -> Summary:
        # Offsets from the first score keep a constant one exact.
        mean = float(self.scores[0] + (self.scores - self.scores[0]).mean())
        squares, steps = float(np.square(self.scores - mean).sum()), int(self.outcomes.steps.sum())
        keys = self.reported_keys
        reported = _main_key(self.shard.cell.scenario.spec) in keys
        return Summary(len(self.scores), mean, squares, steps, reported, self.provenance, list(self.metrics), keys)
