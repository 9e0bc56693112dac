"""Armies as vectors of counts over all unit types, the form in which searches and explanations vary them."""

import numpy as np

from mgce_ray.battles.battle_arrays import ANY_SEAT, Battles
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.data_coverage import count_matrix

CURVE_POINTS = 12  # enough for a smooth line on a logarithmic axis


def army_vectors(battles: Battles) -> np.ndarray:
    """[battle, side, unit]: counts."""
    return count_matrix(battles).toarray().reshape(len(battles), 2, -1)


def to_squads(armies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Padded [..., squad] units and counts, from [..., unit] vectors."""
    width = np.count_nonzero(armies, axis=-1).max(initial=1)
    units = np.argsort(armies == 0, axis=-1, kind="stable")[..., :width]
    counts = np.take_along_axis(armies, units, -1)
    return units * (counts > 0), counts.astype(np.float32)


def pair_armies(
    model: BattleModel, a: np.ndarray, b: np.ndarray, terrain: np.ndarray | int, seat: int = ANY_SEAT
) -> Battles:
    """The battles of `a` against `b` on `terrain`, with the three broadcast together and flattened."""
    (units_a, counts_a), (units_b, counts_b) = to_squads(a), to_squads(b)
    shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1], np.shape(terrain))
    width = max(units_a.shape[-1], units_b.shape[-1])
    units, counts = np.zeros((*shape, 2, width), np.int64), np.zeros((*shape, 2, width), np.float32)
    for side, (side_units, side_counts) in enumerate([(units_a, counts_a), (units_b, counts_b)]):
        units[..., side, : side_units.shape[-1]] = side_units
        counts[..., side, : side_units.shape[-1]] = side_counts
    terrains = np.broadcast_to(terrain, shape).flatten()
    return Battles.of(model.vocabulary, units.reshape(-1, 2, width), counts.reshape(-1, 2, width), terrains, seat)


def squad_size_grid(model: BattleModel, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit and count of each point of the utility curves, from 1 to the unit's largest squad in the log."""
    largest = np.maximum(model.config.coverage.largest_squad, 1)
    grids = {unit: np.unique(np.geomspace(1, largest[unit], CURVE_POINTS).round()) for unit in units}
    unit, count = np.array([(unit, count) for unit in units for count in grids[unit]], np.int64).T
    return unit, count
