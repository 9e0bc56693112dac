"""What runs in each actor: it inspects scenarios, probes pairings and plays shards."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from mgce_ray.core.cells import Cell, Scenario
from mgce_ray.core.errors import PlayError, UserError, naming
from mgce_ray.core.heartbeat import Stalled, watched
from mgce_ray.core.study import Study
from mgce_ray.games.arena import Arena, Outcomes
from mgce_ray.games.batches import shape_of
from mgce_ray.games.catalog import BUILT_IN, make_arena
from mgce_ray.rollouts.episodes import Played, Summary, encode
from mgce_ray.rollouts.lineup import Lineup, cast, roles
from mgce_ray.rollouts.play import episode_scores, episode_seeds, play
from mgce_ray.rollouts.shards import Shard

PROBE_SECONDS = 0.3
T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    cause: str
    in_study: bool = False  # a mistake in the study, as opposed to a game or policy that broke in play


@dataclass(frozen=True)
class Probe:
    seconds_per_episode: float
    finished: bool  # whether any episode ended in the time allowed
    success_reported: bool
    repeatable: bool


@dataclass(frozen=True)
class TaskResult(Generic[T]):
    values: list[T | Failure]  # one per item
    seconds: list[float]
    parquet: bytes | None = None
    summaries: dict[str, Summary] = field(default_factory=dict)  # of the shards in it
    file: str | None = None  # its name, if the actor has stored it


class Player:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._stage: tuple[Scenario, Arena] | None = None
        self._lineup: tuple[str, Lineup] | None = None

    def inspect(self, scenarios: list[Scenario]) -> TaskResult[dict[str, Any]]:
        """The observation shapes of the agents that a strategy would control."""
        return self._each(scenarios, lambda scenario: observation_shapes(scenario, self._arena(scenario)))

    def probe(self, cells: list[Cell]) -> TaskResult[Probe]:
        return self._each(cells, self._probe)

    def play(self, shards: list[Shard]) -> TaskResult[Summary]:
        played: list[Played] = []
        summaries: dict[str, Summary] = {}

        def play_shard(shard: Shard) -> Summary:
            scenario = shard.cell.scenario
            arena, lineup = self._seated(shard.cell)
            seeds = episode_seeds(self.study.seed, scenario.name, shard.episodes)
            outcomes = play(arena, lineup, seeds)
            played.append(Played(shard, seeds, outcomes, episode_scores(outcomes, scenario, arena.horizon)))
            return summaries.setdefault(shard.name, played[-1].summary())

        result = self._each(shards, play_shard, lambda shard: shard.cell.key)
        return TaskResult(result.values, result.seconds, encode(played, summaries) if played else None, summaries)

    def _each(self, items: list[Any], work: Callable[[Any], T], owner: Callable[[Any], object] = id) -> TaskResult[T]:
        """One item's failure spoils only the later items of the same `owner`."""
        result: TaskResult[T] = TaskResult([], [])
        failures: dict[object, Failure] = {}
        for item in items:
            start = time.perf_counter()
            value = failures[owner(item)] if owner(item) in failures else self._attempt(work, item)
            if isinstance(value, Failure):
                failures[owner(item)] = value
            result.values.append(value)
            result.seconds.append(time.perf_counter() - start)
        return result

    def _attempt(self, work: Callable[[Any], T], item: Any) -> T | Failure:
        try:
            with watched(self.study.step_timeout):
                return work(item)
        except (Exception, Stalled, SystemExit) as error:
            self._stage = self._lineup = None  # they may be left half-way through a step
            return Failure(describe_failure(error), isinstance(error, UserError))

    def _arena(self, scenario: Scenario) -> Arena:
        """Cells come scenario by scenario, so keeping the last arena saves nearly all rebuilding."""
        if self._stage is None or self._stage[0] != scenario:
            if self._stage:
                self._stage[1].close()
            with naming(scenario.place):
                self._stage, self._lineup = (scenario, make_arena(scenario.spec, self.study.root)), None
        return self._stage[1]

    def _seated(self, cell: Cell) -> tuple[Arena, Lineup]:
        arena = self._arena(cell.scenario)
        if self._lineup is None or self._lineup[0] != cell.strategy:
            self._lineup = cell.strategy, cast(cell, arena, self.study.root)
        return arena, self._lineup[1]

    def _probe(self, cell: Cell) -> Probe:
        arena, lineup = self._seated(cell)
        episodes = min(self.study.episodes, 200 if cell.scenario.spec.game in BUILT_IN else 10)
        seeds = episode_seeds(self.study.seed, cell.scenario.name, range(episodes))
        play(arena, lineup, seeds, deadline=0)  # loading and compiling are not part of the estimate
        first = play(arena, lineup, seeds, time.monotonic() + PROBE_SECONDS)
        start = time.monotonic()
        second = play(arena, lineup, seeds, start + PROBE_SECONDS)
        seconds = time.monotonic() - start
        if arena.live and arena.horizon:
            seconds *= arena.horizon / arena.clock
        done = (first.steps > 0) & (second.steps > 0)
        first, second = (Outcomes(*(values[done] for values in outcomes)) for outcomes in (first, second))
        episode_scores(second, cell.scenario, arena.horizon)
        repeatable = all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True))
        return Probe(seconds / episodes, bool(done.any()), not np.isnan(second.success).all(), repeatable)


def observation_shapes(scenario: Scenario, arena: Arena) -> dict[str, Any]:
    with naming(scenario.place):
        return {agent: shape_of(arena.spaces(agent)[0]) for agent in roles(scenario, arena)[0]}


def describe_failure(error: BaseException) -> str:
    """The error, with the deepest line of the first code outside this package that it passed through."""
    own = isinstance(error, UserError | PlayError | Stalled)
    text = str(error) if own else f"{type(error).__name__}: {error}"
    package = str(Path(__file__).parents[1])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(package)]
    if isinstance(error, UserError | PlayError) or not frames:
        return text
    frame = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f"{text} (at {Path(frame.filename).name}, line {frame.lineno})"
