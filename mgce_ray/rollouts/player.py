"""What runs in each actor: it inspects scenarios, does dry runs, spot-checks stored episodes and plays shards."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from mgce_ray.common.opened_files import Recorder
from mgce_ray.core.cells import Cell
from mgce_ray.core.study import Study
from mgce_ray.rollouts.batch_sizes import SIZES
from mgce_ray.rollouts.crash_guard import GuardedStage
from mgce_ray.rollouts.dry_runs import DryRun, dry_run, inspect
from mgce_ray.rollouts.episode_store import encode
from mgce_ray.rollouts.failures import Failure, failures_in_a_row
from mgce_ray.rollouts.paces import Pace, Sample, time_sample
from mgce_ray.rollouts.replays import Episode
from mgce_ray.rollouts.report_films import Film, drawn_episode, filmed_episode, films_within_limits, may_render
from mgce_ray.rollouts.rollout_loop import episode_seeds
from mgce_ray.rollouts.shard_results import Played, Summary
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.spot_checks import SpotCheck, SpotCheckResult, spot_check
from mgce_ray.rollouts.stage import Stage

T = TypeVar("T")


@dataclass(frozen=True)
class TaskResult(Generic[T]):
    values: list[T | Failure]  # one per item
    seconds: list[float]
    parquet: bytes | None = None
    summaries: dict[str, Summary] = field(default_factory=dict)  # of the shards in it
    file: str | None = None  # its name, if the actor has stored it
    has_leaked: bool = False  # so the actor should be replaced


@dataclass(frozen=True)
class ShardResult:
    """A shard with failed episodes is stored as the blocks between them."""

    blocks: dict[range, Summary]
    failures: dict[int, Failure]  # by episode


class Player:
    """Plays the `study`, with the checkpoints' `snapshots` in place of the paths that it names.

    It plays in this process, unless it is given a guarded `stage`.
    """

    def __init__(self, study: Study, snapshots: Mapping[str, str], stage: GuardedStage | None = None) -> None:
        self.study, self._snapshots = study, snapshots
        self._stage: Stage | GuardedStage = stage or Stage(study, snapshots, Recorder(study.root, study.untracked))

    def guard(self) -> GuardedStage:
        """From now on, play in a process of its own, which can die at little cost."""
        if isinstance(self._stage, Stage):
            self._stage.close()
            self._stage = GuardedStage(self.study, self._snapshots)
        return self._stage

    def close(self) -> None:
        self._stage.close()

    def inspect(self, cells: list[Cell]) -> TaskResult[dict[str, Any]]:
        """For each of `cells`, the observation shapes of the agents that its strategy controls."""
        return _each(cells, lambda cell: self._stage.attempt(inspect, cell))

    def dry_run(self, shards: list[Shard]) -> TaskResult[DryRun]:
        everything = range(min(self.study.episodes, max(SIZES)))  # it may go on to larger batches
        return _each(shards, lambda s: self._despite_failures(dry_run, s, replace(s, episodes=everything))[0])

    def time(self, samples: list[Sample]) -> TaskResult[Pace]:
        return _each(samples, lambda sample: self._stage.attempt(time_sample, sample))

    def draw(self, episodes: list[tuple[str, Cell, int]]) -> TaskResult[dict[str, Any]]:
        return _each(episodes, lambda episode: self._stage.attempt(drawn_episode, episode))

    def film(self, reels: list[list[Episode]]) -> TaskResult[list[Film | Failure | None]]:
        """Graphics code may crash or block, so it runs in a process of its own, under a time limit."""

        def film(episode: Episode, seconds: float) -> Film | Failure | None:
            if self._stage.attempt(may_render, episode) is not True:  # which saves an actor from starting that process
                return None
            return self.guard().attempt_within(filmed_episode, episode, seconds)

        return _each(reels, lambda episodes: films_within_limits(episodes, film))

    def spot_check(self, checks: list[SpotCheck]) -> TaskResult[SpotCheckResult]:
        return _each(checks, lambda check: self._despite_failures(spot_check, check, check.shard)[0])

    def play(self, shards: list[Shard]) -> TaskResult[ShardResult]:
        stored: list[Played] = []
        summaries: dict[str, Summary] = {}

        def play_shard(shard: Shard) -> ShardResult | Failure:
            played, lost = self._despite_failures(Stage.play, shard, shard)
            if isinstance(played, Failure):
                is_all_lost = len(lost) == len(shard.episodes) < failures_in_a_row(self.study.allowed_failures)
                return ShardResult({}, lost) if is_all_lost else played
            if not len(played.seeds) and len(shard.episodes) >= failures_in_a_row(self.study.allowed_failures):
                return next(iter(played.failures.values()))
            blocks = [(block, block.summary()) for block in played.blocks()]
            stored.extend(block for block, _ in blocks)
            summaries.update({block.shard.name: summary for block, summary in blocks})
            return ShardResult({block.shard.episodes: summary for block, summary in blocks}, played.failures | lost)

        result = _each(shards, play_shard, lambda shard: shard.cell.key)
        metrics = dict.fromkeys(name for spec in self.study.scenarios.values() for name in spec.columns)
        return replace(result, parquet=encode(stored, summaries, metrics) if stored else None, summaries=summaries)

    def _despite_failures(
        self, work: Callable[[Stage, Any], T], item: Any, shard: Shard
    ) -> tuple[T | Failure, dict[int, Failure]]:
        """An episode that takes its batch down is left out of another try. Also returns those, by their number."""
        allowed, lost = self.study.allowed_failures, dict[int, Failure]()
        while True:
            result = self._stage.attempt(work, item, [failure.seed or 0 for failure in lost.values()])
            if not isinstance(result, Failure) or result.seed is None:
                return result, lost
            seeds = episode_seeds(self.study.seed, shard.cell.scenario.name, shard.episodes).tolist()
            if result.seed not in seeds or (episode := shard.episodes[seeds.index(result.seed)]) in lost:
                return result, lost  # it was an earlier episode, repeated to audit the game
            lost[episode] = result
            always_fails = all(episode in lost for episode in shard.episodes[: failures_in_a_row(allowed)])
            if always_fails or len(lost) > 2 + allowed * self.study.episodes:
                return lost[min(lost)], lost


def _each(items: list[Any], work: Callable[[Any], T | Failure], owner: Callable[[Any], object] = id) -> TaskResult[T]:
    """One item's failure spoils only the later items of the same `owner`."""
    result: TaskResult[T] = TaskResult([], [])
    failures: dict[object, Failure] = {}
    for item in items:
        start = time.perf_counter()
        value = failures[owner(item)] if owner(item) in failures else work(item)
        if isinstance(value, Failure):
            failures[owner(item)] = value
        result.values.append(value)
        result.seconds.append(time.perf_counter() - start)
    return result
