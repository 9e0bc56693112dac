"""Finding out whether a simulator's episodes follow from its seeds, by playing a few slots for a few steps."""

import math
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from mgce_ray.common.errors import UserError
from mgce_ray.common.watchdog import beat
from mgce_ray.games.arena import Batch, Repeatability
from mgce_ray.games.batched.simulator import Frame, Simulator
from mgce_ray.games.env_runners import checksum

FEWEST_STEPS, MOST_STEPS = 3, 1000
TRACES = 3  # that a seeded simulator plays in an audit
OTHER_SEEDS = 8  # a game of few outcomes may repeat by chance, so it gets several tries
IGNORES_SEED = (
    "game: it ignores the seed that it is reset with, so every batch would repeat the same episodes. "
    "Draw its random numbers from that seed."
)


def audit(build: Callable[[], Simulator], seconds: float, rebuilds: bool) -> Repeatability:
    """A simulator's repeatability. Raises `UserError` if it ignores its seed.

    Args:
        build: makes a new one with a few slots.
        seconds: about how long to play.
        rebuilds: whether the scenario asks for a new one for each batch.
    """
    with closing(build()) as simulator:
        first, steps = _trace(simulator, 0, MOST_STEPS, seconds / TRACES)
    others, slots_differ = range(1, OTHER_SEEDS + 1), len(set(first)) > 1

    def on_a_new_one(batch: int) -> list[int]:
        with closing(build()) as new:
            return _trace(new, batch, steps)[0]

    with closing(build()) as used:
        is_constant = all(_trace(used, batch, steps)[0] == first for batch in others)
        if is_constant and slots_differ:
            raise UserError(IGNORES_SEED)
        if is_constant or _trace(used, 0, steps)[0] == first:
            return Repeatability.SEEDED
    if any(on_a_new_one(0) != first for _ in range(2)):
        return Repeatability.UNSEEDED
    if (slots_differ or not rebuilds) and all(on_a_new_one(batch) == first for batch in others):
        raise UserError(f"{IGNORES_SEED} If it has one fixed start and only keeps state, write `rebuild: true`.")
    return Repeatability.KEEPS_STATE


def _trace(simulator: Simulator, batch: int, steps: int, seconds: float = math.inf) -> tuple[list[int], int]:
    """A checksum of each slot's first episode under idle actions, and how many steps were played."""
    slots = np.arange(simulator.size)
    frame, deadline = simulator.reset(batch * simulator.size + slots), time.monotonic() + seconds
    sums, is_going, step = [_checksum(frame, slot, 0) for slot in slots.tolist()], np.ones(simulator.size, bool), 0
    while is_going.any() and step < steps and (step < FEWEST_STEPS or time.monotonic() < deadline):
        frame, step = simulator.step(simulator.idle_actions(frame), slots), step + 1
        for slot in slots[is_going].tolist():
            sums[slot] = _checksum(frame, slot, sums[slot])
        is_going &= ~frame.is_over
        beat()
    return sums, step


def _checksum(frame: Frame, slot: int, running: int) -> int:
    def row(batch: Batch) -> Batch:
        if isinstance(batch, np.ndarray):
            return batch[slot]
        return [row(part) for part in (batch.values() if isinstance(batch, dict) else batch)]

    reported = [report.values[slot] for report in frame.reports.values() if report.is_given[slot]]
    seen = [] if frame.is_over[slot] else row(frame.observations)  # after the end, it may be the next episode's
    return checksum([seen, frame.rewards[:, slot], frame.is_over[slot], reported], running)
