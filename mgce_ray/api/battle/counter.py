"""`battle.counter`: the best armies for a budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.api.arguments import in_range
from mgce_ray.api.battle.inputs import named_units
from mgce_ray.battles.analysis.army_vectors import dense, unit_costs
from mgce_ray.battles.analysis.counters import Request, best_armies
from mgce_ray.battles.battle_arrays import (
    MAX_COUNT,
    MAX_SQUADS,
    Army,
    Battles,
    listed_armies,
    parse_battles,
    parse_matches,
)
from mgce_ray.battles.load import load_battle_model
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.units import read_units
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource, read_table

MAX_ENEMIES = 1000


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
    """The best armies against one `enemy`, several, or a table of `enemies` with `army` and optionally `weight`.

    `budget` buys new units. By default it brings what is `own`ed up to the enemies' mean cost. `costs`, by unit,
    stands in for a `units` table.
    """
    fitted = load_battle_model(model)
    if costs is not None:
        if lacking := list(np.array(fitted.vocabulary.units)[~named_units(fitted, list(costs), "costs")]):
            raise UserError(f"costs: it lacks {listing(lacking)}. Give every unit's.")
        units = pd.DataFrame({"unit": list(costs), "cost": list(costs.values())})
    prices = unit_costs(fitted, None if units is None else read_units(units))
    opposed, weights = _enemies(fitted, enemy, enemies, terrain)
    owned = dense(parse_matches([(own or "", "", None)], fitted.vocabulary, argument("own")))[0, 0]
    armies = dense(opposed)[:, 0]
    budget = max(np.average(armies @ prices, weights=weights) - owned @ prices, 0) if budget is None else budget
    request = Request(
        armies,
        weights,
        opposed.terrain,
        prices,
        in_range(argument("budget"), budget, 0, MAX_COUNT * prices.min()),
        np.ones(len(prices), bool) if allow is None else named_units(fitted, allow, argument("allow")),
        owned,
        MAX_SQUADS if max_squads is None else in_range(argument("max_squads"), max_squads, 1, MAX_SQUADS),
    )
    return best_armies(fitted, request, in_range(argument("top"), top, 1, 100))


def _enemies(
    model: BattleModel, enemy: Any, enemies: TableSource | None, terrain: str | None
) -> tuple[Battles, np.ndarray]:
    """The enemies as side A, and their weights."""
    listed = [] if enemy is None else listed_armies(enemy)
    if bool(listed) == (enemies is not None):
        raise UserError(f"give either {argument('enemy')}, once or more, or a table as {argument('enemies')}.")
    parse_matches([("", "", terrain)], model.vocabulary)
    if enemies is None:
        opposed, weights = (
            parse_matches([(army, "", terrain) for army in listed], model.vocabulary, argument("enemy")),
            np.ones(len(listed)),
        )
    else:
        table = read_table(enemies, ["army"], "enemies")
        weights = table.numbers("weight").fillna(1).to_numpy()
        table.reject(weights <= 0, "weight", "is not a weight. Use a number above 0.")
        cells = table.cells.assign(army_a=table.cells["army"], army_b="")
        cells = cells.assign(terrain=terrain) if terrain else cells
        opposed = parse_battles(
            cells, lambda n, column, why: table.reject_row(n, column.removesuffix("_a"), why), model.vocabulary
        )
    in_range("the number of enemies", len(opposed), 1, MAX_ENEMIES)
    if not opposed.counts[:, 0].any(axis=1).all():
        raise UserError("an enemy has no units. Write each squad as unit=count.")
    return opposed, weights
