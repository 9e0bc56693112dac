"""Scripted pursuers. Each sees only its own observation, as a learned policy would.

`naive` flies at the evader. The others add one skill each: `interceptor` cuts it off, `voronoi` shrinks the
evader's room, `sweeper` searches methodically, and `tracker` filters its senses.
"""

import math
from collections.abc import Callable

import numpy as np

from mgce_ray.games.arena import Seat, Turn
from mgce_ray.games.built_in.pursuit import (
    EVADER_POSITION,
    EVADER_SEEN,
    EVADER_VELOCITY,
    MATE_POSITIONS,
    SELF_POSITION,
    SELF_VELOCITY,
    SPEED,
)
from mgce_ray.games.built_in.vector_math import (
    Vector,
    add,
    cross,
    dot,
    length,
    load,
    random_point,
    scale,
    store,
    sub,
    unit,
)
from mgce_ray.games.rng import kernel
from mgce_ray.policies.policy import Policy

NAIVE, INTERCEPTOR, VORONOI, SWEEPER, TRACKER = range(5)
STYLES = {"naive": NAIVE, "interceptor": INTERCEPTOR, "voronoi": VORONOI, "sweeper": SWEEPER, "tracker": TRACKER}
# Rows of a pursuer's memory.
GOAL, HAS_GOAL, ESTIMATE, TRACKING, MEMORY_SIZE = 0, 3, 4, 7, 8
# HAS_GOAL counts down from 1. A goal is given up after this many steps, in case it lies inside an obstacle.
WANDER_STEPS, LAST_SEEN_STEPS = 40, 10
# Sweepers circle at three heights this far apart, which spreads their sight over the cube.
SWEEP_RADIUS, LAYER_SPACING = 0.6, 0.62
TRACKING_GAIN = 0.1  # the weight of each new observation in the tracker's estimate


class ScriptedPursuer(Policy):
    def __init__(self, seat: Seat, style: int) -> None:
        super().__init__(seat)
        self._style = style
        self._numbers = np.array([int(agent.rpartition("_")[2]) for agent in seat.agents])

    def start(self, seeds: np.ndarray) -> None:
        self._streams = self.agent_streams(seeds, "search")
        self._memory = np.zeros((MEMORY_SIZE, len(self._streams)))
        self._layers = np.repeat((self._numbers - 1) * LAYER_SPACING, len(seeds))

    def act(self, turn: Turn) -> np.ndarray:
        observations = np.ascontiguousarray(turn.observations.T)
        return _steer(observations, turn.slots, self._memory, self._streams, self._layers, self._style).T


def _factory(style: int) -> Callable[[Seat, object], Policy]:
    return lambda seat, game: ScriptedPursuer(seat, style)


POLICIES = {name: _factory(style) for name, style in STYLES.items()}


@kernel
def _steer(
    observations: np.ndarray, slots: np.ndarray, memory: np.ndarray, streams: np.ndarray, layers: np.ndarray, style: int
) -> np.ndarray:
    commands = np.empty((3, len(slots)), np.float32)
    for row, slot in enumerate(slots):
        here, evader = load(observations, SELF_POSITION, row), load(observations, EVADER_POSITION, row)
        if observations[EVADER_SEEN, row] < 0.5:
            memory[TRACKING, slot] = 0.0
            if style == SWEEPER:
                heading = _sweep(here, memory, slot, layers[slot])
            else:
                heading = _wander(here, memory, streams, slot)
        else:
            store(memory, GOAL, slot, add(here, evader, 1.0))  # where to look first if it slips out of sight
            memory[HAS_GOAL, slot] = 1.0
            if style == INTERCEPTOR:
                heading = _intercept(evader, load(observations, EVADER_VELOCITY, row))
            elif style == VORONOI:
                heading = _voronoi(
                    here, evader, load(observations, MATE_POSITIONS, row), load(observations, MATE_POSITIONS + 3, row)
                )
            elif style == TRACKER:
                heading = _track(observations, row, memory, slot)
            else:
                heading = evader
        store(commands, 0, row, unit(heading))
    return commands


@kernel
def _wander(here: Vector, memory: np.ndarray, streams: np.ndarray, slot: int) -> Vector:
    """Fly to one random point after another."""
    memory[HAS_GOAL, slot] -= 1 / WANDER_STEPS
    if memory[HAS_GOAL, slot] <= 0 or length(sub(load(memory, GOAL, slot), here)) < 0.15:
        store(memory, GOAL, slot, random_point(streams, slot, 1.0))
        memory[HAS_GOAL, slot] = 1.0
    return sub(load(memory, GOAL, slot), here)


@kernel
def _sweep(here: Vector, memory: np.ndarray, slot: int, layer: float) -> Vector:
    """Circle at the pursuer's own height, after a look at where the evader last was."""
    memory[HAS_GOAL, slot] -= 1 / LAST_SEEN_STEPS
    last_seen = sub(load(memory, GOAL, slot), here)
    if memory[HAS_GOAL, slot] > 0 and length(last_seen) > 0.1:
        return last_seen
    radius = max(math.hypot(here[0], here[1]), 1e-6)
    outward, onward = (here[0] / radius, here[1] / radius, 0.0), (-here[1] / radius, here[0] / radius, 0.0)
    return add(add(onward, outward, 3 * (SWEEP_RADIUS - radius)), (0.0, 0.0, 1.0), 3 * (layer - here[2]))


@kernel
def _intercept(evader: Vector, velocity: Vector) -> Vector:
    """Constant bearing: match the evader's motion across the line of sight, and close in with what is left."""
    ahead = unit(evader)
    across = add(velocity, ahead, -dot(velocity, ahead))
    across = scale(across, min(1.0, 0.8 / max(length(across), 1e-9)))
    return add(across, ahead, math.sqrt(1 - dot(across, across)))


@kernel
def _voronoi(here: Vector, evader: Vector, mate: Vector, other_mate: Vector) -> Vector:
    """Head for the centroid of the face shared with the evader's Voronoi cell, which shrinks that cell fastest.

    The centroid is that of a grid on the bisecting plane. Without such a face, chase.
    """
    normal = unit(evader)
    across = unit(cross(normal, (0.0, 0.0, 1.0) if abs(normal[2]) < 0.9 else (1.0, 0.0, 0.0)))
    along, middle = cross(normal, across), scale(evader, 0.5)
    spacing = 0.35 * min(length(evader), 1.0)
    total, points = scale(evader, 0.0), 0
    for i in range(-3, 4):
        for j in range(-3, 4):
            point = add(add(middle, across, i * spacing), along, j * spacing)
            at, first, second = add(here, point, 1.0), sub(point, mate), sub(point, other_mate)
            in_cube = max(abs(at[0]), abs(at[1]), abs(at[2])) <= 1.0
            shared = in_cube & (dot(point, point) <= min(dot(first, first), dot(second, second)))
            total, points = add(total, point, 1.0 * shared), points + shared
    return total if points else evader


@kernel
def _track(observations: np.ndarray, row: int, memory: np.ndarray, slot: int) -> Vector:
    """Steer by a running estimate of the gap to the evader, which averages the noise away."""
    gap = load(observations, EVADER_POSITION, row)
    if memory[TRACKING, slot]:
        closing = sub(load(observations, EVADER_VELOCITY, row), load(observations, SELF_VELOCITY, row))
        expected = add(load(memory, ESTIMATE, slot), closing, SPEED)
        gap = add(expected, sub(gap, expected), TRACKING_GAIN)
    store(memory, ESTIMATE, slot, gap)
    memory[TRACKING, slot] = 1.0
    return gap
