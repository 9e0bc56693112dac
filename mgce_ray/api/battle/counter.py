"""`battle.counter`: the best armies for a budget."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from mgce_ray.api.battle.inputs import terrain_index, unit_mask
from mgce_ray.api.shared_options import in_range
from mgce_ray.battles.analysis.army_vectors import army_vectors
from mgce_ray.battles.analysis.counters import CounterProblem, best_armies
from mgce_ray.battles.analysis.unit_costs import unit_costs
from mgce_ray.battles.army_text import Army, listed_armies, parse_battles, parse_matches
from mgce_ray.battles.battle_arrays import MAX_COUNT, MAX_SQUADS, Battles
from mgce_ray.battles.load import load_battle_model
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.units import read_units
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource, read_table

MAX_ENEMIES = 1000  # every candidate army is scored against each
MAX_TOP = 100


def counter(
    model: Model | PathLike,
    enemy: Army | Sequence[Army] | None = None,
    *,
    enemies: TableSource | None = None,
    budget: float | None = None,
    units: TableSource | None = None,
    costs: Mapping[str, float] | None = None,
    allow: Sequence[str] | str | None = None,
    max_squads: int | None = None,
    own: Army | None = None,
    terrain: str | None = None,
    top: int = 5,
) -> pd.DataFrame:
    """The best armies against one enemy or a mix of enemies, for a budget.

    An evolutionary search ranks armies by the low end of the model's interval. It keeps to squad sizes and mixes that
    the log has, unless no such army is within the limits.

    Args:
        model: a battle model, or its model folder or run folder.
        enemy: the army to beat, as `"pike=20 mage=2"` or `{"pike": 20, "mage": 2}`, or a list of equally likely ones.
        enemies: in place of `enemy`, a table with the column `army`, and optionally `weight` and `terrain`.
        budget: what may be spent on new units. By default, what brings `own` up to the enemies' mean cost.
        units: a table with `unit` and `cost`. By default, the one that the model was fitted with, or else costs
            estimated from a log of equal budgets.
        costs: every unit's cost by name, in place of `units`.
        allow: the units that may be bought, as a list or separated by commas. By default, all.
        max_squads: the most unit types in the army.
        own: units already owned, which cost nothing.
        terrain: where the battle is fought. By default, the mean over all terrains.
        top: how many armies to return. No two have the same set of units.

    Returns:
        One row per army, best first: `army`, the `cost` of its new units, its `win_rate`, that rate's 90% interval
        `low` and `high`, and `outside_data`, whether the log had no battle like it.

    Raises:
        UserError: no costs are known, or no army is within the limits.

    Example:
        >>> from mgce_ray.battle import counter, fit
        >>> from mgce_ray.datasets import UNITS, make_battles
        >>> model = fit(make_battles(count=300), model="logistic")
        >>> costs = dict.fromkeys(UNITS, 10)
        >>> counter(model, "knight=20", costs=costs, budget=150, allow="archer", own="mage=3")[["army", "cost"]]
                       army   cost
        0  archer=15 mage=3  150.0
    """
    fitted = load_battle_model(model)
    if costs is not None:
        units = _cost_table(fitted, costs)
    prices = unit_costs(fitted, None if units is None else read_units(units))
    opponents, weights = _read_enemies(fitted, enemy, enemies, terrain)
    enemy_armies = army_vectors(opponents)[:, 0]
    owned = army_vectors(parse_matches([(own or "", "", None)], fitted.vocabulary, argument("own")))[0, 0]
    if budget is None:
        budget = max(np.average(enemy_armies @ prices, weights=weights) - owned @ prices, 0)
    problem = CounterProblem(
        enemies=enemy_armies,
        weights=weights,
        terrains=opponents.terrain,
        costs=prices,
        budget=in_range(argument("budget"), budget, 0, MAX_COUNT * prices.min()),
        allowed=np.ones(len(prices), bool) if allow is None else unit_mask(fitted, allow, "allow"),
        owned=owned,
        max_squads=MAX_SQUADS if max_squads is None else in_range(argument("max_squads"), max_squads, 1, MAX_SQUADS),
    )
    return best_armies(fitted, problem, in_range(argument("top"), top, 1, MAX_TOP))


def _cost_table(model: BattleModel, costs: Mapping[str, float]) -> pd.DataFrame:
    if lacking := list(np.array(model.vocabulary.units)[~unit_mask(model, list(costs), "costs")]):
        raise UserError(f"{argument('costs')}: it lacks {listing(lacking)}. Give every unit's cost.")
    return pd.DataFrame({"unit": list(costs), "cost": list(costs.values())})


def _read_enemies(
    model: BattleModel, enemy: Army | Sequence[Army] | None, enemies: TableSource | None, terrain: str | None
) -> tuple[Battles, np.ndarray]:
    """The enemies as side A of battles against nobody, and their weights."""
    listed = [] if enemy is None else listed_armies(enemy)
    if bool(listed) == (enemies is not None):
        raise UserError(f"give either one or more armies as {argument('enemy')}, or a table as {argument('enemies')}.")
    terrain_index(model, terrain)  # first, so that an unknown terrain is not blamed on an enemy
    if enemies is None:
        opponents = parse_matches([(army, "", terrain) for army in listed], model.vocabulary, argument("enemy"))
        weights = np.ones(len(listed))
    else:
        table = read_table(enemies, ["army"], "enemies")
        weights = table.numbers("weight").fillna(1).to_numpy()
        table.reject(weights <= 0, "weight", "is not a weight. Use a number above 0.")
        cells = table.cells.assign(army_a=table.cells["army"], army_b="")
        if terrain:
            cells["terrain"] = terrain

        def reject(position: int, column: str, problem: str) -> NoReturn:
            table.reject_row(position, column.removesuffix("_a"), problem)

        opponents = parse_battles(cells, reject, model.vocabulary)
    in_range("the number of enemies", len(opponents), 1, MAX_ENEMIES)
    if not opponents.counts[:, 0].any(axis=1).all():
        raise UserError("an enemy has no units. Write each squad as unit=count.")
    return opponents, weights
