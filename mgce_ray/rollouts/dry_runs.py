"""A short dry run of a cell, in an actor: what it observes, how long it takes and whether it repeats."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mgce_ray.common.errors import naming
from mgce_ray.core.cells import Cell, Scenario
from mgce_ray.games.arena import Arena, Repeatability
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.games.space_batches import shape_of
from mgce_ray.rollouts.batch_sizes import Costs
from mgce_ray.rollouts.batch_timing import batch_of_a_simulator, batch_of_copies, bytes_per_copy, timed_play
from mgce_ray.rollouts.failures import Failure, failures_in_a_row
from mgce_ray.rollouts.lineup import packages, roles
from mgce_ray.rollouts.paces import Pace
from mgce_ray.rollouts.shard_results import Played
from mgce_ray.rollouts.shards import FEW_EPISODES, Shard
from mgce_ray.rollouts.stage import Stage

DRY_RUN_SECONDS = 0.3
LONG_EPISODE_SECONDS = 3.0  # how long to wait for an episode of unknown length to end
MANY_STEPS = 100  # a batch that takes more in a dry run is quick enough for that watching to spoil its timing


@dataclass(frozen=True)
class DryRun:
    pace: Pace
    batch: int  # the most episodes that it can afford to play together
    reported: list[str]  # the info keys that any episode that ended reported
    repeatable: bool = True  # whether the game and the policies together gave the same episodes twice
    repeatability: Repeatability = Repeatability.SEEDED  # of the game
    set_aside: tuple[str, ...] = ()  # the game's training wrappers
    failure: Failure | None = None  # of an episode, where others did not fail


def dry_run_shard(cell: Cell, episodes: int, batch: int) -> Shard:
    """The first episodes of a `cell` that will have this many `episodes`. `batch` is 0 if none is chosen yet."""
    few = batch if cell.scenario.spec.game in BUILT_IN else min(FEW_EPISODES, batch or FEW_EPISODES)
    return Shard(cell, range(min(episodes, few)), batch=batch)


def inspect(stage: Stage, cell: Cell) -> dict[str, Any]:
    return observation_shapes(cell.scenario, stage.arena(cell))


def observation_shapes(scenario: Scenario, arena: Arena) -> dict[str, Any]:
    with naming(scenario.place):
        return {agent: shape_of(arena.spaces(agent)[0]) for agent in roles(scenario, arena)[0]}


def dry_run(stage: Stage, shard: Shard) -> DryRun | Failure:
    """Play `shard` on the `stage` for a moment, and again to compare. Find out what a batch of its cell costs."""
    arena = stage.arena(shard.cell)
    stage.play(replace(shard, episodes=shard.episodes[:1]), seconds=0)  # loading and compiling are not timed
    if not packages(shard.cell):  # nothing in it is the user's code, so it is known to repeat
        played, seconds = timed_play(stage, shard, DRY_RUN_SECONDS)
        keys = shard.cell.scenario.spec.info_keys
        return _always_fails(stage, played) or DryRun(Pace(seconds), shard.batch, keys, failure=_first_failure(played))
    copy_bytes = bytes_per_copy(arena, stage.playable(shard)[1])
    with naming(shard.cell.scenario.place):
        arena.examine(0)
        first, seconds = timed_play(stage, shard, DRY_RUN_SECONDS)
        if failure := _always_fails(stage, first):
            return failure
        is_slow = arena.live > 0 and not len(first.seeds) and arena.clock < MANY_STEPS
        arena.examine(DRY_RUN_SECONDS)
        # Slow steps gave nothing to compare, and hide the cost of watching a game's first ones.
        second, seconds = (first, seconds) if is_slow else timed_play(stage, shard, DRY_RUN_SECONDS)
        verdict, timed, batch = arena.repeatability, second, shard.batch
        is_built_in = shard.cell.scenario.spec.game in BUILT_IN
        if arena.live and not arena.horizon and not is_built_in:
            timed, seconds = timed_play(stage, replace(shard, episodes=shard.episodes[:1]), LONG_EPISODE_SECONDS)
        is_finished = not arena.live or len(second.seeds) > 0
        if not is_built_in and arena.is_one_by_one:
            batch, seconds, timed = batch_of_copies(
                stage, shard, Costs(seconds, arena.seconds_per_copy, copy_bytes), timed
            )
        elif not is_built_in:
            batch, seconds = batch_of_a_simulator(stage, shard, seconds)
    building = stage.building_seconds + arena.seconds_per_copy * (min(batch, stage.study.episodes) - 1)
    return DryRun(
        Pace(seconds, building, is_guess=not is_finished),
        batch=batch,
        reported=second.reported_keys + timed.reported_keys,
        repeatable=verdict is not Repeatability.UNSEEDED and (verdict.needs_isolation or _agree(first, second)),
        repeatability=verdict,
        set_aside=arena.wrappers.set_aside,
        failure=_first_failure(second) or _first_failure(timed),
    )


def _first_failure(played: Played) -> Failure | None:
    return next(iter(played.failures.values()), None)


def _always_fails(stage: Stage, played: Played) -> Failure | None:
    enough = max(len(played.shard.episodes), failures_in_a_row(stage.study.allowed_failures))
    return _first_failure(played) if len(played.failures) >= enough else None


def _agree(first: Played, second: Played) -> bool:
    _, ours, theirs = np.intersect1d(first.episodes, second.episodes, return_indices=True)
    return np.array_equal(first.results[ours], second.results[theirs], equal_nan=True)
