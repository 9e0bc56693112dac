"""Which columns of a table of battles hold what."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.tables.table_files import Table, column_key

CONTENTS = ("armies", "names", "words", "counts")
MARGINS = ("survivors_a", "survivors_b", "margin")
USUAL_WINNERS = ("winner", "result", "won", "outcome", "ftr")  # FTR is football's full-time result
# Where the armies are looked for, in order. * stands for any text.
_USUAL_SIDES = (
    *((form.format("a"), form.format("b")) for form in ("army_{}", "{}", "army_{}_*", "{}_*", "*_{}", "{}.*", "{}:*")),
    *((form.format("home"), form.format("away")) for form in ("{}", "{}_team", "{}team")),
    *((form.format("white"), form.format("black")) for form in ("{}", "{}_id")),
    *((form.format("winner"), form.format("loser")) for form in ("{}", "{}_name", "{}_id")),
)

Columns = dict[str, str]  # maps a column's key to the unit that it would hold the counts of


@dataclass(frozen=True)
class LogFormat:
    """How a log is laid out. None means that the reader finds it.

    Args:
        army_a: side A's column, a pattern such as `red_*`, or several of either with commas.
        army_b: the same for side B.
        winner: the column that says who won, or the two sides' columns of scores with a comma.
        terrain_column: the column of terrains.
        a_wins: how the log writes that side A won.
        b_wins: how it writes that side B won.
        draw: how it writes a draw.
        signed: a range `first:last` or a pattern of columns in which +n is side A's count and -n side B's.
        columns_hold: what the armies' columns hold: `armies` as text, `names` of one unit each, `words` that are one
            unit each, or `counts`.
        context: the columns that describe a battle, as a list or with commas. It is kept as a tuple.
        margin: the column of side A's lead.
    """

    army_a: str | None = None
    army_b: str | None = None
    winner: str | None = None
    terrain_column: str | None = None
    a_wins: str | None = None
    b_wins: str | None = None
    draw: str | None = None
    signed: str | None = None
    columns_hold: str | None = None
    context: Sequence[str] | str | None = None
    margin: str | None = None

    def __post_init__(self) -> None:
        if self.context is not None:
            names = self.context.split(",") if isinstance(self.context, str) else map(str, self.context)
            by_key = {column_key(name): name.strip() for name in names if name.strip()}
            object.__setattr__(self, "context", tuple(by_key.values()))
        if self.columns_hold not in (None, *CONTENTS):
            raise UserError(f"{argument('columns_hold', self.columns_hold)}: {suggest(self.columns_hold, CONTENTS)}")
        if self.signed and (self.army_a or self.army_b):
            raise UserError(f"give either {argument('signed')}, or {argument('army_a')} and {argument('army_b')}.")

    def named_columns(self) -> set[str]:
        """The keys of the columns that are known to hold something other than an army."""
        names = [*(self.winner or "").split(","), self.terrain_column or "terrain", self.margin, *(self.context or ())]
        return {column_key(name) for name in names if name} | set(MARGINS)


def require_column(table: Table, name: str) -> str:
    """The key of the column `name`, which the `table` must have."""
    if column_key(name) not in table:
        raise UserError(f"{table.source}: no column {name!r}. {suggest(name, table.headers)}")
    return column_key(name)


def header_words(header: str) -> list[str]:
    """`blueTop_champ1` as blue, top, champ and 1."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", header)]


def find_armies(table: Table, log_format: LogFormat) -> tuple[LogFormat, Columns, Columns]:
    """The format with the armies' columns named, and each side's columns. Signed columns belong to both."""
    reserved = log_format.named_columns()
    if log_format.signed:
        columns = _signed_columns(table, log_format.signed, reserved | set(USUAL_WINNERS))
        return log_format, columns, columns
    pairs = [(log_format.army_a or a, log_format.army_b or b) for a, b in _USUAL_SIDES]
    for a, b in dict.fromkeys(pairs):
        columns_a, columns_b = matching_columns(table, a, reserved), matching_columns(table, b, reserved)
        if shared := columns_a.keys() & columns_b.keys():
            raise UserError(
                f"{table.source}: both armies are read from {min(shared)!r}. "
                f"Check {argument('army_a')} and {argument('army_b')}."
            )
        if columns_a and columns_b:
            return replace(log_format, army_a=a, army_b=b), columns_a, columns_b
    side = "army_b" if matching_columns(table, pairs[0][0], reserved) else "army_a"
    wanted = (getattr(log_format, side) or side).split(",")
    lacking = next((name for name in wanted if not matching_columns(table, name, reserved)), side)
    raise UserError(
        f"{table.source}: no column {lacking!r}; it has {listing(map(repr, table.cells), 12):.300}. Name the army's "
        f"column with {argument(side)}, or give that a pattern for several, such as 'red_*'. For columns of +1 and -1, "
        f"use {argument('signed')}."
    )


def matching_columns(table: Table, patterns: str, reserved: Collection[str]) -> Columns:
    """The columns that `patterns` lists, or none if one of them matches nothing. A * skips the `reserved` ones."""
    names = _unit_names(table)
    columns: Columns = {}
    pieces = [patterns] if column_key(patterns) in table else [piece for piece in patterns.split(",") if piece.strip()]
    for pattern in pieces:
        regex = re.compile(re.escape(column_key(pattern)).replace(r"\*", "(.+)"), re.IGNORECASE)
        matches = {
            key: regex.fullmatch(name) for key, name in names.items() if "*" not in pattern or key not in reserved
        }
        found = {key: "_".join(match.groups()) or match[0] for key, match in matches.items() if match}
        if not found:
            return {}
        columns |= found
    return columns if "*" in patterns or len(columns) < 2 else _without_shared_words(columns)


def _unit_names(table: Table) -> Columns:
    return {key: re.sub(r"\s+", "_", header) for key, header in zip(table.cells, table.headers, strict=True)}


def _without_shared_words(columns: Columns) -> Columns:
    """`red_orc` and `red_elf` count the units orc and elf."""
    names = [name.split("_") for name in columns.values()]
    for end in (0, -1):
        while all(len(words) > 1 and words[end] == names[0][end] for words in names):
            for words in names:
                words.pop(end)
    return dict(zip(columns, map("_".join, names), strict=True))


def _signed_columns(table: Table, signed: str, reserved: Collection[str]) -> Columns:
    columns = matching_columns(table, signed, reserved)
    if not columns and ":" in signed:
        keys, (first, last) = list(table.cells), (end.strip() for end in signed.split(":", 1))
        start = keys.index(require_column(table, first)) if first else 0
        stop = keys.index(require_column(table, last)) + 1 if last else None
        names = _unit_names(table)
        columns = {key: names[key] for key in keys[start:stop] if key not in reserved}
    if not columns:
        raise UserError(
            f"{table.source}: no column matches {argument('signed', signed)}. Give a range in the table's order, such "
            "as 'first:last' or 'first:', or a pattern such as 'hero_*'."
        )
    return columns
