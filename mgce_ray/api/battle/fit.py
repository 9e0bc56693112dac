"""`battle.fit`: a battle model from a log."""

from mgce_ray.api.battle.inputs import Logs, read_log_and_units
from mgce_ray.api.shared_options import fitter
from mgce_ray.battles.log_columns import LogFormat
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
    army_a: str | None = None,
    army_b: str | None = None,
    winner: str = "winner",
    terrain_column: str | None = None,
    a_wins: str = "a",
    b_wins: str = "b",
    draw: str = "draw",
) -> BattleModel:
    """Fit a model of who wins to a log of battles.

    Args:
        battles: a log, or a list of logs, each a DataFrame or a file. The columns are `army_a`, `army_b`, `winner` and
            optionally `terrain`. An army is written `pike=20 mage=2`.
        out: a folder to save the model in.
        model: which model: `ensemble`, `massne`, `logistic` or another in docs/models.md.
        units: a table with `unit` and its `cost` or statistics. It is kept with the model.
        seed: of the fit.
        workers: fit on this many Ray Train workers. By default, in this process unless a cluster is named.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.
        wandb: a Weights & Biases project in which to track the fit.
        army_a: side A's column, or a pattern for its columns of counts, such as `red_*`. By default, a usual name.
        army_b: the same for side B.
        winner: the column that says who won.
        terrain_column: the column of terrains. By default `terrain`, if there is one.
        a_wins: how the log writes that side A won.
        b_wins: how it writes that side B won.
        draw: how it writes a draw.

    Returns:
        The model. Its `validation` has `battles`, `auc`, `accuracy`, `log_loss`, `calibration_error` and
        `auc_TERRAIN`, on battles that it did not learn from.

    Raises:
        UserError: the log is malformed or has under 50 battles, or the model needs columns that `units` lacks.

    Example:
        >>> from mgce_ray.battle import fit
        >>> from mgce_ray.datasets import make_battles
        >>> model = fit(make_battles(count=300), model="logistic")
        >>> model.validation["auc"] > 0.9
        True
    """
    choose(model, dict.fromkeys(NAMES))
    destination = None if out is None else model_destination(out)
    log_format = LogFormat(army_a, army_b, winner, terrain_column, a_wins, b_wins, draw)
    battle_log, unit_table = read_log_and_units(battles, units, log_format)
    with tracked(wandb, "battle fit", {"model": model, "seed": seed, "battles": len(battle_log)}):
        with fitter(workers, address) as fit_jobs:
            log.info("Fitting %s to %s battles.", model, f"{len(battle_log):,}")
            fitted = BattleModel.fit(battle_log, model, unit_table, fit_jobs, seed)
        for message in fitted.caveats():
            log.warning("%s", message)
        if destination:
            fitted.save(destination)
        emit({"model": fitted})
    return fitted
