"""`battle.compare`: battle models side by side."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mgce_ray.api.arguments import check_workers, in_range
from mgce_ray.api.battle.inputs import Logs, read_log_and_units
from mgce_ray.battles.analysis.model_comparison import Contest, summarise
from mgce_ray.battles.models.battle_model import MIN_BATTLES
from mgce_ray.battles.models.catalog import NAMES, PARTS, PREDICTORS
from mgce_ray.battles.units import require_columns
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, split_names
from mgce_ray.common.log import log
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.table_files import TableSource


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
    battle_log, table = read_log_and_units(battles, units, layout)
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
