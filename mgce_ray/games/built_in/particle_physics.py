"""The physics of the multi-agent particle environments (Mordatch and Abbeel, 2018), as mpe2 has them.

On top come optional walls at ±1, round obstacles, and range rays that sense those.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from pydantic import Field

from mgce_ray.games.built_in.kernel_arena import GameParams, KernelArena, Team
from mgce_ray.games.built_in.pictures import Disc
from mgce_ray.games.built_in.ray_sensors import cast_rays
from mgce_ray.games.rng import kernel, uniform

DT, DAMPING, CONTACT_FORCE, CONTACT_MARGIN = 0.1, 0.25, 100.0, 1e-3  # mpe2's values
PLACEMENT_TRIES = 50  # for each obstacle; after that it stays where it was last drawn
# mpe2's contact force is a softplus of the overlap. It is computed only within this distance of just touching, since
# further out it is almost 0, and further in almost linear.
SOFT_ZONE = 20 * CONTACT_MARGIN
# What the five actions push towards: nowhere, −x, +x, −y, +y.
PUSHES = np.array([[0.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [0.0, -1.0], [0.0, 1.0]])
RAYS = np.array([(math.cos(k * math.pi / 4), math.sin(k * math.pi / 4)) for k in range(8)])
ZERO = 0  # the state's first row is always 0; then each agent has x, y and their velocities

# Each observed number is the difference between two rows of the state: (plus, minus).
ObservationTerm = tuple[int, int]


class ParticleParams(GameParams):
    horizon: int = Field(25, ge=1, le=1_000_000)
    walls: bool = False
    sensors: bool = False
    obstacles: int = Field(0, ge=0, le=32)
    obstacle_radius: float = Field(0.2, gt=0, le=0.5)


class Body(NamedTuple):
    name: str
    radius: float
    colour: str
    acceleration: float = 5.0
    top_speed: float = math.inf
    collides: bool = True


class Landmark(NamedTuple):
    radius: float
    colour: str
    collides: bool = False
    start_range: float = 1.0  # it starts within ± this


@kernel
def body_row(agent: int) -> int:
    return 1 + 4 * agent


def absolute(row: int, size: int = 2) -> list[ObservationTerm]:
    """Observe `size` rows of the state as they are."""
    return [(row + n, ZERO) for n in range(size)]


def relative(rows: list[int], origin: int) -> list[ObservationTerm]:
    """Observe the positions that start at `rows`, relative to the one at `origin`."""
    return [(row + axis, origin + axis) for row in rows for axis in range(2)]


class ParticleArena(KernelArena):
    """After the bodies, the state holds the landmarks, `extra` rows of the game's own, and the obstacles."""

    def __init__(self, params: ParticleParams, bodies: list[Body], landmarks: list[Landmark], extra: int = 0) -> None:
        self.params, self.bodies, self.landmarks = params, bodies, landmarks
        self.body_rows = [body_row.py_func(n) for n in range(len(bodies) + 1)]
        first = self.body_rows.pop()
        self.landmark_rows = [first + 2 * n for n in range(len(landmarks))]
        self.extra_row = first + 2 * len(landmarks)
        self._obstacle_row = self.extra_row + extra
        self._obstacle_rows = [self._obstacle_row + 2 * n for n in range(params.obstacles)]
        self._terms = [np.array(self._observation_terms(agent), np.uint32) for agent in range(len(bodies))]
        self._motors = np.array([(body.acceleration, body.top_speed) for body in bodies])
        self._pairs, self._contact_distances = self._contacts()
        teams = []
        for number, body in enumerate(bodies):
            rays = len(RAYS) if params.sensors and body.acceleration > 0 else 0
            effects = self._effects_of(number)
            teams.append(Team((body.name,), len(self._terms[number]) + rays, 0.0, effects, effects))
        super().__init__(params, teams, self._obstacle_row + 2 * params.obstacles)

    @abstractmethod
    def _observation_terms(self, agent: int) -> list[ObservationTerm]:
        """What the agent observes, before any rays."""

    @abstractmethod
    def _compute_rewards(self) -> None:
        """Fill in `rewards` and `solved`."""

    def _effects_of(self, agent: int) -> np.ndarray:
        """[action, control]: what each discrete action, or each component of a continuous one, does."""
        return PUSHES

    def arrange(self, agents: np.ndarray, landmarks: np.ndarray) -> None:
        """Put the agents and landmarks of every episode at these (x, y), just after a reset."""
        for row, position in zip(self.body_rows + self.landmark_rows, [*agents, *landmarks], strict=True):
            self.state[row : row + 2] = np.reshape(position, (2, 1))

    def discs(self, column: int = 0) -> list[Disc]:
        obstacles = [Landmark(self.params.obstacle_radius, "dimgray")] * self.params.obstacles
        entities: list[Body | Landmark] = [*obstacles, *self.landmarks, *self.bodies]
        rows = self._obstacle_rows + self.landmark_rows + self.body_rows
        return [
            Disc(self.state[row, column], self.state[row + 1, column], entity.radius, entity.colour)
            for row, entity in zip(rows, entities, strict=True)
        ]

    def _place(self) -> None:
        # Obstacles are drawn last, so adding them moves nothing else.
        start_ranges = [1.0] * len(self.bodies) + [landmark.start_range for landmark in self.landmarks]
        _scatter(self.state, self.streams, np.array(self.body_rows + self.landmark_rows), np.array(start_ranges))
        self._place_extra()
        if self._obstacle_rows:
            rows, occupied = np.array(self._obstacle_rows), np.array(self.body_rows + self.landmark_rows)
            radii = np.array([body.radius for body in self.bodies] + [landmark.radius for landmark in self.landmarks])
            _scatter_clear(self.state, self.streams, rows, occupied, radii + self.params.obstacle_radius)

    def _place_extra(self) -> None:
        """Draw the game's own rows."""

    def advance(self) -> None:
        _move(
            self.state, self.controls, self._motors, self._pairs, self._contact_distances, self.params.walls, self.live
        )
        self._compute_rewards()

    def _sense(self, agent: int, out: np.ndarray, offset: int) -> None:
        _write_observations(self.state, self._terms[agent], out, offset, self.live)
        if len(out) > len(self._terms[agent]):
            agent_row, radius = self.body_rows[agent], self.params.obstacle_radius
            cast_rays(self.state, agent_row, self._obstacle_row, radius, RAYS, out, offset, self.live)

    def _contacts(self) -> tuple[np.ndarray, np.ndarray]:
        """Every (agent, other's row, other agent or −1) that can touch, and the distance at which it does."""
        fixed = [
            (row, landmark.radius)
            for row, landmark in zip(self.landmark_rows, self.landmarks, strict=True)
            if landmark.collides
        ]
        obstacles = [(row, self.params.obstacle_radius) for row in self._obstacle_rows]
        contacts = []
        for a, body in enumerate(self.bodies):
            later = [(b, other) for b, other in enumerate(self.bodies) if b > a and other.collides and body.collides]
            contacts += [(a, self.body_rows[b], b, body.radius + other.radius) for b, other in later]
            solid = (fixed if body.collides else []) + (obstacles if body.acceleration > 0 else [])
            contacts += [(a, row, -1, body.radius + radius) for row, radius in solid]
        table = np.array(contacts).reshape(-1, 4)
        return table[:, :3].astype(np.int64), table[:, 3].copy()


@kernel
def _scatter(state: np.ndarray, streams: np.ndarray, rows: np.ndarray, start_ranges: np.ndarray) -> None:
    for n, row in enumerate(rows):
        for axis in range(2):
            out, start_range = state[row + axis], start_ranges[n]
            for e in range(len(streams)):
                out[e] = start_range * (2 * uniform(streams, e) - 1)


@kernel
def _scatter_clear(
    state: np.ndarray, streams: np.ndarray, rows: np.ndarray, occupied: np.ndarray, gaps: np.ndarray
) -> None:
    """Keep obstacles off the agents and the landmarks, as far as there is room."""
    for e in range(len(streams)):
        for row in rows:
            for _ in range(PLACEMENT_TRIES):
                x, y = 1.8 * uniform(streams, e) - 0.9, 1.8 * uniform(streams, e) - 0.9
                state[row, e], state[row + 1, e], clear = x, y, True
                for n, other in enumerate(occupied):
                    clear &= (x - state[other, e]) ** 2 + (y - state[other + 1, e]) ** 2 > gaps[n] ** 2
                if clear:
                    break


@kernel
def _move(
    state: np.ndarray, controls: np.ndarray, motors: np.ndarray, pairs: np.ndarray, contact_distances: np.ndarray,
    walls: bool, live: int,
) -> None:  # fmt: skip
    """The first two controls become forces, in place."""
    for agent in range(len(motors)):
        for axis in range(2):
            force, acceleration = controls[agent, axis], motors[agent, 0]
            for e in range(live):
                force[e] *= acceleration
    for n in range(len(pairs)):
        _add_contact_forces(state, controls, pairs[n, 0], pairs[n, 1], pairs[n, 2], contact_distances[n], live)
    for agent in range(len(motors)):
        row, top_speed = body_row(agent), motors[agent, 1]
        for axis in range(2):
            position, velocity, force = state[row + axis], state[row + 2 + axis], controls[agent, axis]
            for e in range(live):
                position[e] += velocity[e] * DT
                velocity[e] = velocity[e] * (1 - DAMPING) + force[e] * DT
            for e in range(live if walls else 0):
                inside = min(max(position[e], -1.0), 1.0)
                into_wall = (abs(inside) == 1.0) & (velocity[e] * inside > 0)
                position[e], velocity[e] = inside, 0.0 if into_wall else velocity[e]
        vx, vy = state[row + 2], state[row + 3]
        for e in range(live if top_speed < math.inf else 0):
            brake = top_speed / max(math.sqrt(vx[e] * vx[e] + vy[e] * vy[e]), top_speed)
            vx[e], vy[e] = vx[e] * brake, vy[e] * brake


@kernel
def _add_contact_forces(
    state: np.ndarray, forces: np.ndarray, a: int, other_row: int, b: int, contact_distance: float, live: int
) -> None:
    x, y, other_x, other_y = state[body_row(a)], state[body_row(a) + 1], state[other_row], state[other_row + 1]
    # Contacts are rare and hard to predict, so they are first listed without a branch, and only then computed.
    is_near, near, count = np.empty(live, np.uint8), np.empty(live + 1, np.uint32), np.uint64(0)
    for e in range(live):
        is_near[e] = (x[e] - other_x[e]) ** 2 + (y[e] - other_y[e]) ** 2 < (contact_distance + SOFT_ZONE) ** 2
    for e in range(live):
        near[count] = e
        count += np.uint64(is_near[e])
    for e in near[:count]:
        dx, dy = x[e] - other_x[e], y[e] - other_y[e]
        distance = math.sqrt(dx * dx + dy * dy)
        depth = contact_distance - distance
        if depth < SOFT_ZONE:
            depth = CONTACT_MARGIN * math.log(1 + math.exp(depth / CONTACT_MARGIN))
        push = CONTACT_FORCE * depth / max(distance, 1e-12)
        forces[a, 0, e] += push * dx
        forces[a, 1, e] += push * dy
        if b >= 0:
            forces[b, 0, e] -= push * dx
            forces[b, 1, e] -= push * dy


@kernel
def _write_observations(state: np.ndarray, terms: np.ndarray, out: np.ndarray, offset: int, live: int) -> None:
    for n in range(len(terms)):
        target, plus, minus = out[n, offset : offset + live], state[terms[n, 0]], state[terms[n, 1]]
        for e in range(live):
            target[e] = plus[e] - minus[e]


@kernel
def squared_distances(state: np.ndarray, row: int, other: int, out: np.ndarray) -> None:
    x, y, other_x, other_y = state[row], state[row + 1], state[other], state[other + 1]
    for e in range(len(out)):
        out[e] = (x[e] - other_x[e]) ** 2 + (y[e] - other_y[e]) ** 2
