"""The battle simulator: two armies fight, unit by unit, on a 2D field.

A unit walks at a near enemy that it can hit, and fires when in range; a healer follows hurt allies. A hit loses
the target's armour, down to a fifth, and splash hits all enemies in the target's layer, air or ground, around it.
Ground units crowd: a square of the field holds two, and the rest go round or wait. All of a tick's damage lands
at once. The side with no unit left loses; if both or neither have one at the end, it is a draw.

On `corridor`, ground units have a strip six squares wide. On `bush`, a chequer of thickets hides ground units
from all but adjacent enemies.
"""

import math

import numpy as np
import pandas as pd

from mgce_ray.games.rng import kernel, start_streams, uniform

TERRAINS = ("plain", "corridor", "bush")
PLAIN, CORRIDOR, BUSH = range(3)
MAX_UNITS = 800  # a side: as many as fit in the corridor's half of the field
STATS = (
    *("hit_points", "armour", "speed", "range", "ground_damage", "air_damage", "ground_cooldown", "air_cooldown"),
    *("splash", "heal", "flying"),
)
# Columns of `stats`. Against a target in layer 0 (ground) or 1 (air), add the layer to DAMAGE and COOLDOWN.
HEALTH, ARMOUR, SPEED, RANGE, DAMAGE, _, COOLDOWN, _, SPLASH, HEAL, FLYING = range(len(STATS))

TICK = 0.25  # seconds
MAX_TICKS = 1600  # after which a battle is a draw
QUIET_TICKS = 160  # without a loss of health, after which a battle is a draw
LENGTH, WIDTH, CORRIDOR_WIDTH = 256, 48, 6  # in squares, as are all distances
SQUARE_CAPACITY = 2  # ground units
GAP = 14  # between the front ranks
TARGETS_CONSIDERED = 8  # enemies that a unit looks at when it picks a target
THICKET, BUSH_RANGE = 5, 1.5  # a thicket's side, and the range from which a unit in one can be hit
RETARGET_TICKS = 4  # a unit reconsiders its target once a second
UNHURT_PENALTY = 1000.0  # on a healer's squared distance to an ally at full health


def fight(
    table: pd.DataFrame, units: np.ndarray, counts: np.ndarray, terrain: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    """[battle, (outcome, ticks, A's survivors, B's survivors)].

    `units` are rows of the table; they and `counts` are [battle, side, squad].
    """
    stats = np.ascontiguousarray(table[list(STATS)].to_numpy(float))
    return _fight_all(
        stats, units.astype(np.int64), counts.astype(np.int64), terrain.astype(np.int64), start_streams(seeds, "battle")
    )


@kernel
def _fight_all(
    stats: np.ndarray, units: np.ndarray, counts: np.ndarray, terrain: np.ndarray, streams: np.ndarray
) -> np.ndarray:
    results, occupancy = np.empty((len(units), 4)), np.zeros((LENGTH, WIDTH), np.int16)
    for battle in range(len(units)):
        occupancy[:] = 0
        types = np.repeat(units[battle].ravel(), counts[battle].ravel())
        results[battle] = _fight(
            stats, types, counts[battle, 0].sum(), terrain[battle], occupancy, streams[battle : battle + 1]
        )
    return results


@kernel
def _fight(
    stats: np.ndarray, types: np.ndarray, first_b: int, terrain: int, occupancy: np.ndarray, stream: np.ndarray
) -> tuple[float, float, float, float]:
    """One row of `fight`'s result. `types` has each unit's row of `stats`, and side B starts at `first_b`."""
    size = len(types)
    x, y, reload, health = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    damage_due, targets = np.zeros(size), np.full(size, -1)
    # The living, by side and by ground or air, so that a unit can pick among those that it can hit.
    living, n_living = np.empty((2, 2, size), np.int64), np.zeros((2, 2), np.int64)
    for side in range(2):
        _deploy(stats, types, first_b * side, size if side else first_b, side, terrain, x, y, occupancy, stream)
    for unit in range(size):
        side, layer = int(unit >= first_b), int(stats[types[unit], FLYING])
        living[side, layer, n_living[side, layer]] = unit
        n_living[side, layer] += 1
        health[unit], reload[unit] = stats[types[unit], HEALTH], uniform(stream, 0)
    tick, last_loss, lowest_health = 0, 0, health.sum()
    while n_living[0].sum() and n_living[1].sum() and tick < MAX_TICKS and tick - last_loss < QUIET_TICKS:
        first_side = int(2 * uniform(stream, 0))
        for turn in range(4):
            side, layer = (turn // 2) ^ first_side, turn % 2
            for slot in range(n_living[side, layer]):
                unit = living[side, layer, slot]
                unit_type, target = types[unit], targets[unit]
                healer = stats[unit_type, HEAL] > 0
                if target < 0 or health[target] <= 0 or (tick + slot) % RETARGET_TICKS == 0:
                    target_side = side if healer else 1 - side
                    target = targets[unit] = _pick_target(
                        stats, types, unit, target, target_side, living, n_living, x, y, health, stream
                    )
                reload[unit] -= TICK
                if target < 0:
                    continue
                target_layer = int(stats[types[target], FLYING])
                dx, dy = x[target] - x[unit], y[target] - y[unit]
                hidden = (
                    terrain == BUSH
                    and not (target_layer or healer)
                    and (int(x[target]) // THICKET + int(y[target]) // THICKET) % 2 == 0
                )
                distance = math.sqrt(dx * dx + dy * dy)
                if distance > (min(stats[unit_type, RANGE], BUSH_RANGE) if hidden else stats[unit_type, RANGE]):
                    stride = min(stats[unit_type, SPEED] * TICK / distance, 1.0)
                    _walk(unit, dx * stride, dy * stride, layer, terrain, x, y, occupancy, stream)
                    reload[unit] = max(reload[unit], 0.0)
                elif healer:
                    damage_due[target] -= stats[unit_type, HEAL] * TICK
                else:
                    while reload[unit] <= 0:
                        reload[unit] += stats[unit_type, COOLDOWN + target_layer]
                        enemies, n_enemies = living[1 - side, target_layer], n_living[1 - side, target_layer]
                        _hit(stats, types, unit_type, target, enemies, n_enemies, x, y, damage_due)
        total_health = _apply_damage(stats, types, living, n_living, x, y, health, damage_due, occupancy)
        tick += 1
        if total_health < lowest_health:
            lowest_health, last_loss = total_health, tick
    left_a, left_b = n_living[0].sum(), n_living[1].sum()
    return 0.5 + 0.5 * (left_a > 0) - 0.5 * (left_b > 0), float(tick), float(left_a), float(left_b)


@kernel
def _deploy(
    stats: np.ndarray,
    types: np.ndarray,
    start: int,
    stop: int,
    side: int,
    terrain: int,
    x: np.ndarray,
    y: np.ndarray,
    occupancy: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Place a side in ranks, shortest range in front. A random offset keeps the thickets from favouring a side."""
    width = CORRIDOR_WIDTH if terrain == CORRIDOR else min(int(math.sqrt(stop - start) * 1.5) + 1, WIDTH - 2)
    order = np.empty(stop - start)
    for n in range(stop - start):
        order[n] = stats[types[start + n], RANGE] + uniform(stream, 0)
    front, placed = GAP / 2 + THICKET * uniform(stream, 0), np.zeros(2, np.int64)
    for n in np.argsort(order):
        unit, layer = start + n, int(stats[types[start + n], FLYING])
        rank = placed[layer] // width * (0.8 if terrain == CORRIDOR else 1.0)
        x[unit] = LENGTH / 2 + (2 * side - 1) * (front + rank + 0.2 * uniform(stream, 0))
        y[unit] = (WIDTH - width) / 2 + placed[layer] % width + 0.25 + 0.5 * uniform(stream, 0)
        placed[layer] += 1
        occupancy[int(x[unit]), int(y[unit])] += 1 - layer


@kernel
def _pick_target(
    stats: np.ndarray,
    types: np.ndarray,
    unit: int,
    current: int,
    side: int,
    living: np.ndarray,
    n_living: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    health: np.ndarray,
    stream: np.ndarray,
) -> int:
    """The nearest among the `current` target and a sample of `side`. A healer prefers hurt allies, never healers."""
    unit_type = types[unit]
    healer = stats[unit_type, HEAL] > 0
    ground = n_living[side, 0] * (healer or stats[unit_type, DAMAGE] > 0)
    air = n_living[side, 1] * (healer or stats[unit_type, DAMAGE + 1] > 0)
    best, lowest = -1, math.inf
    start, step = int(uniform(stream, 0) * (ground + air)), max((ground + air) // TARGETS_CONSIDERED, 1)
    for look in range(-1, min(TARGETS_CONSIDERED, ground + air)):
        n = start + look * step
        n -= (ground + air) * (n >= ground + air)
        other = current if look < 0 else living[side, 0, n] if n < ground else living[side, 1, n - ground]
        if other >= 0 and health[other] > 0 and not (healer and stats[types[other], HEAL] > 0):
            cost = (x[other] - x[unit]) ** 2 + (y[other] - y[unit]) ** 2
            cost += UNHURT_PENALTY * (healer and health[other] >= stats[types[other], HEALTH])
            if cost < lowest:
                best, lowest = other, cost
    return best


@kernel
def _walk(
    unit: int,
    dx: float,
    dy: float,
    layer: int,
    terrain: int,
    x: np.ndarray,
    y: np.ndarray,
    occupancy: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Take the step (dx, dy). If that square is full, try one at right angles, and otherwise wait."""
    edge = (WIDTH - CORRIDOR_WIDTH) / 2 if terrain == CORRIDOR and not layer else 0.0
    for _ in range(2):
        to_x, to_y = min(max(x[unit] + dx, 0.0), LENGTH - 0.01), min(max(y[unit] + dy, edge), WIDTH - edge - 0.01)
        here, there = (int(x[unit]), int(y[unit])), (int(to_x), int(to_y))
        if layer or here == there or occupancy[there] < SQUARE_CAPACITY:
            occupancy[here] -= 1 - layer
            occupancy[there] += 1 - layer
            x[unit], y[unit] = to_x, to_y
            return
        dx, dy = (dy, -dx) if uniform(stream, 0) < 0.5 else (-dy, dx)


@kernel
def _hit(
    stats: np.ndarray,
    types: np.ndarray,
    unit_type: int,
    target: int,
    enemies: np.ndarray,
    count: int,
    x: np.ndarray,
    y: np.ndarray,
    damage_due: np.ndarray,
) -> None:
    """One shot by a unit of `unit_type` at `target`, with splash on the first `count` of `enemies`."""
    damage, splash = stats[unit_type, DAMAGE + int(stats[types[target], FLYING])], stats[unit_type, SPLASH]
    for n in range(count if splash else 1):
        other = enemies[n] if splash else target
        if (x[other] - x[target]) ** 2 + (y[other] - y[target]) ** 2 <= splash * splash:
            damage_due[other] += max(damage - stats[types[other], ARMOUR], damage / 5)


@kernel
def _apply_damage(
    stats: np.ndarray,
    types: np.ndarray,
    living: np.ndarray,
    n_living: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    health: np.ndarray,
    damage_due: np.ndarray,
    occupancy: np.ndarray,
) -> float:
    """Apply the tick's damage and healing, remove the dead, and return the health left on the field."""
    total_health = 0.0
    for side in range(2):
        for layer in range(2):
            for slot in range(n_living[side, layer] - 1, -1, -1):
                unit = living[side, layer, slot]
                health[unit], damage_due[unit] = min(health[unit] - damage_due[unit], stats[types[unit], HEALTH]), 0.0
                total_health += max(health[unit], 0.0)
                if health[unit] <= 0:
                    n_living[side, layer] -= 1
                    living[side, layer, slot] = living[side, layer, n_living[side, layer]]
                    occupancy[int(x[unit]), int(y[unit])] -= 1 - layer
    return total_health
