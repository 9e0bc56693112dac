"""The `mgce battle` commands: fitting a battle model, and asking it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.api.arguments import check_workers, fitter, in_range
from mgce_ray.battles.analysis.army_vectors import dense, unit_costs
from mgce_ray.battles.analysis.counters import Request, best_armies
from mgce_ray.battles.analysis.explanations import Explanation, balance_table, explain_model
from mgce_ray.battles.analysis.model_comparison import Contest, summarise
from mgce_ray.battles.analysis.predictions import asked_battles, outcomes
from mgce_ray.battles.battle_arrays import (
    MAX_COUNT,
    MAX_SQUADS,
    Army,
    Battles,
    listed_armies,
    parse_battles,
    parse_matches,
)
from mgce_ray.battles.logs import Layout, read_log
from mgce_ray.battles.models.battle_model import MIN_BATTLES, BattleModel, check_log
from mgce_ray.battles.models.catalog import DEFAULT, NAMES, PARTS, PREDICTORS
from mgce_ray.battles.units import read_units, require_columns, units_for
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, split_names, suggest
from mgce_ray.common.progress_bar import log, progress_bar
from mgce_ray.common.storage import PathLike, output_file, output_folder
from mgce_ray.common.tracking_events import emit
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import model_destination
from mgce_ray.fitting.model_kinds import choose, load_battle_model
from mgce_ray.tables.table_files import TableSource, read_table, write_table
from mgce_ray.tracking import tracked
from mgce_ray.workflows.battle_simulation import fight, simulate

__all__ = ["balance", "compare", "counter", "explain", "fight", "fit", "predict", "simulate"]

Logs = TableSource | Sequence[TableSource]
MAX_ENEMIES = 1000


def fit(
    battles: Logs,
    out: PathLike | None = None,
    *,
    model: str = DEFAULT,
    units: TableSource | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    wandb: str | None = None,
    **layout: Any,
) -> BattleModel:
    """Fit a battle model to one log or several. Its `validation` holds figures on battles that it did not learn from.

    `layout` names other columns and labels: army_a, army_b, winner, terrain_column, a_wins, b_wins and draw.
    """
    choose(model, dict.fromkeys(NAMES))
    destination = None if out is None else model_destination(out)
    battle_log, table = _read(battles, units, layout)
    with tracked(wandb, "battle fit", {"model": model, "seed": seed, "battles": len(battle_log)}):
        with fitter(workers, address) as fit_jobs:
            log.info("Fitting %s to %s battles.", model, f"{len(battle_log):,}")
            fitted = BattleModel.fit(battle_log, model, table, fit_jobs, seed)
        for message in fitted.caveats():
            log.warning("%s", message)
        if destination:
            fitted.save(destination)
        emit({"model": fitted})
    return fitted


def predict(
    model: Model | PathLike,
    battles: TableSource | None = None,
    out: PathLike | None = None,
    *,
    a: Army | None = None,
    b: Army | None = None,
    terrain: str | None = None,
    **layout: Any,
) -> pd.DataFrame:
    """The chance `p_a` that side A wins, with its 90% interval: for each row of `battles`, or for `a` against `b`."""
    destination = None if out is None else output_file(out, battles)
    fitted = load_battle_model(model)
    rows, asked = asked_battles(fitted.vocabulary, battles, a, b, terrain, Layout(**layout), fitted.setup.units)
    predictions = rows.assign(**outcomes(fitted, asked))
    if destination:
        write_table(predictions, destination)
    return predictions


def explain(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    size: int | None = None,
    terrain: str | None = None,
    only: Sequence[str] | str | None = None,
    a: Army | None = None,
    b: Army | None = None,
) -> Explanation:
    """Suppression and cooperation between squads, utility curves, and each squad's part in `a` against `b`.

    Squads have equal worth, or else `size` units. `out` is a folder for the tables and a page that draws them.
    """
    from mgce_ray.battles.report.page import explanation_page

    folder = None if out is None else output_folder(out, "explanation.html", "explanation")
    fitted = load_battle_model(model)
    if (a is None) != (b is None):
        raise UserError(f"give both {argument('a')} and {argument('b')}, or neither.")
    battle = parse_matches([(a or "", b or "", terrain)], fitted.vocabulary)
    units = None if only is None else np.flatnonzero(_named(fitted, only, argument("only")))
    in_range(argument("size"), 1 if size is None else size, 1, MAX_COUNT)
    in_range(f"{argument('only')}: the number of units", 1 if units is None else len(units), 1, 100)
    explanation = explain_model(fitted, size, int(battle.terrain[0]), units, None if a is None else battle)
    if folder:
        (folder / "explanation.html").write(explanation_page(explanation, size))
        for name in ("contributions", "learned_cooperation", "learned_curves", "learned_suppression"):
            (folder / f"{name}.csv").delete()  # an earlier explanation's
        for name, table in explanation.tables().items():
            write_table(table, folder / f"{name}.csv")
    return explanation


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
        if lacking := list(np.array(fitted.vocabulary.units)[~_named(fitted, list(costs), "costs")]):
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
        np.ones(len(prices), bool) if allow is None else _named(fitted, allow, argument("allow")),
        owned,
        MAX_SQUADS if max_squads is None else in_range(argument("max_squads"), max_squads, 1, MAX_SQUADS),
    )
    return best_armies(fitted, request, in_range(argument("top"), top, 1, 100))


def balance(model: Model | PathLike, *, units: TableSource | None = None, terrain: str | None = None) -> pd.DataFrame:
    """Which units win more, or less, than their cost should, and the cost at which each would be fair."""
    fitted = load_battle_model(model)
    ground = parse_matches([("", "", terrain)], fitted.vocabulary).terrain[0]
    return balance_table(fitted, unit_costs(fitted, None if units is None else read_units(units)), int(ground))


def compare(
    battles: Logs,
    *,
    models: Sequence[str] | str | None = None,
    units: TableSource | None = None,
    folds: int = 5,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    **layout: Any,
) -> pd.DataFrame:
    """Cross-validate battle models on Ray: by default all that the inputs allow."""
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.distributed.tasks import stream_tasks

    check_workers(workers)
    battle_log, table = _read(battles, units, layout)
    in_range(argument("folds"), folds, 2, min(100, len(battle_log)))
    if len(battle_log) * (folds - 1) / folds < MIN_BATTLES:
        raise UserError(f"{len(battle_log)} battles are too few for {folds} folds: each fit needs {MIN_BATTLES}.")
    calls = [(name, fold) for name in reversed(_contestants(models, table)) for fold in range(folds)]
    results = []
    with ray_session(address, workers), progress_bar("Fitting", len(calls)) as advance:
        for result in stream_tasks(Contest(battle_log, table, folds, seed).judge, calls, workers):
            results.append(result)
            advance(1)
    return summarise(results)


def _read(battles: Logs, units: TableSource | None, layout: dict[str, Any]) -> tuple[Battles, pd.DataFrame | None]:
    table = None if units is None else read_units(units)
    battle_log = read_log(battles, Layout(**layout), table)
    first = battles[0] if isinstance(battles, list | tuple) else battles
    check_log(battle_log, "the battles table" if isinstance(first, pd.DataFrame) else str(first))
    return battle_log, None if table is None else units_for(table, battle_log.vocabulary.units)


def _named(model: BattleModel, names: Sequence[str] | str, option: str) -> np.ndarray:
    known = model.vocabulary.units
    for name in [name for name in split_names(names) or [""] if name not in known][:1]:
        raise UserError(f"{option}: there is no unit {name!r}. {suggest(name, known)}")
    return np.isin(known, split_names(names))


def _contestants(models: Sequence[str] | str | None, units: pd.DataFrame | None) -> list[str]:
    chosen = []
    for name in dict.fromkeys(split_names(models) if models else [name for name in NAMES if name not in PARTS]):
        choose(name, dict.fromkeys(NAMES))
        try:
            require_columns(units, PREDICTORS[name].needs if name in PREDICTORS else (), f"the model {name}")
            chosen.append(name)
        except UserError as error:
            if models:
                raise
            log.warning("Left out: %s", error)
    return chosen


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
