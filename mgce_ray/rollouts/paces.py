"""How long cells take: timing a sample of them as a campaign would play them, and adding up the rest."""

import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from mgce_ray.core.cells import Key
from mgce_ray.rollouts.batch_timing import timed_play
from mgce_ray.rollouts.lineup import packages
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

SAMPLED_CELLS = 12  # in all; but every pairing has one
SAMPLING_SECONDS, SHORTEST_SAMPLE_SECONDS = 20.0, 0.3  # the most play in all; but a sample may always take the latter
ENOUGH_EPISODES, ENOUGH_SECONDS = 8, 0.05  # of one cell; the mean of 8 lengths is seldom out by half
BOOKKEEPING_SECONDS = 0.001  # to send, store and score a cell, as measured on studies of thousands


class Pace(NamedTuple):
    """One core's seconds in a pairing."""

    per_episode: float
    per_variant: float = 0  # to build the copies of the game, which all strategies then share
    per_cell: float = 0  # to load the policies
    is_guess: bool = False  # since no episode ended


class Sample(NamedTuple):
    shard: Shard  # all of a cell's episodes
    seconds: float  # the most to play


def samples(shards: list[Shard], episodes: int) -> list[Sample]:
    """Cells to time, of those that these `shards` belong to, and which have so many `episodes`.

    They are spread evenly over each pairing's variants, and the strategies take different ones.
    """
    variants: dict[Key, list[Shard]] = defaultdict(list)
    for shard in {shard.cell.key: shard for shard in shards}.values():
        variants[shard.cell.pairing].append(replace(shard, episodes=range(episodes)))
    strategies = list(dict.fromkeys(strategy for strategy, _, _ in variants))
    chosen = []
    for (strategy, _, _), cells in variants.items():
        count = min(math.ceil(SAMPLED_CELLS / len(variants)), len(cells))
        offset = (strategies.index(strategy) + 0.5) / len(strategies)
        chosen += [cells[int((number + offset) * len(cells) / count)] for number in range(count)]
    return [Sample(shard, max(SAMPLING_SECONDS / len(chosen), SHORTEST_SAMPLE_SECONDS)) for shard in chosen]


def time_sample(stage: Stage, sample: Sample) -> Pace:
    """Play a `sample`'s first batches on the `stage`."""
    shard, size = sample.shard, sample.shard.batch
    arena, _ = stage.seat(shard.cell, shard.known)
    stage.unseat()  # only the first loading imports anything
    loading = _seconds_of(lambda: stage.seat(shard.cell, shard.known))
    first_batch = replace(shard, episodes=shard.episodes[:size])
    first_start, second_start = (_seconds_of(lambda: stage.play(first_batch, 0)) for _ in range(2))
    building = stage.building_seconds + max(first_start - second_start, 0)
    # A batch is sized on the first variant. In a much slower one, only an episode that plays alone may end in time.
    sizes = (size, 1) if size > 1 and arena.is_one_by_one else (size,)
    start = time.monotonic()
    for size in sizes:
        per_episode, has_ended = _time_batches(stage, shard, size, sample.seconds / len(sizes))
        if has_ended:
            break
    # A user's game is watched closely in its first steps in a process, which may be most of a quick sample.
    if packages(shard.cell) and time.monotonic() - start < SHORTEST_SAMPLE_SECONDS:
        per_episode = min(per_episode, _time_batches(stage, shard, size, SHORTEST_SAMPLE_SECONDS)[0])
    return Pace(per_episode, building, loading, is_guess=not has_ended)


def _time_batches(stage: Stage, shard: Shard, size: int, allowed: float) -> tuple[float, bool]:
    """An episode's seconds in batches of this `size`, and whether any ended in the seconds `allowed`."""
    deadline, seconds, begun, ended = time.monotonic() + allowed, 0.0, 0, 0
    while episodes := shard.episodes[begun : begun + size]:
        played, each = timed_play(stage, replace(shard, episodes=episodes), deadline - time.monotonic())
        if ended and not len(played.seeds):  # the episodes that ended say more than a guess at these
            break
        seconds, begun, ended = seconds + each * len(episodes), begun + len(episodes), ended + len(played.seeds)
        if time.monotonic() > deadline or (begun >= ENOUGH_EPISODES and seconds >= ENOUGH_SECONDS):
            break
    return seconds / begun, ended > 0


def typical_pace(paces: list[Pace]) -> Pace:
    """Of one pairing's samples. One that built its game first in a process also imported it, hence the median."""
    per_episode, per_variant, per_cell, is_guess = zip(*paces, strict=True)
    return Pace(statistics.mean(per_episode), statistics.median_low(per_variant), min(per_cell), any(is_guess))


def work_seconds(shards: list[Shard], paces: Mapping[Key, Pace]) -> dict[Key, float]:
    """By pairing, how long one core takes to play these `shards` at these `paces`."""
    seconds: dict[Key, float] = defaultdict(float)
    for shard in shards:
        seconds[shard.cell.pairing] += paces[shard.cell.pairing].per_episode * len(shard.episodes)
    cells = {shard.cell.key: shard.cell for shard in shards}.values()
    sharers = Counter(cell.variant for cell in cells)
    for cell in cells:
        pace = paces[cell.pairing]
        seconds[cell.pairing] += pace.per_variant / sharers[cell.variant] + pace.per_cell + BOOKKEEPING_SECONDS
    return dict(seconds)


def _seconds_of(call: Callable[[], object]) -> float:
    start = time.monotonic()
    call()
    return time.monotonic() - start
