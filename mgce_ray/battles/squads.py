"""Tables of squads, which every way of writing an army is read into, and their conversion to arrays.

A table of squads has the columns `battle` (a position), `side` (0 or 1), `unit` (a name) and `count`.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from mgce_ray.battles.battle_arrays import MAX_SQUADS, SIDES, Battles, Vocabulary
from mgce_ray.battles.unit_names import name_index
from mgce_ray.common.errors import suggest

# Raises the error for a bad battle, given its position, the column and the problem.
Reject = Callable[[int, str, str], NoReturn]


def squad_table(battle: np.ndarray, side: np.ndarray | int, unit: Any, count: np.ndarray | int) -> pd.DataFrame:
    """`unit` is one name, or an array of them. `side` and `count` may be single numbers too."""
    names = pd.array([unit], "str").take(np.zeros(len(battle), int)) if isinstance(unit, str) else pd.array(unit, "str")
    return pd.DataFrame({"battle": battle, "side": np.int8(side), "unit": names, "count": count})


def respelt(squads: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    """The squads under the vocabulary's names. An unknown name that is a run of known ones becomes those."""
    index = name_index(vocabulary)
    unknown = [name for name in squads["unit"].unique() if name not in index.units]
    readings = {name: [unit] if (unit := index.find(name)) else index.split(name) for name in unknown}
    parts = [
        (name, unit, n == len(units)) for name, units in readings.items() if units for n, unit in enumerate(units, 1)
    ]
    if not parts:
        return squads
    merged = squads.merge(pd.DataFrame(parts, columns=["unit", "part", "last"]), how="left", on="unit")
    # In `axe marine=3`, the count is the last name's.
    count = merged["count"].mask(merged["last"].eq(False), 1)
    return merged.assign(unit=merged["part"].fillna(merged["unit"]), count=count)[squads.columns]


def to_battles(squads: pd.DataFrame, terrain: pd.Series, reject: Reject, vocabulary: Vocabulary | None) -> Battles:
    """One battle for each entry of `terrain`. Without a vocabulary, the squads and terrains define one.

    With one, a battle whose terrain is empty gets `ANY_TERRAIN`.
    """
    codes, names = pd.factorize(squads["unit"])
    vocabulary = vocabulary or Vocabulary(sorted(names), sorted(terrain.unique()))
    index = name_index(vocabulary)
    unit = np.array([index.units.get(name, -1) for name in names], np.int64)[codes]
    if len(unknown := squads[unit < 0]):
        squad = unknown.iloc[0]
        remedy = suggest(squad["unit"], vocabulary.units)
        reject(squad["battle"], SIDES[squad["side"]], f"has the unknown unit {squad['unit']!r:.80}. {remedy}")
    terrain_id = pd.Index(vocabulary.terrains).get_indexer(terrain)
    if len(unknown_rows := np.flatnonzero((terrain_id < 0) & (terrain != ""))):
        remedy = suggest(terrain.iloc[unknown_rows[0]], filter(None, vocabulary.terrains))
        reject(unknown_rows[0], "terrain", f"is not a terrain that the model knows. {remedy}")
    army = squads["battle"].to_numpy(np.int64) * 2 + squads["side"].to_numpy()
    units, counts = pad_squads(army, unit, squads["count"].to_numpy(), len(terrain), reject)
    return Battles.of(vocabulary, units, counts, terrain_id)


def counts_by_name(squads: pd.DataFrame, battles: int) -> list[list[dict[str, int]]]:
    """[battle][side]: each army's counts by unit name."""
    armies: list[list[dict[str, int]]] = [[{}, {}] for _ in range(battles)]
    for battle, side, unit, count in zip(*(squads[column].tolist() for column in squads), strict=True):
        armies[battle][side][unit] = armies[battle][side].get(unit, 0) + count
    return armies


def pad_squads(
    army: np.ndarray, unit: np.ndarray, count: np.ndarray, battles: int, reject: Reject
) -> tuple[np.ndarray, np.ndarray]:
    """[battle, side, squad] units and counts, from one entry per squad. Battle n has the armies 2n and 2n + 1."""
    n_units, present = unit.max(initial=0) + 1, count > 0
    keys, repeats = np.unique((army.astype(np.int64) * n_units + unit)[present], return_inverse=True)
    army, unit = np.divmod(keys, n_units)
    slot = np.arange(len(army)) - np.searchsorted(army, army)
    if len(too_wide := army[slot >= MAX_SQUADS]):
        battle, side = divmod(too_wide[0], 2)
        reject(battle, SIDES[side], f"has more than the limit of {MAX_SQUADS} unit types.")
    shape = (battles * 2, slot.max(initial=0) + 1)
    units, counts = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    units[army, slot], counts[army, slot] = unit, np.bincount(repeats, count[present])
    return units.reshape(battles, 2, shape[1]), counts.reshape(battles, 2, shape[1])
