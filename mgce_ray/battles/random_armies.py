"""Drawing the random armies and terrains that a study of battles simulates."""

import numpy as np

from mgce_ray.battles.battle_arrays import Battles, Vocabulary
from mgce_ray.battles.simulator import MAX_UNITS
from mgce_ray.common.errors import UserError
from mgce_ray.core.battle_study import BattlesSpec
from mgce_ray.games.rng import start_streams, uniforms

MIN_SHARE_WEIGHT = 0.1  # added to each squad's exponential weight, so that few squads are tiny


def check_budget(spec: BattlesSpec, costs: np.ndarray) -> None:
    """Refuse a range of budgets in which a side could buy no unit, or more than the simulator holds."""
    cheapest, side_factor = costs.min(), spec.imbalance**0.5
    if spec.budget[0] / side_factor < cheapest:
        raise UserError(f"the lowest buys no unit: the cheapest costs {cheapest:g}. Raise it.")
    if spec.budget[1] * side_factor > MAX_UNITS * cheapest:
        limit = MAX_UNITS * cheapest / side_factor
        raise UserError(f"the highest buys more than {MAX_UNITS} units a side. Keep it under {limit:.0f}.")


def random_battles(spec: BattlesSpec, vocabulary: Vocabulary, costs: np.ndarray, seeds: np.ndarray) -> Battles:
    """One battle per seed, which depends on that seed alone."""
    streams, rows = start_streams(seeds, "armies"), np.arange(len(seeds))
    budget_draw, ratio_draw, terrain_draw = uniforms(streams, rows, 3).T
    budget = spec.budget[0] * (spec.budget[1] / spec.budget[0]) ** budget_draw
    # The signed square makes most battles close, and a model learns most from those.
    ratio = spec.imbalance ** ((2 * ratio_draw - 1) * np.abs(2 * ratio_draw - 1))
    sides = [
        _random_armies(spec, costs, budget * ratio**power, uniforms(streams, rows, 2 * len(costs) + 1))
        for power in (0.5, -0.5)
    ]
    units, counts = (np.stack(parts, 1) for parts in zip(*sides, strict=True))
    terrains = np.array([vocabulary.terrains.index(terrain) for terrain in spec.terrains])
    terrain = terrains[(terrain_draw * len(terrains)).astype(int)]
    return Battles.of(vocabulary, units, counts, terrain)


def _random_armies(
    spec: BattlesSpec, costs: np.ndarray, budget: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[army, squad] units and counts: random affordable unit types, with random shares of the budget."""
    n_units = len(costs)
    max_squads = min(spec.max_squads, n_units)
    unit_draws, share_draws, size_draw = draws[:, :n_units], draws[:, n_units : n_units + max_squads], draws[:, -1:]
    units = np.argsort(unit_draws + (costs > budget[:, None]), axis=1)[:, :max_squads]
    used = np.arange(max_squads) <= (size_draw * max_squads).astype(int)
    # The dearest squad buys first, and passes on what it cannot spend.
    units = np.take_along_axis(units, np.argsort(-costs[units] * used, axis=1, kind="stable"), 1)
    weights = (MIN_SHARE_WEIGHT - np.log1p(-share_draws)) * used
    counts, unspent = np.zeros(units.shape), budget.copy()
    for squad in range(max_squads):
        share = weights[:, squad] / np.maximum(weights[:, squad:].sum(1), 1e-9)
        counts[:, squad] = np.minimum(unspent * share // costs[units[:, squad]], MAX_UNITS - counts.sum(1))
        unspent -= counts[:, squad] * costs[units[:, squad]]
    empty = counts.sum(1) == 0
    units[empty, 0], counts[empty, 0] = costs.argmin(), 1
    return units, counts
