"""Measuring what a batch of a cell costs, in an actor, in order to choose its size."""

import math
import time
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from mgce_ray.common.memory import resident_bytes
from mgce_ray.core.cells import variant_count
from mgce_ray.games.arena import Arena
from mgce_ray.rollouts.batch_sizes import (
    BATCH_BYTES,
    FEWEST_WIDE_SHARDS,
    SHARD_SECONDS,
    Costs,
    affordable_batch,
    next_size,
)
from mgce_ray.rollouts.shard_results import Played
from mgce_ray.rollouts.shards import FEW_EPISODES, USER_EPISODES, Shard
from mgce_ray.rollouts.stage import Stage

QUICK_SECONDS = 0.3  # a batch that takes less is worth trying at a larger size
NEGLIGIBLE_SECONDS = 1.0  # a pairing that takes less, even at a small batch, is not timed at a large one
WIDENING_SECONDS = 0.1  # of play at each size
WORTHWHILE_COST = 0.85  # a simulator's batch grows, however long it gets, while a step's cost falls to this share

_copy_bytes: WeakKeyDictionary[Arena, float] = WeakKeyDictionary()


def bytes_per_copy(arena: Arena, seeds: np.ndarray) -> float:
    """To make room for one more episode. Only an `arena`'s first dry run builds copies, so that one's answer stands."""
    if arena not in _copy_bytes and len(seeds):
        memory = resident_bytes()
        arena.reset(seeds)
        _copy_bytes[arena] = max(resident_bytes() - memory, 0) / max(len(seeds) - 1, 1)
    return _copy_bytes.get(arena, 0)


def batch_of_copies(stage: Stage, shard: Shard, costs: Costs, played: Played) -> tuple[int, float, Played]:
    """The batch of a game that has a copy for each episode, an episode's seconds in it, and the last episodes played.

    The `costs` are those in the small `shard`, of which `played` is the result. There a network's call is shared by few
    episodes, so they are measured again in larger batches.
    """
    arena, episodes, timed_size = stage.arena(shard.cell), stage.study.episodes, len(shard.episodes)
    largest = min(max(episodes // FEWEST_WIDE_SHARDS, USER_EPISODES), arena.largest_batch)
    variants = variant_count(stage.study.scenarios[shard.cell.scenario.family])
    while True:
        affordable = partial(
            affordable_batch, largest=largest, variant_seconds=costs.seconds * episodes * len(stage.study.strategies)
        )
        size = batch = shard.batch or affordable(costs)
        if not shard.batch and costs.seconds * timed_size <= QUICK_SECONDS:
            size = max(batch, min(next_size(timed_size), affordable(costs._replace(seconds=0))))
        if arena.live or min(size, episodes) <= timed_size or costs.seconds * episodes * variants < NEGLIGIBLE_SECONDS:
            return batch, costs.seconds, played
        larger = replace(shard, episodes=range(timed_size := min(size, episodes)))
        stage.play(larger, seconds=0)  # building its copies is counted apart
        played, seconds = timed_play(stage, larger, SHARD_SECONDS)
        costs = costs._replace(seconds=seconds)


def batch_of_a_simulator(stage: Stage, shard: Shard, seconds: float) -> tuple[int, float]:
    """A batched simulator's batch, and an episode's seconds in it. In the small `shard` one took these `seconds`.

    Its steps have a large fixed cost, so a small batch may be nearly as slow as a wide one, and says little about it.
    """
    arena, memory = stage.arena(shard.cell), resident_bytes()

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
        is_small = size <= FEW_EPISODES or (resident_bytes() - memory) / size * larger <= BATCH_BYTES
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


def timed_play(stage: Stage, shard: Shard, seconds: float) -> tuple[Played, float]:
    """Play `shard` for at most about `seconds`. Also returns the seconds that a whole episode of it takes."""
    arena, start = stage.arena(shard.cell), time.monotonic()
    played = stage.play(shard, seconds)
    elapsed, count = time.monotonic() - start, len(shard.episodes)
    if arena.live and (arena.horizon or len(played.seeds)):
        # Episodes are taken to go on ending at the rate seen so far.
        steps = int(played.outcomes.steps.sum()) + arena.live * max(arena.clock, 1)
        ending_rate = len(played.seeds) / steps
        steps_left = min((arena.horizon or math.inf) - arena.clock, 1 / ending_rate if ending_rate else math.inf)
        elapsed *= 1 + arena.live * steps_left / steps
    return played, elapsed / count
