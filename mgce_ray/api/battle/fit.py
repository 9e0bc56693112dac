"""`battle.fit`: a battle model from a log."""

from collections.abc import Sequence

import numpy as np

from mgce_ray.api.battle.inputs import Logs, log_name, read_log_and_units, unit_mask, with_units_table
from mgce_ray.api.shared_options import fitter
from mgce_ray.battles.fit_model import MIN_PATCH_BATTLES, check_log, fit_log, fit_patch
from mgce_ray.battles.load import load_battle_model
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.catalog import DEFAULT, NAMES
from mgce_ray.battles.report.findings import model_findings
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.common.tracking_events import emit
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import model_destination
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.table_files import TableSource, column_key
from mgce_ray.tracking import tracked


def fit(
    battles: Logs,
    out: PathLike | None = None,
    *,
    model: str = DEFAULT,
    units: TableSource | None = None,
    from_model: Model | PathLike | None = None,
    changed: Sequence[str] | str | None = None,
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
    """Fit a model of who wins to a log of battles, or adapt one to a patch.

    Args:
        battles: a log, or a list of logs, each a DataFrame or a file. The columns are `army_a`, `army_b`, `winner` and
            optionally `terrain`. An army is written `pike=20 mage=2`.
        out: a folder to save the model in.
        model: which model: `ensemble`, `massne`, `logistic` or another in docs/models.md.
        units: a table with `unit` and its `cost` or statistics, which the model learns from and keeps.
        from_model: a model, or its folder, to adapt. The log is then of battles after a patch, and ten will do.
            `units` gives the statistics after it.
        changed: with `from_model`, the units that the patch changed, besides those whose statistics differ in `units`.
            If there are none of either, they are looked for in the log.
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
        `auc_TERRAIN`, on battles that it did not learn from. After a patch, `changes` says who gained and who lost.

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
    if from_model is not None:
        if model != DEFAULT:
            raise UserError(f"an adapted model keeps its kind. Leave out {argument('model')}.")
        before = load_battle_model(from_model)
        if new := set(map(column_key, log_format.context or ())) - set(map(column_key, before.vocabulary.context)):
            raise UserError(
                f"an adapted model keeps its context, which lacks {min(new)!r}. Leave out {argument('context')}."
            )
        patched = with_units_table(before, units, unit_column)
        read = read_log(battles, log_format, patched.odds.roster.table, before.layout, before.vocabulary.context)
        for line in read.account:
            log.info("%s", line)
        check_log(read.battles, log_name(battles), MIN_PATCH_BATTLES)
        named = (
            None
            if changed is None
            else list(np.array(patched.vocabulary.units)[unit_mask(patched, changed, "changed")])
        )
    elif changed is not None:
        raise UserError(f"{argument('changed')} is for adapting a model. Name that with {argument('from_model')}.")
    else:
        read, unit_table = read_log_and_units(battles, units, log_format, unit_column)
    with tracked(wandb, "battle fit", {"model": model, "seed": seed, "battles": len(read.battles)}):
        if from_model is not None:
            fitted = fit_patch(before, patched, read.battles, named, seed)
        else:
            with fitter(workers, address) as fit_jobs:
                log.info("Fitting %s to %s battles.", model, f"{len(read.battles):,}")
                fitted = fit_log(read, model, unit_table, fit_jobs, seed)
        for message in fitted.caveats():
            log.warning("%s", message)
        for message in model_findings(fitted):
            log.info("%s", message)
        if destination:
            fitted.save(destination)
        emit({"model": fitted})
    return fitted
