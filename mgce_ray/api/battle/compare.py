"""`battle.compare`: cross-validating battle models."""

from collections.abc import Sequence

import pandas as pd

from mgce_ray.api.battle.inputs import Logs, read_log_and_units
from mgce_ray.api.shared_options import check_workers, in_range
from mgce_ray.battles.analysis.model_comparison import CrossValidation, summarise
from mgce_ray.battles.fit_model import MIN_BATTLES
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.models.catalog import ENSEMBLE_PARTS, NAMES, check_model
from mgce_ray.battles.units import units_for
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, split_names
from mgce_ray.common.log import log
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.table_files import TableSource

MAX_FOLDS = 100


def compare(
    battles: Logs,
    *,
    models: Sequence[str] | str | None = None,
    units: TableSource | None = None,
    folds: int = 5,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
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
) -> pd.DataFrame:
    """Cross-validate battle models on the same folds of a log, on Ray.

    Args:
        battles: a log, or a list of logs, each a DataFrame or a file. The columns are `army_a`, `army_b`, `winner` and
            optionally `terrain`. An army is written `pike=20 mage=2`.
        models: their names, as a list or separated by commas. By default, all that `units` allows.
        units: a table with `unit` and its statistics, which `ltd2` and `lanchester` need.
        folds: how many. Rematches stay in one fold, unless they are over 5% of the log and so worth testing.
        seed: of the folds and the fits.
        workers: how many fits run at once. By default, one per CPU.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.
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
        One row per model, lowest log loss first: `model`, and the means over the folds of `auc`, `accuracy`,
        `log_loss`, `calibration_error`, `auc_TERRAIN` and a fit's `seconds`, each with its standard deviation as
        `NAME_std`.

    Raises:
        UserError: the log is malformed or too small for the folds, or a named model needs columns that `units` lacks.

    Example:
        >>> from mgce_ray.battle import compare
        >>> from mgce_ray.datasets import make_battles
        >>> table = compare(make_battles(count=300), models="logistic", folds=2, workers=1)
        >>> table["model"].item(), table["auc"].item() > 0.9
        ('logistic', True)
    """
    from mgce_ray.distributed.parallel_map import stream_tasks
    from mgce_ray.distributed.runtime import ray_session

    check_workers(workers)
    log_format = LogFormat(
        army_a, army_b, winner, terrain_column, a_wins, b_wins, draw, signed, columns_hold, context, margin
    )
    read, whole_table = read_log_and_units(battles, units, log_format, unit_column)
    battle_log = read.battles
    unit_table = None if whole_table is None else units_for(whole_table, battle_log.vocabulary.units)
    in_range(argument("folds"), folds, 2, min(MAX_FOLDS, len(battle_log)))
    if len(battle_log) * (folds - 1) / folds < MIN_BATTLES:
        raise UserError(f"{len(battle_log)} battles are too few for {folds} folds: each fit needs {MIN_BATTLES}.")
    # The catalog ends with the slowest models, so those start first.
    calls = [
        (name, fold)
        for name in reversed(_model_names(models, unit_table, len(battle_log.vocabulary.units)))
        for fold in range(folds)
    ]
    cross_validation, results = CrossValidation(battle_log, unit_table, folds, seed), []
    with ray_session(address, workers), progress_bar("Fitting", len(calls)) as advance:
        for result in stream_tasks(cross_validation.evaluate_fold, calls, workers):
            results.append(result)
            advance(1)
    return summarise(results)


def _model_names(models: Sequence[str] | str | None, units: pd.DataFrame | None, types: int) -> list[str]:
    """The models asked for. Default ones that need more of a units table, or fewer unit `types`, are left out."""
    names = split_names(models) if models else [name for name in NAMES if name not in ENSEMBLE_PARTS]
    chosen = []
    for name in dict.fromkeys(names):
        choose(name, dict.fromkeys(NAMES))
        try:
            check_model(name, units, types)
            chosen.append(name)
        except UserError as error:
            if models:
                raise
            log.warning("Left out: %s", error)
    return chosen
