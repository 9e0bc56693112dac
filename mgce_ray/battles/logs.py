"""Battle logs as people have them, brought to the columns army_a, army_b, winner and terrain."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mgce_ray.battles.battle_arrays import SIDES, Battles, Match, Vocabulary, armies_counts, army_text, parse_battles
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location, locate
from mgce_ray.tables.table_files import Table, TableSource, column_key, read_table

# Where a side's army is looked for: one column of text, or one column of counts per unit.
_USUAL = ("army_{}", "{}", "army_{}_*", "{}_*", "*_{}", "{}.*", "{}:*")


@dataclass(frozen=True)
class Layout:
    """Which columns hold what. An army's may be a pattern such as `red_*`, where * is the unit."""

    army_a: str | None = None
    army_b: str | None = None
    winner: str = "winner"
    terrain_column: str | None = None
    a_wins: str = "a"
    b_wins: str = "b"
    draw: str = "draw"


@dataclass(frozen=True)
class Log:
    """A table, and its armies and terrains as text."""

    table: Table
    texts: pd.DataFrame
    origins: dict[str, str]  # the table's column for each of the texts' that came from just one

    @property
    def stem(self) -> str:
        return PurePath(self.table.source).stem

    def reject(self, position: int, column: str, problem: str) -> NoReturn:
        if column in self.origins:
            self.table.reject_row(position, self.origins[column], problem)
        replace(self.table, cells=self.texts).reject_row(position, column, problem)


def read_log(
    sources: TableSource | Sequence[TableSource], layout: Layout | None = None, units: pd.DataFrame | None = None
) -> Battles:
    """Battles with their winners. Where several logs need terrains, one without takes its file's name."""
    layout, many = layout or Layout(), list(sources) if isinstance(sources, list | tuple) else [sources]
    if not (logs := [_open(source, layout, units, [column_key(layout.winner)]) for source in many]):
        raise UserError("there is no log. Give one or more.")
    named = [one for one in logs if "terrain" not in one.origins]
    named = named if len(named) < len(logs) else [one for one in named if one.table.source.endswith(".pt")]
    if len({one.stem for one in named}) < len(named):
        raise UserError(f"{named[-1].table.source}: a file's name is its terrain, and two have the same. Rename them.")
    for one in named:
        one.texts["terrain"] = one.stem
    for one in logs:
        if "terrain" in one.origins:
            one.table.names(one.origins["terrain"])
    starts = np.cumsum([0, *(len(one.texts) for one in logs)])

    def reject(position: int, column: str, problem: str) -> NoReturn:
        number = int(np.searchsorted(starts, position, side="right")) - 1
        logs[number].reject(position - starts[number], column, problem)

    outcome = np.concatenate([_outcomes(one.table, layout) for one in logs])
    battles = parse_battles(pd.concat(one.texts for one in logs), reject)
    names = pd.Series(battles.vocabulary.units, dtype="str")
    for name in names[names.str.casefold().duplicated()].head(1):
        raise UserError(f"{logs[0].table.source}: the unit {name!r} is also written in another case. Use one spelling.")
    return replace(battles, outcome=outcome)


def read_queries(
    source: TableSource, vocabulary: Vocabulary, layout: Layout | None = None, units: pd.DataFrame | None = None,
    terrain: str | None = None,
) -> tuple[Table, Battles]:  # fmt: skip
    """`terrain` is for a table that has none of its own."""
    one = _queries(source, vocabulary.terrains, layout or Layout(), units, terrain)
    return one.table, parse_battles(one.texts, one.reject, vocabulary)


def read_matches(source: TableSource, terrains: Sequence[str], terrain: str | None) -> tuple[Table, list[Match]]:
    """The same, for a model that is elsewhere."""
    one = _queries(source, terrains, Layout(), None, terrain)
    a, b = (armies_counts(one.texts[side], side, one.reject) for side in SIDES)
    return one.table, list(zip(a, b, one.texts.get("terrain", [None] * len(a)), strict=True))


def _queries(
    source: TableSource, terrains: Sequence[str], layout: Layout, units: pd.DataFrame | None, terrain: str | None
) -> Log:
    one = _open(source, layout, units, [])
    if "terrain" in one.origins:
        if terrain:
            raise UserError(f"{one.table.source}: it has terrains of its own. Leave out {argument('terrain')}.")
    elif terrain or (one.table.source.endswith(".pt") and one.stem in terrains):
        one.texts["terrain"] = terrain or one.stem
    else:  # a column of the model's terrains, under another name, would otherwise be passed over
        cells = one.table.cells
        for column in [name for name in cells if all(terrains) and cells[name].isin(terrains).all()][:1]:
            one.texts["terrain"], one.origins["terrain"] = cells[column], column
    return one


def _open(source: TableSource, layout: Layout, units: pd.DataFrame | None, required: list[str]) -> Log:
    if not isinstance(source, pd.DataFrame) and (file := locate(source)).name.endswith(".pt"):
        table = replace(read_table(_authors_file(file, units), required, "battles"), source=str(file))
    else:
        hints = [column_key(name or usual) for name, usual in ((layout.army_a, SIDES[0]), (layout.army_b, SIDES[1]))]
        table = read_table(source, required, "battles", hints)
    texts, origins = pd.DataFrame(index=table.cells.index), {}
    terrain = column_key(layout.terrain_column or "terrain")
    taken = {column_key(layout.winner), terrain}
    found = [_army_columns(table, *side, taken) for side in zip(SIDES, (layout.army_a, layout.army_b), strict=True)]
    if shared := set(found[0].values()) & set(found[1].values()):
        raise UserError(
            f"{table.source}: both armies are read from {min(shared)!r}. Check {argument('army_a')} and {argument('army_b')}."
        )
    if required and "" not in found[0]:
        log.warning(
            "%s: these are taken for units, so remove any that is not: %s.",
            table.source,
            listing(found[0] | found[1], 60),
        )
    for side, columns in zip(SIDES, found, strict=True):
        if "" in columns:
            texts[side], origins[side] = table.cells[columns[""]], columns[""]
        else:
            texts[side] = _from_counts(table, columns)
    if terrain in table:
        texts["terrain"], origins["terrain"] = table.cells[terrain], terrain
    elif layout.terrain_column:
        raise UserError(f"{table.source}: no column {terrain!r}. {suggest(terrain, table.cells)}")
    return Log(table, texts, origins)


def _army_columns(table: Table, side: str, named: str | None, taken: set[str]) -> dict[str, str]:
    """Columns by unit, or the one column of text under ""."""
    for pattern in [named] if named else [usual.format(side[-1]) for usual in _USUAL]:
        shape = re.escape(column_key(pattern)).replace(r"\*", "(.+)", 1) + "()"
        written = (re.fullmatch(shape, re.sub(r"\s+", "_", header), re.IGNORECASE) for header in table.headers)
        if columns := {
            match[1]: key for match, key in zip(written, table.cells, strict=True) if match and key not in taken
        }:
            return columns
    option = "--" + side.replace("_", "-")
    raise UserError(
        f"{table.source}: no column {named or side!r}; it has {listing(map(repr, table.cells), 12):.300}. Name the "
        f"army's column with {option}, or its columns of counts with a pattern, as in {option} 'red_*'."
    )


def _from_counts(table: Table, columns: dict[str, str]) -> np.ndarray:
    squads = []
    for unit, column in columns.items():
        counts = table.numbers(column).fillna(0)
        table.reject(
            (counts < 0) | (counts % 1 > 0) | (counts > 10**10), column, "is not a count. Use a whole number from 0."
        )
        text = pa.array(counts.to_numpy(np.int64)).cast(pa.string())
        squads.append(pc.if_else(counts.to_numpy() > 0, pc.binary_join_element_wise(f"{unit}=", text, " ", ""), ""))
    return pc.binary_join_element_wise(*squads, "").to_numpy(zero_copy_only=False)


def _outcomes(table: Table, layout: Layout) -> np.ndarray:
    labels = {str(layout.a_wins).lower(): 1.0, str(layout.b_wins).lower(): 0.0, str(layout.draw).lower(): 0.5}
    if len(labels) < 3:
        raise UserError(
            f"{argument('a_wins')}, {argument('b_wins')} and {argument('draw')} must be three different labels."
        )
    column = column_key(layout.winner)
    outcome = table.cells[column].str.lower().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).map(labels)
    remedy = f"Write {listing(labels)}, or name your labels with {argument('a_wins')}, {argument('b_wins')} and {argument('draw')}."
    table.reject(outcome.isna(), column, f"is not a winner. {remedy}")
    return outcome.to_numpy(float)


def _authors_file(file: Location, units: pd.DataFrame | None) -> pd.DataFrame:
    """The MassNE authors' format: a torch-saved list of [{id: count}, {id: count}, whether the first side won]."""
    import torch

    data = file.read_bytes()
    names = {} if units is None else {int(number): name for name, number in units["id"].dropna().items()}
    try:
        return pd.DataFrame(
            [
                (
                    *(army_text({names.get(int(u), str(int(u))): n for u, n in army.items()}) for army in (a, b)),
                    "ba"[bool(won)],
                )
                for a, b, won in torch.load(io.BytesIO(data), weights_only=True)
            ],
            columns=[*SIDES, "winner"],
        )
    except Exception as error:
        raise UserError(
            f"{file}: this is not a list of [army, army, first side won], as MassNE's authors save it."
        ) from error
