"""Pursuit: three pursuers chase one evader in the cube [−1, 1]³.

The evader is caught when `captors` pursuers are within `capture_radius` of it at once. Each pursuer earns
1 then, and pays 1 / horizon for every step; `shaping` also pays it for closing in.
Spherical obstacles block movement and sight. The team sees the evader while any pursuer does.

What the parameters test: a short `sight`, hunting; a `patrol` evader that must be headed off, efficiency;
`captors` above 1, collaboration.
"""

import math
from typing import Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field

from mgce_ray.games.built_in.kernel_arena import GameParams, KernelArena, Team
from mgce_ray.games.built_in.pictures import Disc
from mgce_ray.games.built_in.ray_sensors import cast_rays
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
    within,
)
from mgce_ray.games.rng import kernel, uniform

Evader = Literal["flee", "dodge", "patrol", "hide"]
FLEE, DODGE, PATROL, HIDE = range(4)

PURSUERS = EVADER = 3  # the evader is the body after the pursuers
SPEED = 0.05  # a pursuer's, per step
AGILITY = 0.5  # the share of the gap to the commanded velocity that a step closes
ALARM_DISTANCE = 0.4  # the distance at which a hiding or dodging evader reacts
START_GAP = 0.9  # the least distance between a pursuer and the evader at the start
EVADER_RANGE = 0.8  # the evader's start and its waypoints lie within ± this
WAYPOINT_RADIUS, NEW_WAYPOINT_CHANCE = 0.2, 0.02  # it picks a new waypoint on arriving, or by chance in any step
TERRAIN_SALT = 0x5851F42D4C957F2D  # any constant would do, but another would move every obstacle
DRAWN_RADIUS = 0.04  # of a body in pictures; the rules treat bodies as points
AXES = np.concatenate([np.eye(3), -np.eye(3)])
CORNERS = np.array([(x, y, z) for x in (1, -1) for y in (1, -1) for z in (1, -1)]) / math.sqrt(3)
RAYS = np.concatenate([AXES, CORNERS])

# Rows of the state. Body b's position starts at row 6b, and its velocity at 6b + 3.
WAYPOINT, SEEN, OBSTACLES = 24, 27, 28
# Rows of an observation. Other bodies' positions are relative; velocities are in units of SPEED.
SELF_POSITION, SELF_VELOCITY, EVADER_POSITION, EVADER_VELOCITY, EVADER_SEEN, MATE_POSITIONS, RAY_READINGS = (
    0,
    3,
    6,
    9,
    12,
    13,
    19,
)


class PursuitParams(GameParams):
    horizon: int = Field(100, ge=1, le=1_000_000)
    stop_on_success: Literal[True] = True
    evader: Evader = "flee"
    evader_speed: float = Field(1.0, ge=0, le=4)
    sight: float = Field(4.0, gt=0)
    capture_radius: float = Field(0.12, gt=0, le=0.8)
    captors: int = Field(1, ge=1, le=PURSUERS)
    obstacles: int = Field(0, ge=0, le=32)
    obstacle_radius: float = Field(0.3, gt=0, le=0.5)
    shaping: float = Field(0, ge=0)


class Rules(NamedTuple):
    """The parameters in a form that kernels can take."""

    horizon: int
    evader: int
    evader_speed: float
    sight: float
    capture_radius: float
    captors: int
    obstacles: int
    obstacle_radius: float
    shaping: float


class Pursuit(KernelArena):
    Params = PursuitParams

    def __init__(self, params: PursuitParams) -> None:
        agents = tuple(f"pursuer_{n}" for n in range(PURSUERS))
        team = Team(agents, RAY_READINGS + len(RAYS), -1.0, np.eye(3), np.concatenate([np.zeros((1, 3)), AXES]))
        super().__init__(params, [team], OBSTACLES + 3 * params.obstacles)
        values = params.model_dump(include=set(Rules._fields))
        self.rules = Rules(**values | {"evader": get_args(Evader).index(params.evader)})

    def discs(self, column: int = 0) -> list[Disc]:
        circles = [(row, self.rules.obstacle_radius, "dimgray") for row in range(OBSTACLES, len(self.state), 3)]
        circles += [(6 * n, DRAWN_RADIUS, "royalblue") for n in range(PURSUERS)] + [
            (6 * EVADER, DRAWN_RADIUS, "orangered")
        ]
        return [
            Disc(self.state[row, column], self.state[row + 1, column], radius, colour)
            for row, radius, colour in circles
        ]

    def _place(self) -> None:
        _place(self.state, self.streams, self.rules)

    def advance(self) -> None:
        _advance(self.state, self.streams, self.controls, self.rewards, self.solved, self.live, self.rules)

    def _sense(self, agent: int, out: np.ndarray, offset: int) -> None:
        _sense(self.state, agent, self.rules.obstacle_radius, out, offset, self.live)


@kernel
def _place(state: np.ndarray, streams: np.ndarray, rules: Rules) -> None:
    for e in range(state.shape[1]):
        evader = random_point(streams, e, EVADER_RANGE)
        store(state, 6 * EVADER, e, evader)
        store(state, WAYPOINT, e, random_point(streams, e, EVADER_RANGE))
        for pursuer in range(PURSUERS):
            start = evader
            while length(sub(start, evader)) < START_GAP:
                start = random_point(streams, e, 1.0)
            store(state, 6 * pursuer, e, start)
        # Obstacles have a stream of their own, so that adding them changes nothing else about an episode.
        terrain = streams[e : e + 1] ^ np.uint64(TERRAIN_SALT)
        for obstacle in range(rules.obstacles):
            store(state, OBSTACLES + 3 * obstacle, e, random_point(terrain, 0, 1 - rules.obstacle_radius))
        for body in range(PURSUERS + 1):
            store(state, 6 * body, e, _pushed_out(state, e, load(state, 6 * body, e), rules))
        state[SEEN, e] = _is_seen(state, e, rules)


@kernel
def _advance(
    state: np.ndarray, streams: np.ndarray, controls: np.ndarray, rewards: np.ndarray, solved: np.ndarray,
    live: int, rules: Rules,
) -> None:  # fmt: skip
    for e in range(live):
        _move(state, e, EVADER, scale(_evade(state, streams, e, rules), rules.evader_speed), rules)
        close, evader = 0, load(state, 6 * EVADER, e)
        for pursuer in range(PURSUERS):
            command = controls[pursuer, 0, e], controls[pursuer, 1, e], controls[pursuer, 2, e]
            before = length(sub(load(state, 6 * pursuer, e), evader))
            _move(state, e, pursuer, scale(command, 1 / max(length(command), 1.0)), rules)
            distance = length(sub(load(state, 6 * pursuer, e), evader))
            close += distance < rules.capture_radius
            rewards[pursuer, e] = rules.shaping * (before - distance) - 1 / rules.horizon
        solved[e] = close >= rules.captors
        for pursuer in range(PURSUERS):
            rewards[pursuer, e] += solved[e]
        state[SEEN, e] = _is_seen(state, e, rules)


@kernel
def _move(state: np.ndarray, e: int, body: int, command: Vector, rules: Rules) -> None:
    position, velocity = load(state, 6 * body, e), load(state, 6 * body + 3, e)
    velocity = add(velocity, sub(command, velocity), AGILITY)
    moved = _pushed_out(state, e, within(add(position, velocity, SPEED), 1.0), rules)
    store(state, 6 * body, e, moved)
    store(state, 6 * body + 3, e, scale(sub(moved, position), 1 / SPEED))


@kernel
def _pushed_out(state: np.ndarray, e: int, position: Vector, rules: Rules) -> Vector:
    """`position`, moved to the surface of any obstacle that it lies in."""
    for obstacle in range(rules.obstacles):
        centre = load(state, OBSTACLES + 3 * obstacle, e)
        outward = sub(position, centre)
        if dot(outward, outward) < rules.obstacle_radius**2:
            position = add(centre, unit(outward), rules.obstacle_radius)
    return position


@kernel
def _is_seen(state: np.ndarray, e: int, rules: Rules) -> bool:
    for pursuer in range(PURSUERS):
        eye = load(state, 6 * pursuer, e)
        line = sub(load(state, 6 * EVADER, e), eye)
        clear = dot(line, line) <= rules.sight**2
        for obstacle in range(rules.obstacles if clear else 0):
            centre = sub(load(state, OBSTACLES + 3 * obstacle, e), eye)
            miss = add(centre, line, -min(max(dot(centre, line) / max(dot(line, line), 1e-12), 0.0), 1.0))
            # A body that rests on an obstacle is not hidden by it.
            clear &= dot(miss, miss) > (0.95 * rules.obstacle_radius) ** 2
        if clear:
            return True
    return False


@kernel
def _evade(state: np.ndarray, streams: np.ndarray, e: int, rules: Rules) -> Vector:
    """The evader's command: a direction, or zero."""
    here = load(state, 6 * EVADER, e)
    if length(sub(load(state, WAYPOINT, e), here)) < WAYPOINT_RADIUS or uniform(streams, e) < NEW_WAYPOINT_CHANCE:
        store(state, WAYPOINT, e, random_point(streams, e, EVADER_RANGE))
    onward = unit(sub(load(state, WAYPOINT, e), here))
    if rules.evader == PATROL:
        return onward
    away, threat = scale(here, 0.0), (9.0, 9.0, 9.0)  # `threat` becomes the offset from the nearest pursuer
    for pursuer in range(PURSUERS):
        offset = sub(here, load(state, 6 * pursuer, e))
        away = add(away, unit(offset), 1 / (dot(offset, offset) + 1e-6))
        threat = offset if dot(offset, offset) < dot(threat, threat) else threat
    alarmed = length(threat) < ALARM_DISTANCE
    if rules.evader == HIDE and not alarmed:
        return 0.0, 0.0, 0.0
    if rules.evader == DODGE:
        sideways = unit(cross(threat, cross(onward, threat)))
        return unit(add(scale(unit(away), 0.6), sideways, 1.0)) if alarmed else onward
    walls = _wall_push(here[0]), _wall_push(here[1]), _wall_push(here[2])
    return unit(add(add(away, walls, 1.0), onward, 0.3))


@kernel
def _wall_push(x: float) -> float:
    """The walls' inverse-square repulsion along one axis. They act from just outside the cube, so it stays finite."""
    return 0.2 * (1 / (1.05 + x) ** 2 - 1 / (1.05 - x) ** 2)


@kernel
def _sense(state: np.ndarray, pursuer: int, obstacle_radius: float, out: np.ndarray, offset: int, live: int) -> None:
    end, seen = offset + live, state[SEEN]
    for axis in range(3):
        position = state[6 * pursuer + axis]
        relative, velocity = out[EVADER_POSITION + axis, offset:end], out[EVADER_VELOCITY + axis, offset:end]
        evader, evader_velocity = state[6 * EVADER + axis], state[6 * EVADER + 3 + axis]
        for e in range(live):
            relative[e], velocity[e] = (evader[e] - position[e]) * seen[e], evader_velocity[e] * seen[e]
        for n in range(PURSUERS - 1):
            relative, mate = (
                out[MATE_POSITIONS + 3 * n + axis, offset:end],
                state[6 * ((pursuer + 1 + n) % PURSUERS) + axis],
            )
            for e in range(live):
                relative[e] = mate[e] - position[e]
    for row in range(7):  # the pursuer's position and velocity, and then whether the evader is seen
        source = seen if row == 6 else state[6 * pursuer + row]
        target = out[EVADER_SEEN if row == 6 else SELF_POSITION + row, offset:end]
        for e in range(live):
            target[e] = source[e]
    cast_rays(state, 6 * pursuer, OBSTACLES, obstacle_radius, RAYS, out, offset, live)
