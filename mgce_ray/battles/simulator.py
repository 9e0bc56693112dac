"""The battle simulator: two armies fight, unit by unit, on a 2D field.

A unit walks at a near enemy that it can hit, and fires when in range; a healer follows hurt allies. A hit loses
the target's armour, down to a fifth, and splash hits all enemies of the target's kind, air or ground, around it.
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
MAX_UNITS = 800
STATS = (
    *("hit_points", "armour", "speed", "range", "ground_damage", "air_damage", "ground_cooldown", "air_cooldown"),
    *("splash", "heal", "flying"),
)
HEALTH, ARMOUR, SPEED, RANGE, DAMAGE, _, COOLDOWN, _, SPLASH, HEAL, FLYING = range(len(STATS))

TICK = 0.25  # seconds
MAX_TICKS = 1600
QUIET_TICKS = 160  # without a loss of health, after which a battle is a draw
LENGTH, WIDTH, CORRIDOR_WIDTH, ROOM = 256, 48, 6, 2
GAP = 14  # between the front ranks
GLANCES = 8  # enemies that a unit looks at when it picks a target
THICKET, BUSH_RANGE = 5, 1.5


def fight(
    table: pd.DataFrame, units: np.ndarray, counts: np.ndarray, terrain: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    """[battle, (outcome, ticks)]. `units` are rows of the table; they and `counts` are [battle, side, squad]."""
    stats = np.ascontiguousarray(table[list(STATS)].to_numpy(float))
    return _fight_all(
        stats, units.astype(np.int64), counts.astype(np.int64), terrain.astype(np.int64), start_streams(seeds, "battle")
    )


@kernel
def _fight_all(
    stats: np.ndarray, units: np.ndarray, counts: np.ndarray, terrain: np.ndarray, streams: np.ndarray
) -> np.ndarray:
    results, crowd = np.empty((len(units), 2)), np.zeros((LENGTH, WIDTH), np.int16)
    for battle in range(len(units)):
        crowd[:] = 0
        kind = np.repeat(units[battle].ravel(), counts[battle].ravel())
        results[battle] = _fight(
            stats, kind, counts[battle, 0].sum(), terrain[battle], crowd, streams[battle : battle + 1]
        )
    return results


@kernel
def _fight(
    stats: np.ndarray, kind: np.ndarray, first_b: int, terrain: int, crowd: np.ndarray, stream: np.ndarray
) -> tuple[float, float]:
    size = len(kind)
    x, y, wait, health = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    hurt, target = np.zeros(size), np.full(size, -1)
    # The living, by side and by ground or air, so that a unit can pick among those that it can hit.
    living, number = np.empty((2, 2, size), np.int64), np.zeros((2, 2), np.int64)
    for side in range(2):
        _deploy(stats, kind, first_b * side, size if side else first_b, side, terrain, x, y, crowd, stream)
    for unit in range(size):
        side, layer = int(unit >= first_b), int(stats[kind[unit], FLYING])
        living[side, layer, number[side, layer]] = unit
        number[side, layer] += 1
        health[unit], wait[unit] = stats[kind[unit], HEALTH], uniform(stream, 0)
    tick, last_loss, least = 0, 0, health.sum()
    while number[0].sum() and number[1].sum() and tick < MAX_TICKS and tick - last_loss < QUIET_TICKS:
        starter = int(2 * uniform(stream, 0))
        for turn in range(4):
            side, layer = (turn // 2) ^ starter, turn % 2
            for place in range(number[side, layer]):
                unit = living[side, layer, place]
                k, aim = kind[unit], target[unit]
                healer = stats[k, HEAL] > 0
                if aim < 0 or health[aim] <= 0 or (tick + place) % 4 == 0:
                    aim = target[unit] = _pick(
                        stats, kind, unit, aim, side if healer else 1 - side, living, number, x, y, health, stream
                    )
                wait[unit] -= TICK
                if aim < 0:
                    continue
                aloft, dx, dy = int(stats[kind[aim], FLYING]), x[aim] - x[unit], y[aim] - y[unit]
                hidden = (
                    terrain == BUSH
                    and not (aloft or healer)
                    and (int(x[aim]) // THICKET + int(y[aim]) // THICKET) % 2 == 0
                )
                distance = math.sqrt(dx * dx + dy * dy)
                if distance > (min(stats[k, RANGE], BUSH_RANGE) if hidden else stats[k, RANGE]):
                    stride = min(stats[k, SPEED] * TICK / distance, 1.0)
                    _walk(unit, dx * stride, dy * stride, layer, terrain, x, y, crowd, stream)
                    wait[unit] = max(wait[unit], 0.0)
                elif healer:
                    hurt[aim] -= stats[k, HEAL] * TICK
                else:
                    while wait[unit] <= 0:
                        wait[unit] += stats[k, COOLDOWN + aloft]
                        _hit(stats, kind, k, aim, living[1 - side, aloft], number[1 - side, aloft], x, y, hurt)
        total = _settle(stats, kind, living, number, x, y, health, hurt, crowd)
        tick += 1
        if total < least:
            least, last_loss = total, tick
    return 0.5 + 0.5 * (number[0].sum() > 0) - 0.5 * (number[1].sum() > 0), float(tick)


@kernel
def _deploy(
    stats: np.ndarray, kind: np.ndarray, start: int, stop: int, side: int, terrain: int, x: np.ndarray, y: np.ndarray,
    crowd: np.ndarray, stream: np.ndarray,
) -> None:  # fmt: skip
    """Ranks, with the shortest range in front. Each side's depth is offset at random, so no side owns a thicket."""
    width = CORRIDOR_WIDTH if terrain == CORRIDOR else min(int(math.sqrt(stop - start) * 1.5) + 1, WIDTH - 2)
    order = np.empty(stop - start)
    for n in range(stop - start):
        order[n] = stats[kind[start + n], RANGE] + uniform(stream, 0)
    front, placed = GAP / 2 + THICKET * uniform(stream, 0), np.zeros(2, np.int64)
    for n in np.argsort(order):
        unit, layer = start + n, int(stats[kind[start + n], FLYING])
        rank = placed[layer] // width * (0.8 if terrain == CORRIDOR else 1.0)
        x[unit] = LENGTH / 2 + (2 * side - 1) * (front + rank + 0.2 * uniform(stream, 0))
        y[unit] = (WIDTH - width) / 2 + placed[layer] % width + 0.25 + 0.5 * uniform(stream, 0)
        placed[layer] += 1
        crowd[int(x[unit]), int(y[unit])] += 1 - layer


@kernel
def _pick(
    stats: np.ndarray, kind: np.ndarray, unit: int, current: int, side: int, living: np.ndarray, number: np.ndarray,
    x: np.ndarray, y: np.ndarray, health: np.ndarray, stream: np.ndarray,
) -> int:  # fmt: skip
    """The nearest of the present target and a few others. A healer prefers the hurt, and ignores other healers."""
    k = kind[unit]
    healer = stats[k, HEAL] > 0
    ground, air = (
        number[side, 0] * (healer or stats[k, DAMAGE] > 0),
        number[side, 1] * (healer or stats[k, DAMAGE + 1] > 0),
    )
    best, lowest = -1, math.inf
    start, step = int(uniform(stream, 0) * (ground + air)), max((ground + air) // GLANCES, 1)
    for glance in range(-1, min(GLANCES, ground + air)):
        n = start + glance * step
        n -= (ground + air) * (n >= ground + air)
        other = current if glance < 0 else living[side, 0, n] if n < ground else living[side, 1, n - ground]
        if other >= 0 and health[other] > 0 and not (healer and stats[kind[other], HEAL] > 0):
            cost = (x[other] - x[unit]) ** 2 + (y[other] - y[unit]) ** 2
            cost += 1000.0 * (healer and health[other] >= stats[kind[other], HEALTH])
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
    crowd: np.ndarray,
    stream: np.ndarray,
) -> None:
    edge = (WIDTH - CORRIDOR_WIDTH) / 2 if terrain == CORRIDOR and not layer else 0.0
    for _ in range(2):
        to_x, to_y = min(max(x[unit] + dx, 0.0), LENGTH - 0.01), min(max(y[unit] + dy, edge), WIDTH - edge - 0.01)
        here, there = (int(x[unit]), int(y[unit])), (int(to_x), int(to_y))
        if layer or here == there or crowd[there] < ROOM:
            crowd[here] -= 1 - layer
            crowd[there] += 1 - layer
            x[unit], y[unit] = to_x, to_y
            return
        dx, dy = (dy, -dx) if uniform(stream, 0) < 0.5 else (-dy, dx)


@kernel
def _hit(
    stats: np.ndarray,
    kind: np.ndarray,
    k: int,
    aim: int,
    enemies: np.ndarray,
    count: int,
    x: np.ndarray,
    y: np.ndarray,
    hurt: np.ndarray,
) -> None:
    damage, splash = stats[k, DAMAGE + int(stats[kind[aim], FLYING])], stats[k, SPLASH]
    for n in range(count if splash else 1):
        other = enemies[n] if splash else aim
        if (x[other] - x[aim]) ** 2 + (y[other] - y[aim]) ** 2 <= splash * splash:
            hurt[other] += max(damage - stats[kind[other], ARMOUR], damage / 5)


@kernel
def _settle(
    stats: np.ndarray, kind: np.ndarray, living: np.ndarray, number: np.ndarray, x: np.ndarray, y: np.ndarray,
    health: np.ndarray, hurt: np.ndarray, crowd: np.ndarray,
) -> float:  # fmt: skip
    """Apply the tick's damage and healing, remove the dead, and return the health left on the field."""
    total = 0.0
    for side in range(2):
        for layer in range(2):
            for place in range(number[side, layer] - 1, -1, -1):
                unit = living[side, layer, place]
                health[unit], hurt[unit] = min(health[unit] - hurt[unit], stats[kind[unit], HEALTH]), 0.0
                total += max(health[unit], 0.0)
                if health[unit] <= 0:
                    number[side, layer] -= 1
                    living[side, layer, place] = living[side, layer, number[side, layer]]
                    crowd[int(x[unit]), int(y[unit])] -= 1 - layer
    return total
