"""`battle.fit`: a battle model from a log."""

from typing import Any

from mgce_ray.api.arguments import fitter
from mgce_ray.api.battle.inputs import Logs, read_log_and_units
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.catalog import DEFAULT, NAMES
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.common.tracking_events import emit
from mgce_ray.fitting.model_folder import model_destination
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.table_files import TableSource
from mgce_ray.tracking import tracked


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
    battle_log, table = read_log_and_units(battles, units, layout)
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
