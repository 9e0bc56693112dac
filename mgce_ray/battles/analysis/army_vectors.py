"""Armies as rows of counts over all units, which is how searches and probes vary them."""

import numpy as np
import pandas as pd

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.data_support import count_matrix
from mgce_ray.battles.units import require_columns, units_for
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log

EQUAL_BUDGETS = 0.06  # the typical imbalance below which a log's own prices can be trusted


def dense(battles: Battles) -> np.ndarray:
    """[battle, side, unit]"""
    return count_matrix(battles).toarray().reshape(len(battles), 2, -1)


def squads_of(armies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The units and counts of [..., unit] armies, padded."""
    units = np.argsort(armies == 0, axis=-1, kind="stable")[..., : np.count_nonzero(armies, axis=-1).max(initial=1)]
    counts = np.take_along_axis(armies, units, -1)
    return units * (counts > 0), counts.astype(np.float32)


def matched(model: BattleModel, a: np.ndarray, b: np.ndarray, terrain: np.ndarray | int) -> Battles:
    """Every pair that broadcasting `a`, `b` and `terrain` against each other makes, flattened."""
    (units_a, counts_a), (units_b, counts_b) = squads_of(a), squads_of(b)
    shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1], np.shape(terrain))
    width = max(units_a.shape[-1], units_b.shape[-1])
    units, counts = np.zeros((*shape, 2, width), np.int64), np.zeros((*shape, 2, width), np.float32)
    for side, (own_units, own_counts) in enumerate([(units_a, counts_a), (units_b, counts_b)]):
        units[..., side, : own_units.shape[-1]], counts[..., side, : own_units.shape[-1]] = own_units, own_counts
    terrains = np.broadcast_to(terrain, shape).flatten()
    return Battles(
        model.vocabulary,
        units.reshape(-1, 2, width),
        counts.reshape(-1, 2, width),
        terrains,
        np.full(len(terrains), np.nan),
    )


def unit_costs(model: BattleModel, units: pd.DataFrame | None) -> np.ndarray:
    """From the given table, or the one that the model was fitted with, or else from a log of equal budgets."""
    for table in (None if units is None else units_for(units, model.vocabulary.units), model.setup.units):
        if table is not None and table["cost"].notna().any():
            require_columns(table, ["cost"], "a budget")
            return table["cost"].to_numpy()
        if table is not None and table is not model.setup.units:
            log.warning("%s has no column 'cost'.", table.attrs["source"])
    support = model.setup.support
    if support.imbalance[0] > EQUAL_BUDGETS:
        raise UserError(
            "unit costs are needed, and the log's budgets are too unequal to show them. "
            f"Give {argument('units')} a table with unit and cost."
        )
    log.warning("No costs were given, so they are estimated from the log's equal budgets, with the median unit at 100.")
    return np.maximum((100 * support.worth / np.median(support.worth)).round(), 1)
