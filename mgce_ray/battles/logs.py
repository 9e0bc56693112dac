"""Reading battle logs to learn from, and tables of battles to predict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import Match, parse_armies, parse_battles
from mgce_ray.battles.battle_arrays import SIDES, Battles, Vocabulary
from mgce_ray.battles.log_columns import LogFormat, LogTable, open_log, read_outcomes
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.tables.table_files import Table, TableSource


def read_log(
    sources: TableSource | Sequence[TableSource], log_format: LogFormat | None = None, units: pd.DataFrame | None = None
) -> Battles:
    """The battles of one log or several, with their winners."""
    log_format = log_format or LogFormat()
    listed = list(sources) if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise UserError("there is no log. Give one or more.")
    logs = [open_log(source, log_format, units, with_winners=True) for source in listed]
    _fill_terrains(logs)
    starts = np.cumsum([0, *(len(log.texts) for log in logs)])

    def reject(position: int, column: str, problem: str) -> NoReturn:
        index = int(np.searchsorted(starts, position, side="right")) - 1
        logs[index].reject(position - starts[index], column, problem)

    outcome = np.concatenate([read_outcomes(log.table, log_format) for log in logs])
    battles = parse_battles(pd.concat(log.texts for log in logs), reject)
    names = pd.Series(battles.vocabulary.units, dtype="str")
    if respelt := names[names.str.casefold().duplicated()].tolist():
        raise UserError(
            f"{logs[0].table.source}: the unit {respelt[0]!r} is also written in another case. Use one spelling."
        )
    return replace(battles, outcome=outcome)


def _fill_terrains(logs: list[LogTable]) -> None:
    """A log without terrains takes its file's name as one, if another log has terrains or it is a MassNE file."""
    any_has_terrains = any(log.has_terrain_column for log in logs)
    source_of_terrain: dict[str, str] = {}
    for log in logs:
        if log.has_terrain_column:
            log.table.names(log.source_columns["terrain"])  # refuses an empty cell
        elif any_has_terrains or log.is_massne_file:
            if log.stem in source_of_terrain:
                raise UserError(
                    f"{source_of_terrain[log.stem]} and {log.table.source} would both be the terrain {log.stem!r}. "
                    "Rename one."
                )
            source_of_terrain[log.stem] = log.table.source
            log.texts["terrain"] = log.stem


def read_queries(
    source: TableSource,
    vocabulary: Vocabulary,
    log_format: LogFormat | None = None,
    units: pd.DataFrame | None = None,
    terrain: str | None = None,
) -> tuple[Table, Battles]:
    """A table of battles to predict, and those battles. `terrain` is for a table that has no terrain column."""
    queries = _open_queries(source, vocabulary.terrains, log_format or LogFormat(), units, terrain)
    return queries.table, parse_battles(queries.texts, queries.reject, vocabulary)


def read_matches(source: TableSource, terrains: Sequence[str], terrain: str | None) -> tuple[Table, list[Match]]:
    """Like `read_queries`, for a served model: armies stay as counts by name, for the server to check."""
    queries = _open_queries(source, terrains, LogFormat(), None, terrain)
    a, b = (parse_armies(queries.texts[side], side, queries.reject) for side in SIDES)
    return queries.table, list(zip(a, b, queries.texts.get("terrain", [None] * len(a)), strict=True))


def _open_queries(
    source: TableSource, terrains: Sequence[str], log_format: LogFormat, units: pd.DataFrame | None, terrain: str | None
) -> LogTable:
    queries = open_log(source, log_format, units, with_winners=False)
    if queries.has_terrain_column:
        if terrain:
            raise UserError(f"{queries.table.source}: it has terrains of its own. Leave out {argument('terrain')}.")
    elif terrain or (queries.is_massne_file and queries.stem in terrains):
        queries.texts["terrain"] = terrain or queries.stem
    elif all(terrains):
        # A column that holds only the model's terrains is the terrain column, whatever it is called.
        cells = queries.table.cells
        column = next((name for name in cells if cells[name].isin(terrains).all()), None)
        if column is not None:
            queries.texts["terrain"], queries.source_columns["terrain"] = cells[column], column
    return queries
