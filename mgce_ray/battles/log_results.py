"""Who won each battle of a log, and by how much."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import parse_squads
from mgce_ray.battles.context_columns import numeric
from mgce_ray.battles.log_columns import MARGINS, USUAL_WINNERS, header_words, require_column
from mgce_ray.battles.log_table import LogTable
from mgce_ray.battles.unit_names import plain_names
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.tables.table_files import MISSING, Table

_OUTCOMES = {"a_wins": 1.0, "b_wins": 0.0, "draw": 0.5}
_DRAWS = dict.fromkeys(["draw", "drawn", "tie", "tied", "d", "x", "0.5", "0,5", "1/2-1/2", "½-½", "0.5-0.5"], 0.5)
_PLAIN = {"a": 1.0, "b": 0.0}
# The rest are from one side's point of view.
_WON = dict.fromkeys(["win", "won", "w", "victory", "true", "yes", "1"], 1.0)
_WON |= dict.fromkeys(["loss", "lose", "lost", "l", "defeat", "fail", "false", "no", "0"], 0.0)
_SIGNS = {"1": 1.0, "+1": 1.0, "-1": 0.0, "0": 0.5}
_RESULT_WORDS = {"won", "win", "wins", "winner", "result", "outcome", "victory", "is", "has", "did"}
_RESULT_WORDS |= {"match", "game", "battle", "label", "target"}

Coding = Mapping[str, float]  # outcomes by label


@dataclass(frozen=True)
class Results:
    """A log's outcomes, how they were read in words, and what was found of its layout."""

    outcome: np.ndarray  # 1 where side A won, 0 where B did, and 0.5 for a draw
    account: str
    layout: dict[str, str] = field(default_factory=dict)


def read_results(log: LogTable, squads: pd.DataFrame) -> Results:
    """The outcomes of a `log`, whose `squads` serve to recognise a winner given by name."""
    table, winner = log.table, log.layout.winner
    if winner is None and (side := log.winning_side()) is not None:
        return Results(np.full(len(log), 1.0 - side), f"side {'AB'[side]}, by its columns' names")
    winner = winner or next((name for name in USUAL_WINNERS if name in table), None)
    if winner is None:
        raise UserError(
            f"{table.source}: no column 'winner'; it has {listing(map(repr, table.cells), 12):.300}. Name the column "
            f"that says who won with {argument('winner')}, or give that both sides' scores, as 'a_goals,b_goals'."
        )
    if winner.count(",") == 1:
        a, b = (_scores(table, require_column(table, name)) for name in winner.split(","))
        return Results(0.5 + np.sign(a - b) / 2, f"the higher of {winner}", {"winner": winner})
    return _read_labels(log, require_column(table, winner), squads)


def _scores(table: Table, column: str) -> np.ndarray:
    scores = table.numbers(column)
    table.reject(scores.isna(), column, "is not a score. Fill it in, or remove the row.")
    return scores.to_numpy()


def _read_labels(log: LogTable, column: str, squads: pd.DataFrame) -> Results:
    header, names = log.header(column), plain_names(log.table.cells[column])
    codes, labels = pd.factorize(names.str.lower().str.replace("[\N{MINUS SIGN}\N{EN DASH}]", "-", regex=True))
    given = _given_labels(log)
    readings = [
        np.array([(_DRAWS | coding | given).get(label, np.nan) for label in labels])
        for coding in _codings(log, header, list(labels), given)
    ]
    complete = next((reading for reading in readings if not np.isnan(reading).any()), None)
    attempts = [reading[codes] for reading in readings]
    if complete is not readings[0] and set(given.values()) <= {0.5}:
        draws = np.array([(_DRAWS | given).get(label, np.nan) for label in labels])[codes]
        attempts.append(by_name := _by_name(log, names, squads, draws))
        if not np.isnan(by_name).any():
            return Results(by_name, f"{header} names the winner; a mirror match is a draw", {"winner": header})
    if complete is None:
        unread = min(map(np.isnan, attempts), key=np.sum)
        log.table.reject_row(
            unread.argmax(),
            column,
            f"is not a winner. Write {listing(given) if len(given) > 1 else 'a, b, draw'} or a name from that row, or "
            f"name your labels with {argument('a_wins')}, {argument('b_wins')} and {argument('draw')}.",
        )
    found = {name: list(labels[complete == outcome]) for name, outcome in _OUTCOMES.items()}
    meanings = zip(("A won", "B won", "a draw"), found.values(), strict=True)
    account = ", ".join(f"{' or '.join(written)} = {meaning}" for meaning, written in meanings if written)
    layout = {name: written[0] for name, written in found.items() if written}
    return Results(complete[codes], f"{header}, where {account}", layout | {"winner": header})


def _given_labels(log: LogTable) -> dict[str, float]:
    named = {outcome: label for name, outcome in _OUTCOMES.items() if (label := getattr(log.layout, name)) is not None}
    labels = plain_names(pd.Series([str(label).strip().lower() for label in named.values()], dtype="str"))
    if labels.duplicated().any():
        raise UserError(
            f"{argument('a_wins')}, {argument('b_wins')} and {argument('draw')} must be three different labels."
        )
    return dict(zip(labels, named, strict=True))


def _codings(log: LogTable, header: str, labels: list[str], given: Coding) -> Iterator[dict[str, float]]:
    """The ways of writing results whose meaning is clear in this log, best first."""
    if named := set(given.values()) - {0.5}:
        others = [label for label in labels if label not in {*given, *_DRAWS, *MISSING}]
        if len(named) == 1 and len(others) == 1:  # the one other label is the other side's
            yield {others[0]: 1 - min(named)}
        yield {label: outcome for label, outcome in _PLAIN.items() if outcome not in named}
        return
    words = log.side_words()
    yield _PLAIN
    owner = [word for word in header_words(header) if word not in _RESULT_WORDS]
    side = _side_called(owner, words) if owner else 0
    if side is not None and (owner or "winner" not in header.lower()):  # under `winner`, 0 may be the first side
        yield _seen_from(side, _WON)
    if (side is not None or log.layout.signed) and "-1" in labels:
        yield _seen_from(side or 0, _SIGNS)
    first = int(bool(words[0] & {"black", "away", "second"}))  # the side that the game itself lists first
    yield _seen_from(first, {"1-0": 1.0, "0-1": 0.0})
    # `white` or `H` for the side whose columns are called so, and 2 for `t2_champ1`
    called = {label: _side_called(header_words(label), words) for label in labels if "-" not in label}
    yield {label: 1.0 - side for label, side in called.items() if side is not None}
    if not any(word.isdigit() for word in words[0] | words[1]):
        yield _seen_from(first, {"1": 1.0, "2": 0.0})


def _side_called(words: list[str], side_words: tuple[set[str], set[str]]) -> int | None:
    """The one side that `words` name, in full or by an initial."""
    sides = [n for n in (0, 1) if any(word in (name, name[0]) for word in words for name in side_words[n])]
    return sides[0] if len(sides) == 1 else None


def _seen_from(side: int, coding: Coding) -> dict[str, float]:
    return {label: 1 - outcome if side else outcome for label, outcome in coding.items()}


def _by_name(log: LogTable, winners: pd.Series, squads: pd.DataFrame, otherwise: np.ndarray) -> np.ndarray:
    """The outcomes where `winners` names one side's unit or whole army. A name on both sides counts as a draw."""
    named = np.zeros((len(log), 2), bool)
    hits = squads[(squads["unit"].array == winners.array.take(squads["battle"].to_numpy())) & (squads["count"] > 0)]
    named[hits["battle"], hits["side"]] = True
    for side, columns in enumerate(log.sides):
        if len(columns) == 1 and log.layout.columns_hold != "counts":
            named[:, side] |= (log.table.cells[min(columns)] == winners) & (winners != "")
    return np.where(named.any(axis=1), 0.5 + (named[:, 0].astype(int) - named[:, 1]) / 2, otherwise)


def margin_column(log: LogTable) -> str | None:
    """The column that the user named, or else `margin`, unless that holds words such as `3 wickets`."""
    cells = log.table.cells.get("margin")
    has_numbers = cells is not None and 2 * numeric(cells).sum() >= (~cells.str.lower().isin(MISSING)).sum()
    return log.layout.margin or ("margin" if has_numbers else None)


def read_margins(log: LogTable) -> pd.DataFrame:
    """Those of `survivors_a`, `survivors_b` and `margin` that the `log` has, with NaN for an empty cell."""
    table = log.table
    margins = {name: _survivors(table, name) for name in MARGINS[:2] if name in table}
    if name := margin_column(log):
        margins["margin"] = table.numbers(require_column(table, name)).to_numpy()
    return pd.DataFrame(margins, index=range(len(log)))


def _survivors(table: Table, column: str) -> np.ndarray:
    """Numbers of units, from numbers or from armies as text."""
    cells = table.cells[column]
    is_army = ~numeric(cells) & ~cells.str.lower().isin(MISSING)
    numbers = Table(cells.mask(is_army, "").to_frame(), table.source, table.unit, table.decimal_comma).numbers(column)
    table.reject(numbers < 0, column, "is not a number of survivors. Use a number from 0.")
    if is_army.sum() < (numbers > 0).sum():
        table.reject(is_army, column, "is not a number. Write it as 1234.5.")
    squads = parse_squads(cells.where(is_army, ""), 0, lambda row, _, problem: table.reject_row(row, column, problem))
    return np.where(is_army, np.bincount(squads["battle"], squads["count"], len(cells)), numbers)
