"""`battle.counter`: the best armies for a budget, or the best teams in a draft."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from mgce_ray.api.battle.inputs import model_to_ask, read_setting, unit_mask
from mgce_ray.api.shared_options import in_range
from mgce_ray.battles.analysis.counters import CounterProblem, best_armies
from mgce_ray.battles.analysis.draft_counters import best_drafts
from mgce_ray.battles.analysis.unit_costs import known_costs, unit_costs
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.army_text import Army, listed_armies, parse_battles, parse_matches
from mgce_ray.battles.battle_arrays import MAX_COUNT, MAX_SQUADS, Battles
from mgce_ray.battles.context_columns import Context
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
    unit_column: str | None = None,
    costs: Mapping[str, float] | None = None,
    allow: Sequence[str] | str | None = None,
    ban: Sequence[str] | str | None = None,
    max_squads: int | None = None,
    own: Army | None = None,
    next_pick: bool = False,
    terrain: str | None = None,
    side: str | None = None,
    context: Context | str | None = None,
    top: int = 5,
) -> pd.DataFrame:
    """The best armies against one enemy or a mix of enemies, for a budget.

    An evolutionary search ranks armies by the low end of the model's interval. It keeps to squad sizes and mixes that
    the log has, unless no such army is within the limits. For drafts and duels, it gives the legal teams with
    the highest win rates, and needs no costs.

    Args:
        model: a battle model, or its model folder or run folder.
        enemy: the army to beat, as `"pike=20 mage=2"` or `{"pike": 20, "mage": 2}`, or a list of equally likely ones.
            In a draft it may have picks left to make, or be left out.
        enemies: in place of `enemy`, a table with the column `army`, and optionally `weight` and `terrain`.
        budget: what may be spent on new units. By default, what brings `own` up to the enemies' mean cost; in a draft,
            any amount.
        units: a table with `unit`, and its `cost` or changed statistics. By default, costs are those that the model
            was fitted with, or else estimated from a log of equal budgets.
        unit_column: its column of names. By default, as in the table that the model was fitted with.
        costs: every unit's cost by name, in place of those in `units`.
        allow: the units that may be bought or picked, as a list or separated by commas. By default, all that fought.
        ban: those that may not, in the same form.
        max_squads: the most unit types in the army.
        own: units already owned or picked, which cost nothing.
        next_pick: in a draft, list the best next picks, each with the best team that it allows.
        terrain: where the battle is fought. By default, the mean over all terrains.
        side: `a` or `b`, the log's side that the army plays. By default, the mean over both.
        context: values such as `{"skill": 3}` or `"skill=3"`. By default, a typical one.
        top: how many armies to return. No two have the same set of units.

    Returns:
        One row per army, best first: `army`, the `cost` of its new units, its `win_rate`, that rate's 90% interval
        `low` and `high`, and `outside_data`, whether the log had no battle like it. With `next_pick`, the first column
        is the `pick`.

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
    fitted = model_to_ask(model, units, unit_column)
    if costs is not None:
        fitted = fitted.with_units(read_units(_cost_table(fitted, costs)))
    rules, setting = fitted.draft, read_setting(fitted, terrain, side, context)
    if next_pick and not rules:
        raise UserError(f"{argument('next_pick')} is for drafts, and the model's log has no teams of one fixed size.")
    prices = known_costs(fitted) if rules and budget is None else unit_costs(fitted)
    opponents, weights = _read_enemies(fitted, enemy, enemies, terrain)
    enemy_armies = Armies.of(opponents)[:, 0]
    own_army = Armies.of(parse_matches([(own or {}, {}, None)], fitted.vocabulary, argument("own")))[0, 0]
    if budget is None and not rules:
        budget = max(np.average(enemy_armies.total(prices), weights=weights) - own_army.total(prices), 0)
    allowed = fitted.odds.roster.coverage.largest_squad > 0 if allow is None else unit_mask(fitted, allow, "allow")
    banned = unit_mask(fitted, ban, "ban") if ban else np.zeros_like(allowed)
    owned = own_army.vectors(np.arange(len(prices)))
    if len(clash := np.flatnonzero(banned & (owned > 0))):
        raise UserError(f"{argument('own')}: {fitted.vocabulary.units[clash[0]]!r} is also in {argument('ban')}.")
    if budget is not None:
        is_used = allowed | (owned > 0) | np.isin(np.arange(len(prices)), enemy_armies.units[enemy_armies.counts > 0])
        if len(unpriced := np.flatnonzero(is_used & np.isnan(prices))):
            raise UserError(f"a budget needs the cost of {fitted.vocabulary.units[unpriced[0]]!r}. Fill it in.")
        in_range(argument("budget"), budget, 0, MAX_COUNT * np.nanmin(prices))
    problem = CounterProblem(
        enemies=enemy_armies,
        weights=weights,
        terrains=opponents.terrain,
        setting=setting,
        costs=prices,
        budget=np.inf if budget is None else budget,
        allowed=allowed & ~banned,
        banned=banned,
        owned=owned,
        max_squads=MAX_SQUADS if max_squads is None else in_range(argument("max_squads"), max_squads, 1, MAX_SQUADS),
    )
    in_range(argument("top"), top, 1, MAX_TOP)
    return best_drafts(fitted, rules, problem, top, next_pick) if rules else best_armies(fitted, problem, top)


def _cost_table(model: BattleModel, costs: Mapping[str, float]) -> pd.DataFrame:
    is_lacking = (model.odds.roster.coverage.largest_squad > 0) & ~unit_mask(model, list(costs), "costs")
    if lacking := list(np.array(model.vocabulary.units)[is_lacking]):
        raise UserError(f"{argument('costs')}: it lacks {listing(lacking)}. Give every unit's cost.")
    return pd.DataFrame({"unit": list(costs), "cost": list(costs.values())})


def _read_enemies(
    model: BattleModel, enemy: Army | Sequence[Army] | None, enemies: TableSource | None, terrain: str | None
) -> tuple[Battles, np.ndarray]:
    """The enemies as side A of battles against nobody, and their weights."""
    listed = [] if enemy is None else listed_armies(enemy)
    if model.draft and not listed and enemies is None:
        listed = [{}]  # the first pick of a draft, against typical teams
    if bool(listed) == (enemies is not None):
        raise UserError(f"give either one or more armies as {argument('enemy')}, or a table as {argument('enemies')}.")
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
    if not (model.draft or opponents.counts[:, 0].any(axis=1).all()):
        raise UserError("an enemy has no units. Write each squad as unit=count.")
    return opponents, weights
