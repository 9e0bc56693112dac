"""Reading battle logs to learn from, and tables of battles to predict."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import Match, parse_matches
from mgce_ray.battles.battle_arrays import ANY_SEAT, SEAT_A, SIDES, Battles, Vocabulary
from mgce_ray.battles.context_columns import Kind, context_kind, context_mappings, context_of_table
from mgce_ray.battles.log_columns import LogFormat, require_column
from mgce_ray.battles.log_results import Results, margin_column, read_margins, read_results
from mgce_ray.battles.log_table import LogTable, open_log
from mgce_ray.battles.squads import Reject, counts_by_name, to_battles
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.log import log as logger
from mgce_ray.tables.table_files import Table, TableSource, column_key

WINNER_FIRST_SHARE = 0.97  # of the decided battles; no playable game gives one seat such an edge
_TELLING_BATTLES = 50  # as many as a fit needs
_CONTENTS_IN_WORDS = {
    "armies": "as armies",
    "names": "as one unit in each column",
    "words": "as one unit in each word",
    "counts": "as counts",
}


@dataclass(frozen=True)
class Log:
    """What was read from one log or several.

    Args:
        battles: with their outcomes, seats and context.
        layout: that of the first log, with everything that was found filled in.
        margins: one row per battle, with those of `survivors_a`, `survivors_b` and `margin` (side A's lead) that exist.
        account: a few lines on how the logs were read.
    """

    battles: Battles
    layout: LogFormat
    margins: pd.DataFrame
    account: list[str]


def read_log(
    sources: TableSource | Sequence[TableSource],
    log_format: LogFormat | None = None,
    units: pd.DataFrame | None = None,
    remembered: LogFormat | None = None,
    context: Mapping[str, Kind] | None = None,
) -> Log:
    """The battles of one log or several, with their winners.

    Args:
        sources: a DataFrame or a file, or a list of them.
        log_format: what is known of their layout. The rest is found.
        units: a units table, whose `id` names the numbered units of the MassNE authors' files.
        remembered: the layout of a model's log, for a log that adapts that model.
        context: that model's context columns, which are read where the logs have them.
    """
    log_format = log_format or LogFormat()
    listed = list(sources) if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise UserError("there is no log. Give one or more.")
    logs = [open_log(listed[0], log_format, units, remembered)]
    # A short second log has too little evidence of its own for what its columns hold.
    logs += [open_log(source, log_format, units, logs[0].layout) for source in listed[1:]]
    starts = np.cumsum([0, *map(len, logs)])

    def reject(position: int, column: str, problem: str) -> NoReturn:
        index = int(np.searchsorted(starts, position, side="right")) - 1
        logs[index].reject(position - starts[index], column, problem)

    squads = [log.squads() for log in logs]
    if log_format.signed:
        _warn_of_one_sided_columns(logs[0], squads[0])
    results = [read_results(*pair) for pair in zip(logs, squads, strict=True)]
    all_squads = pd.concat(
        part.assign(battle=part["battle"] + start) for part, start in zip(squads, starts, strict=False)
    )
    battles = to_battles(all_squads, _terrains(logs), reject, None)
    _check_spellings(all_squads, battles.vocabulary.units, reject)
    kinds = _context_kinds(logs, log_format.context or ()) if context is None else context
    winner_first = np.repeat([_lists_winner_first(result.outcome) for result in results], np.diff(starts))
    battles = replace(
        battles,
        vocabulary=replace(battles.vocabulary, context=kinds),
        outcome=np.concatenate([result.outcome for result in results]),
        seat=np.where(winner_first, ANY_SEAT, SEAT_A).astype(np.int8),
        context=np.concatenate([context_of_table(log.table, kinds) for log in logs]),
    )
    margins = pd.concat(map(read_margins, logs), ignore_index=True)
    if "margin" in margins:  # a log that lists the winner first gives the winner's lead
        margins["margin"] = margins["margin"].mask(winner_first & (battles.outcome == 0), -margins["margin"].abs())
    layouts = [_full_layout(*pair) for pair in zip(logs, results, strict=True)]
    lines = [line for parts in zip(logs, layouts, results, strict=True) for line in _account(*parts)]
    return Log(battles, layouts[0], margins, [*_summary(battles, margins), *dict.fromkeys(lines)])


def _terrains(logs: list[LogTable]) -> pd.Series:
    """A log without terrains takes its file's name as one, if another log has terrains or it is a MassNE file."""
    any_has_terrains = any(log.layout.terrain_column for log in logs)
    source_of_terrain: dict[str, str] = {}
    terrains = []
    for log in logs:
        if log.layout.terrain_column:
            terrains.append(log.table.names(column_key(log.layout.terrain_column)))
            continue
        name = log.stem if any_has_terrains or log.is_massne_file else ""
        if name and name in source_of_terrain:
            raise UserError(
                f"{source_of_terrain[name]} and {log.table.source} would both be the terrain {name!r}. Rename one."
            )
        source_of_terrain[name] = log.table.source
        terrains.append(pd.Series(name, log.table.cells.index))
    return pd.concat(terrains)


def _warn_of_one_sided_columns(log: LogTable, squads: pd.DataFrame) -> None:
    """A range of signed columns may run over a column such as the game mode, which is positive in every row."""
    rows = squads.loc[squads["side"] == 0, "unit"].value_counts()
    if len(log) > 1 and (always := rows.index[rows == len(log)].tolist()):
        message = "%s: side A always has %s. If that is no unit, leave it out of %s."
        logger.warning(message, log.table.source, listing(always), argument("signed"))


def _check_spellings(squads: pd.DataFrame, units: Sequence[str], reject: Reject) -> None:
    names = pd.Series(units, dtype="str")
    if clashes := names[names.str.casefold().duplicated()].tolist():
        squad = squads[squads["unit"] == clashes[0]].iloc[0]
        problem = f"has {clashes[0]!r}, which is also written in another case. Use one spelling."
        reject(squad["battle"], SIDES[squad["side"]], problem)


def _context_kinds(logs: list[LogTable], names: Sequence[str]) -> dict[str, Kind]:
    kinds = {}
    for name in names:
        tables = [log.table for log in logs if column_key(name) in log.table] or [logs[0].table]
        cells = pd.concat(table.cells[require_column(table, name)] for table in tables)
        if (cells == "").all():
            raise UserError(f"{tables[0].source}: the column {name!r} is empty. Leave it out of {argument('context')}.")
        kinds[name] = context_kind(cells, name)
    return kinds


def _lists_winner_first(outcome: np.ndarray) -> bool:
    a_wins, b_wins = (outcome == 1).sum(), (outcome == 0).sum()
    return bool(max(a_wins, b_wins) >= WINNER_FIRST_SHARE * (a_wins + b_wins) > 0)


def _full_layout(log: LogTable, results: Results) -> LogFormat:
    return LogFormat(**asdict(log.layout) | results.layout | {"margin": margin_column(log)})


def _summary(battles: Battles, margins: pd.DataFrame) -> list[str]:
    units, sizes = battles.vocabulary.units, battles.counts.sum(axis=2)
    least, most = (f"{size:,.0f}" for size in (sizes.min(), sizes.max()))
    lines = [
        f"Read {len(battles):,} battles, with {least if least == most else f'{least} to {most}'} unit(s) a side, of "
        f"{len(units):,} types: {listing(units, 6):.200}."
    ]
    if len(units) > len(battles) >= _TELLING_BATTLES and battles.units.shape[2] == 1:
        logger.warning(
            "Most units fight only once. If %r is really several, write it as unit=count or with commas.", units[0]
        )
    if kinds := battles.vocabulary.context:
        described = (f"{name} ({k if isinstance(k, str) else f'{len(k):,} categories'})" for name, k in kinds.items())
        lines.append(f"Context: {', '.join(described)}.")
    if len(margins.columns):
        lines.append(f"Margins: {listing(margins)}.")
    return lines


def _account(log: LogTable, layout: LogFormat, results: Results) -> list[str]:
    a, b = (listing(map(log.header, side), 5) for side in log.sides)
    if layout.signed:
        lines = [f"Armies: +n for side A and -n for side B, in {a}."]
    else:
        lines = [f"Armies: side A from {a}; side B from {b}; {_CONTENTS_IN_WORDS[str(layout.columns_hold)]}."]
    if layout.columns_hold == "counts" and not layout.signed:
        names = listing(dict.fromkeys([*log.sides[0].values(), *log.sides[1].values()]), 60)
        logger.warning("%s: these are taken for units, so remove any that is not: %s.", log.table.source, names)
    lines.append(f"Winner: {results.account}.")
    if _lists_winner_first(results.outcome):
        lines.append(f"{log.table.source} lists battles by their winner, so it says nothing of a side's advantage.")
    used = {*log.sides[0], *log.sides[1], *layout.named_columns()} - (set() if layout.margin else {"margin"})
    if ignored := [log.header(key) for key in log.table.cells if key not in used]:
        lines.append(f"Ignored columns: {listing(ignored, 20)}.")
    return lines


def read_queries(
    source: TableSource,
    vocabulary: Vocabulary,
    log_format: LogFormat | None = None,
    units: pd.DataFrame | None = None,
    terrain: str | None = None,
    remembered: LogFormat | None = None,
) -> tuple[Table, Battles]:
    """A table of battles to predict, and those battles.

    Args:
        source: a DataFrame or a file. It needs no winners.
        vocabulary: the model's. Its context columns are read where the table has them.
        log_format: what the user said of the table's layout.
        units: a units table, whose `id` names the numbered units of the MassNE authors' files.
        terrain: for a table that has no terrain column.
        remembered: the layout of the model's log. A table without those columns is read like a new log.
    """
    queries, terrains = _open_queries(source, vocabulary, log_format, units, terrain, remembered)
    battles = to_battles(queries.squads(vocabulary), terrains, queries.reject, vocabulary)
    return queries.table, replace(battles, context=context_of_table(queries.table, vocabulary.context))


def read_matches(
    source: TableSource,
    vocabulary: Vocabulary,
    terrain: str | None = None,
    remembered: LogFormat | None = None,
    log_format: LogFormat | None = None,
) -> tuple[Table, list[Match], list[dict[str, object]]]:
    """Like `read_queries`, with the same arguments, for a served model.

    Returns:
        The table; its matches, with armies as counts by name for the server to check; and each row's context.
    """
    queries, terrains = _open_queries(source, vocabulary, log_format, None, terrain, remembered)
    armies = counts_by_name(queries.squads(vocabulary), len(queries))
    matches: list[Match] = [(a, b, name or None) for (a, b), name in zip(armies, terrains.tolist(), strict=True)]
    return queries.table, matches, context_mappings(queries.table, vocabulary.context)


def _open_queries(
    source: TableSource,
    vocabulary: Vocabulary,
    log_format: LogFormat | None,
    units: pd.DataFrame | None,
    terrain: str | None,
    remembered: LogFormat | None,
) -> tuple[LogTable, pd.Series]:
    """The table, and each battle's terrain."""
    log_format = replace(log_format or LogFormat(), context=tuple(vocabulary.context))
    queries = open_log(source, log_format, units, remembered)
    cells, known, column = queries.table.cells, vocabulary.terrains, queries.layout.terrain_column
    one_column = all(len(side) == 1 for side in queries.sides)
    if one_column and queries.layout.columns_hold == "names" and not log_format.columns_hold:
        # The vocabulary tells names from lists better than a few rows do.
        queries = replace(queries, layout=replace(queries.layout, columns_hold="armies"))
    if column and terrain:
        raise UserError(f"{queries.table.source}: it has terrains of its own. Leave out {argument('terrain')}.")
    if terrain:
        parse_matches([({}, {}, terrain)], vocabulary)  # refuses an unknown one, which is no row's fault
    elif queries.is_massne_file and queries.stem in known:
        terrain = queries.stem
    elif not column and all(known):
        # A column that holds only the model's terrains is the terrain column, whatever it is called.
        others = [key for key in cells if key not in queries.sides[0] and key not in queries.sides[1]]
        column = next((key for key in others if cells[key].isin(known).all()), None)
        queries = replace(queries, layout=replace(queries.layout, terrain_column=column))
    return queries, cells[column_key(column)] if column else pd.Series(terrain or "", cells.index)
