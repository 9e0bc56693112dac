"""A short dry run of a cell, in an actor: what it observes, how long it takes and whether it repeats."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import psutil

from mgce_ray.common.errors import naming
from mgce_ray.core.cells import Cell, Scenario
from mgce_ray.games.arena import Arena, Repeatability
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.games.space_batches import shape_of
from mgce_ray.rollouts.batch_sizes import (
    BATCH_BYTES,
    FEWEST_WIDE_SHARDS,
    SHARD_SECONDS,
    Costs,
    affordable_batch,
    next_size,
)
from mgce_ray.rollouts.failures import Failure, failures_in_a_row
from mgce_ray.rollouts.lineup import roles
from mgce_ray.rollouts.rollout_loop import episode_seeds
from mgce_ray.rollouts.shard_results import Played
from mgce_ray.rollouts.shards import FEW_EPISODES, USER_EPISODES, Shard
from mgce_ray.rollouts.stage import Stage

DRY_RUN_SECONDS = 0.3
LONG_EPISODE_SECONDS = 3.0  # how long to wait for an episode of unknown length to end
NEGLIGIBLE_SECONDS = 1.0  # a cell that takes less, even at a small batch, is not timed at a large one
WIDENING_SECONDS = 0.1  # of play at each size
WORTHWHILE_COST = 0.85  # a simulator's batch grows, however long it gets, while a step's cost falls to this share


@dataclass(frozen=True)
class DryRun:
    seconds_per_episode: float
    seconds_per_variant: float  # to build the copies of the game that a batch needs
    batch: int  # the most episodes that it can afford to play together
    finished: bool  # whether any episode ended in the time allowed
    reported: bool  # whether any of those reported the info key that the score reads
    repeatable: bool  # whether the game and the policies together gave the same episodes twice
    repeatability: Repeatability  # of the game
    set_aside: tuple[str, ...]  # the game's training wrappers
    failure: Failure | None  # of an episode, where others did not fail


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
    """Play `shard` twice on the `stage`, each time for a moment, and find out what a batch of its cell costs."""
    arena, count = stage.arena(shard.cell), len(shard.episodes)
    stage.play(replace(shard, episodes=shard.episodes[:1]), seconds=0)  # loading and compiling are not timed
    building_seconds, copy_bytes = _cost_of_a_copy(
        arena, episode_seeds(stage.study.seed, shard.cell.scenario.name, shard.episodes)
    )
    with naming(shard.cell.scenario.place):
        arena.examine(0)
        first = stage.play(shard, DRY_RUN_SECONDS)
        if len(first.failures) >= max(count, failures_in_a_row(stage.study.allowed_failures)):
            return next(iter(first.failures.values()))
        arena.examine(DRY_RUN_SECONDS)
        second, seconds = _timed(stage, shard, DRY_RUN_SECONDS)
        verdict, timed, timed_size = arena.repeatability, second, count
        if arena.live and not arena.horizon and shard.cell.scenario.spec.game not in BUILT_IN:
            timed, seconds = _timed(stage, replace(shard, episodes=shard.episodes[:1]), LONG_EPISODE_SECONDS)
        is_finished, batch = not arena.live, shard.batch or 1
        if not arena.is_one_by_one and shard.cell.scenario.spec.game not in BUILT_IN:
            batch, seconds = _widened(stage, shard, seconds)
        # In small batches a network's call is shared by few episodes, so the cost is measured again at larger ones.
        while arena.is_one_by_one and shard.cell.scenario.spec.game not in BUILT_IN:
            # A wide batch would leave a cell too few shards to share among actors.
            largest = min(max(stage.study.episodes // FEWEST_WIDE_SHARDS, USER_EPISODES), arena.largest_batch)
            batch = shard.batch or affordable_batch(Costs(seconds, building_seconds, copy_bytes), largest)
            could_grow = not shard.batch and seconds * timed_size <= DRY_RUN_SECONDS
            roomy = affordable_batch(Costs(0, building_seconds, copy_bytes), largest) if could_grow else batch
            size = min(max(batch, min(next_size(timed_size), roomy)), stage.study.episodes)
            if arena.live or size <= timed_size or seconds * stage.study.episodes < NEGLIGIBLE_SECONDS:
                break
            larger = replace(shard, episodes=range(size))
            stage.play(larger, seconds=0)  # building its copies is counted apart
            (timed, seconds), timed_size = _timed(stage, larger, SHARD_SECONDS), size
    return DryRun(
        seconds,
        seconds_per_variant=building_seconds * (min(batch, stage.study.episodes) if arena.is_one_by_one else 1),
        batch=batch,
        finished=is_finished or len(second.seeds) > 0,
        reported=bool(second.outcomes.reported.any() or timed.outcomes.reported.any()),
        repeatable=verdict is not Repeatability.UNSEEDED and (verdict.needs_isolation or _agree(first, second)),
        repeatability=verdict,
        set_aside=arena.wrappers.set_aside,
        failure=next(iter((second.failures | timed.failures).values()), None),
    )


def _cost_of_a_copy(arena: Arena, seeds: np.ndarray) -> tuple[float, float]:
    """The seconds and bytes to make room for one more episode, in an `arena` that has so far played one alone."""
    memory, start = _resident_bytes(), time.monotonic()
    arena.reset(seeds)
    middle, grown = time.monotonic(), _resident_bytes() - memory
    arena.reset(seeds)  # this one builds nothing
    building, added = (middle - start) - (time.monotonic() - middle), max(len(seeds) - 1, 1)
    return max(building, 0) / added, max(grown, 0) / added


def _widened(stage: Stage, shard: Shard, seconds: float) -> tuple[int, float]:
    """A batched simulator's batch, and an episode's seconds in it. In the small `shard` one took these `seconds`.

    Its steps have a large fixed cost, so a small batch may be nearly as slow as a wide one, and says little about it.
    """
    arena, memory = stage.arena(shard.cell), _resident_bytes()

    def costs(size: int) -> tuple[float, float]:
        """The seconds of one episode's step, and of all that was played of an episode."""
        wider, spent = replace(shard, episodes=range(size)), []
        for allowed in (0, 0, WIDENING_SECONDS):  # to build it, to reset it, and to play
            start = time.process_time()  # a busy machine should not change the choice
            stage.play(wider, allowed)
            spent.append((time.process_time() - start) / size)
        has_steps = arena.clock > 1 and spent[2] > spent[1]
        return (spent[2] - spent[1]) / (arena.clock - 1) if has_steps else spent[2], spent[2]

    # With one generator for all slots a block is simulated whole, so it is no longer than the cell.
    largest = shard.batch or min(arena.largest_batch, max(stage.study.episodes, USER_EPISODES))
    size, is_gaining = len(shard.episodes), True
    step_seconds = costs(size)[0]
    while size < (larger := shard.batch or min(next_size(size), largest)):
        is_small = size <= FEW_EPISODES or (_resident_bytes() - memory) / size * larger <= BATCH_BYTES
        if not (shard.batch or (is_small and (is_gaining or seconds * larger <= SHARD_SECONDS))):
            break
        wider_step, wider_episode = costs(larger)
        if arena.live:
            wider_episode = max(wider_episode, seconds * wider_step / step_seconds)
        is_gaining = wider_step < WORTHWHILE_COST * step_seconds
        if not (shard.batch or is_gaining or wider_episode * larger <= SHARD_SECONDS):
            break
        size, step_seconds, seconds = larger, wider_step, wider_episode
    return shard.batch or size, seconds


def _timed(stage: Stage, shard: Shard, seconds: float) -> tuple[Played, float]:
    """Play `shard` for at most about `seconds`. Also returns the seconds that a whole episode of it takes."""
    arena, start = stage.arena(shard.cell), time.monotonic()
    played = stage.play(shard, seconds)
    elapsed, count = time.monotonic() - start, len(shard.episodes)
    if arena.live and arena.horizon:
        # Episodes are taken to go on ending at the rate seen so far.
        steps = int(played.outcomes.steps.sum()) + arena.live * max(arena.clock, 1)
        ending_rate = len(played.seeds) / steps
        steps_left = min(arena.horizon - arena.clock, 1 / ending_rate if ending_rate else arena.horizon)
        elapsed *= 1 + arena.live * steps_left / steps
    return played, elapsed / count


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _agree(first: Played, second: Played) -> bool:
    _, ours, theirs = np.intersect1d(first.episodes, second.episodes, return_indices=True)
    return np.array_equal(first.results[ours], second.results[theirs], equal_nan=True)
