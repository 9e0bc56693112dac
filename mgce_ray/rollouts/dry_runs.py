"""A short dry run of a cell, in an actor: what it observes, how long it takes and whether it repeats."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgce_ray.common.errors import naming
from mgce_ray.core.cells import Cell, Scenario
from mgce_ray.games.arena import Arena, Repeatability
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.games.space_batches import shape_of
from mgce_ray.rollouts.failures import Failure, failures_in_a_row
from mgce_ray.rollouts.lineup import roles
from mgce_ray.rollouts.shard_results import Played
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

DRY_RUN_SECONDS = 0.3
BUILT_IN_EPISODES, USER_EPISODES = 200, 10


@dataclass(frozen=True)
class DryRun:
    seconds_per_episode: float
    finished: bool  # whether any episode ended in the time allowed
    reported: bool  # whether any of those reported the info key that the score reads
    repeatable: bool  # whether the game and the policies together gave the same episodes twice
    repeatability: Repeatability  # of the game
    set_aside: tuple[str, ...]  # the game's training wrappers
    failure: Failure | None  # of an episode, where others did not fail


def dry_run_shard(cell: Cell, episodes: int) -> Shard:
    """What a dry run plays of a `cell` that will have this many `episodes`."""
    most = BUILT_IN_EPISODES if cell.scenario.spec.game in BUILT_IN else USER_EPISODES
    return Shard(cell, range(min(episodes, most)))


def inspect(stage: Stage, cell: Cell) -> dict[str, Any]:
    return observation_shapes(cell.scenario, stage.arena(cell))


def observation_shapes(scenario: Scenario, arena: Arena) -> dict[str, Any]:
    with naming(scenario.place):
        return {agent: shape_of(arena.spaces(agent)[0]) for agent in roles(scenario, arena)[0]}


def dry_run(stage: Stage, shard: Shard) -> DryRun | Failure:
    """Play `shard` twice on the `stage`, each time for a moment."""
    arena, place = stage.arena(shard.cell), shard.cell.scenario.place
    stage.play(shard, seconds=0)  # loading and compiling are not part of the estimate
    with naming(place):
        arena.examine(0)
        first = stage.play(shard, DRY_RUN_SECONDS)
        if len(first.failures) >= max(len(shard.episodes), failures_in_a_row(stage.study.allowed_failures)):
            return next(iter(first.failures.values()))
        arena.examine(DRY_RUN_SECONDS)
        start = time.monotonic()
        second = stage.play(shard, DRY_RUN_SECONDS)
    seconds = time.monotonic() - start
    if arena.live and arena.horizon:
        seconds *= arena.horizon / max(arena.clock, 1)
    verdict = arena.repeatability
    return DryRun(
        seconds / len(shard.episodes),
        finished=len(second.seeds) > 0,
        reported=bool(second.outcomes.reported.any()),
        repeatable=verdict is not Repeatability.UNSEEDED and (verdict.needs_isolation or _agree(first, second)),
        repeatability=verdict,
        set_aside=arena.wrappers.set_aside,
        failure=next(iter(second.failures.values()), None),
    )


def _agree(first: Played, second: Played) -> bool:
    _, ours, theirs = np.intersect1d(first.episodes, second.episodes, return_indices=True)
    return np.array_equal(first.results[ours], second.results[theirs], equal_nan=True)
