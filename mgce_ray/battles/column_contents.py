"""Telling from the evidence what a log's army columns hold: armies as text, names or ids, or counts."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.battles.battle_arrays import MAX_SQUADS
from mgce_ray.battles.context_columns import numeric
from mgce_ray.battles.log_columns import Columns, header_words
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.tables.table_files import MISSING, Table

FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
EMPTY_SLOTS = [*MISSING, "-1"]
_SAMPLE_ROWS = 2000
_TELLING_REPEATS = 10  # counts that should repeat this often in a row fail to do so once in e^10 logs
_TELLING_ROWS = 50  # as many as a log needs
_FEW_GAPS = 0.05  # of the rows: slots have the odd missing cell too
_MOSTLY_FILLED = 0.75  # of the cells: slots whose ids start at 0 have gaps, but not many
_SLOT_WORDS = {"slot", "pick", "card", "champ", "champion", "hero", "player", "pokemon", "character", "brawler"}
_ROLES = {"top", "jungle", "jg", "jng", "mid", "middle", "adc", "bot", "bottom", "support", "sup", "carry", "offlane"}
_LIKE_AN_ID = 100_000  # no game's every squad is this large


def find_contents(table: Table, sides: Sequence[Columns], patterns: bool) -> str:
    """One of `CONTENTS`, for the columns of the two `sides`. `patterns` is whether a * chose them."""
    if not patterns and all(len(side) == 1 for side in sides):
        return _contents_of_text(pd.concat(table.cells[key] for side in sides for key in side))
    keys = [key for side in sides for key in side]
    sample = table.cells[keys].iloc[:: max(1, len(table.cells) // _SAMPLE_ROWS)]
    # Wide logs have thousands of columns but few distinct cells, so only those are examined.
    codes, distinct = pd.factorize(pd.concat(sample[key] for key in keys))
    codes, cells = codes.reshape(len(keys), -1).T, distinct.to_series().str.lower().replace(FLAGS)
    filled = ~cells.isin(EMPTY_SLOTS).to_numpy()[codes]
    is_number = numeric(cells).to_numpy()[codes] & filled
    text_columns = (filled & ~is_number).sum(0) > is_number.sum(0)
    number_columns = ~text_columns & filled.any(0)
    if text_columns.any() and number_columns.any():
        raise UserError(
            f"{table.source}: the column {keys[text_columns.argmax()]!r} holds names, but "
            f"{keys[number_columns.argmax()]!r} holds numbers. Name only the armies' columns with "
            f"{argument('army_a')} and {argument('army_b')}, or give {argument('columns_hold', 'names')}."
        )
    if text_columns.any():
        return "armies" if cells.str.contains("=").any() else "names"
    values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").fillna(0).to_numpy(float)[codes]
    headers = dict(zip(table.cells, table.headers, strict=True))
    contents = _contents_of_numbers(np.split(values, [len(sides[0])], axis=1), [headers[key] for key in sides[0]])
    if contents is None:
        raise UserError(
            f"{table.source}: the numbers in {listing(sides[0], 3)} may be ids of units, or counts. Say which with "
            f"{argument('columns_hold', 'names')} or {argument('columns_hold', 'counts')}."
        )
    return contents


def _contents_of_text(cells: pd.Series) -> str:
    """A list's parts are met again in other lists. The parts of `Carlsen, Magnus` or `Team Liquid` mostly are not."""
    # `marine:20` is an army too, so that it is refused and not taken for a name.
    if cells.str.contains(r"=|^\{|^\[.*\]$").any() or cells.str.contains(r"\D: ?\d+$").mean() > 0.5:
        return "armies"
    distinct = pd.Series(cells[cells != ""].unique()[: 10 * _SAMPLE_ROWS], dtype="str")
    parts = distinct.str.split(r"\s*[,;|]\s*", regex=True).explode()
    lists = parts.duplicated(keep=False).groupby(level=0).agg(["all", "size"]).query("size > 1")
    if len(lists) and (lists["all"] | (lists["size"] > 2)).mean() > 0.5:
        return "armies"
    words = distinct.str.split().explode()
    first, later = words[~words.index.duplicated()], words[words.index.duplicated()]
    # In `red dragon` and `red wolf` a word keeps its place. In a list it does not.
    return "words" if 2 * words.nunique() < len(distinct) and later.isin(first).mean() > 0.5 else "names"


def _contents_of_numbers(sides: Sequence[np.ndarray], headers: Sequence[str]) -> str | None:
    """`names`, `counts`, or None if it is unclear. Each of `sides` is [battle, column]; `headers` are side A's."""
    values = np.hstack(sides)
    if values.max() <= 1 or max(side.shape[1] for side in sides) > MAX_SQUADS:
        return "counts"
    repeats, by_chance = np.sum([_repeats(side) for side in sides], axis=0)
    if by_chance >= _TELLING_REPEATS and repeats <= by_chance / 100:  # a team takes no pick twice
        return "names"
    words = [set(header_words(header)) for header in headers]
    numbered = len(headers) > 1 and len({re.sub(r"\d+", "", header) for header in headers}) == 1
    if all("id" in header for header in words):
        return "names"
    # Slots are filled from the left, while any unit's count may be 0.
    gaps = np.mean([((side[:, :-1] <= 0) & (side[:, 1:] > 0)).any(axis=1).mean() for side in sides])
    slot_words = all(header & _SLOT_WORDS for header in words)
    if gaps > _FEW_GAPS and ((values > 0).mean() < _MOSTLY_FILLED or not slot_words):
        return "counts"
    if slot_words and len(headers) > 1 and gaps <= _FEW_GAPS:
        return "names"
    roles = all(header & _ROLES for header in words)
    return None if numbered or slot_words or roles or _look_like_ids(sides[0]) else "counts"


def _look_like_ids(values: np.ndarray) -> bool:
    """Whether [battle, column] has no zero, and its numbers are huge, scattered, or each column's own."""
    if values.min() <= 0 or len(values) < _TELLING_ROWS:
        return False
    distinct, uses = np.unique(values, return_counts=True)
    steps = np.diff(distinct)
    scattered = len(steps) > 2 and uses.min() > 2 and steps.mean() > 2 * steps.min()
    own_pools = values.shape[1] > 1 and sum(len(np.unique(column)) for column in values.T) == len(distinct)
    return bool(distinct[0] >= _LIKE_AN_ID or scattered or own_pools)


def _repeats(values: np.ndarray) -> tuple[float, float]:
    """How many pairs of a row's positive cells are equal, and how many would be if the columns were independent."""

    def pairs(cells: np.ndarray) -> tuple[int, int]:
        left, right = (cells[:, columns] for columns in np.triu_indices(cells.shape[1], 1))
        both = (left > 0) & (right > 0)
        return int((both & (left == right)).sum()), int(both.sum())

    equal, filled = pairs(values)
    shuffled_equal, shuffled_filled = pairs(np.random.default_rng(0).permuted(values, axis=0))
    return equal, filled * shuffled_equal / max(shuffled_filled, 1)
