"""`battle.fit`: a battle model from a log."""

from collections.abc import Sequence

from mgce_ray.api.battle.inputs import Logs, read_log_and_units
from mgce_ray.api.shared_options import fitter
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.catalog import DEFAULT, NAMES
from mgce_ray.battles.units import STANDARD, units_for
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
    winner: str | None = None,
    terrain_column: str | None = None,
    a_wins: str | None = None,
    b_wins: str | None = None,
    draw: str | None = None,
    signed: str | None = None,
    columns_hold: str | None = None,
    context: Sequence[str] | str | None = None,
    margin: str | None = None,
    unit_column: str | None = None,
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
        army_a: side A's column, or a pattern or list of its columns, such as `red_*`. By default, a usual name.
        army_b: the same for side B.
        winner: the column that says who won, by a label or a name; or both sides' columns of scores, with a comma.
        terrain_column: the column of terrains. By default `terrain`, if there is one.
        a_wins: how the log writes that side A won.
        b_wins: how it writes that side B won.
        draw: how it writes a draw.
        signed: a range such as `antimage:`, or a pattern, of columns in which +n is side A's count and -n side B's.
        columns_hold: what the armies' columns hold: `armies`, `names`, `words` or `counts`. By default it is found.
        context: the columns that describe a battle, such as skill or date, as a list or separated by commas.
        margin: the column of side A's lead. By default `margin`, if there is one.
        unit_column: the column of names in `units`. By default `unit`, or else the one that has the log's units.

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
    log_format = LogFormat(
        army_a, army_b, winner, terrain_column, a_wins, b_wins, draw, signed, columns_hold, context, margin
    )
    read, whole_table = read_log_and_units(battles, units, log_format, unit_column)
    battle_log = read.battles
    unit_table = None if whole_table is None else units_for(whole_table, battle_log.vocabulary.units)[STANDARD]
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
