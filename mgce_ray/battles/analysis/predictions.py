"""The battles that a caller asks about, and the columns of their predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import Army, match_table, parse_matches
from mgce_ray.battles.battle_arrays import Battles, Vocabulary
from mgce_ray.battles.context_columns import Context
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import read_queries
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.log_odds import mean_of_copies
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.intervals import Z
from mgce_ray.tables.table_files import TableSource


def queried_battles(
    vocabulary: Vocabulary,
    table: TableSource | None,
    a: Army | None,
    b: Army | None,
    terrain: str | None,
    log_format: LogFormat | None = None,
    units: pd.DataFrame | None = None,
    remembered: LogFormat | None = None,
    context: Context | None = None,
) -> tuple[pd.DataFrame, Battles]:
    """The rows to answer, from a table or from `a` against `b`, and the same as parsed battles.

    Args:
        vocabulary: the model's.
        table: a DataFrame or a file of battles.
        a: side A's army, in place of a table.
        b: side B's army.
        terrain: for battles that name none.
        log_format: what the user said of the table's layout.
        units: a units table, whose `id` names the numbered units of the MassNE authors' files.
        remembered: the layout of the model's log.
        context: values such as `{"skill": 3}`, for battles that have none of their own.
    """
    if table is not None and a is None and b is None:
        queries, battles = read_queries(table, vocabulary, log_format, units, terrain, remembered)
        if context:
            default = parse_matches([({}, {}, None)], vocabulary, contexts=[context]).context
            battles = replace(battles, context=np.where(np.isnan(battles.context), default, battles.context))
        return queries.as_written(), battles
    if table is None and a is not None and b is not None:
        return match_table([(a, b, terrain)]), parse_matches([(a, b, terrain)], vocabulary, contexts=[context])
    raise UserError(f"give either a table of battles, or both {argument('a')} and {argument('b')}.")


def outcomes(model: BattleModel, battles: Battles) -> dict[str, np.ndarray]:
    """The columns that `predict` adds."""
    odds = model.odds
    settled, copies = odds.settled(battles)
    estimate = odds.value_and_sd(settled)
    figures = dict(zip(("p_a", "p_a_low", "p_a_high"), odds.chances_from(estimate, settled, (0, -Z, Z)).T, strict=True))
    margins = model.margins.predict(settled, estimate[:, 0]) if model.margins else {}
    figures, margins = ({name: mean_of_copies(v, copies) for name, v in part.items()} for part in (figures, margins))
    return figures | {"outside_data": odds.outside(battles)} | margins
