"""CSV and other delimited text: finding the header and the separator, and keeping formulas from being run."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Callable

import pandas as pd

from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import Location

SEPARATORS = ",;\t|"
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
# What a spreadsheet would run as a formula. Apostrophes before it count too, so that escaping is reversible.
FORMULA = r"'*[=+\-@\t\r]"
SNIFFED_ROWS = 1000  # enough to see whether numbers have decimal commas
SPARE_FIELDS = 16  # so many separators may trail a row

HeaderScore = Callable[[list[str]], tuple[int, bool]]


def text_lines(file: Location) -> io.StringIO:
    """Unless it is what ends the file's lines, a lone carriage return is kept, so that a name with one is refused."""
    text = file.read_text()
    return io.StringIO(text.replace("\r\n" if "\n" in text else "\r", "\n"), newline="")


def read_rows(file: Location, header_score: HeaderScore, top: int) -> tuple[pd.DataFrame, bool]:
    """The text cells from the header on, indexed by line; and whether numbers may have decimal commas.

    The header is the line with the best `header_score` among the `top` ones.
    """
    stream = text_lines(file)
    lines = list(itertools.islice(stream, top))
    if not any(line.strip() for line in lines):
        raise UserError(f"{file}: the file is empty. It needs a header, and rows under it.")
    above, separator = _find_header(lines, header_score)
    header, *body = [_split(line, separator) for line in lines[above:] if line.strip()]
    try:
        try:
            rows = _parse(stream, above, separator)
        except pd.errors.ParserError:
            rows = _parse(stream, above, separator, len(header) + SPARE_FIELDS)
            is_always_wider = all(len(row) > len(header) for row in body)
            is_quoted = lines[above].startswith('"')
            rows = _within_header(rows, len(header), is_always_wider, is_quoted or separator != ",")
    except pd.errors.ParserError as error:  # its line numbers count from the header
        if "EOF inside string" in str(error):
            line = int(str(error).split()[-1]) + above + 1
            raise UserError(f"{file}, line {line}: a quote is never closed. Close it or remove it.") from error
        cause = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + above), str(error).split("error: ")[-1])
        cause = re.sub(r"Expected \d+", f"Expected {len(header)}", cause.strip())
        raise UserError(f"{file}: {cause}. Put quotes around cells that hold {separator!r}.") from error
    rows = rows.apply(_unescape).set_axis(rows.index + above + 1)
    if separator in ",;":
        return rows, separator == ";"
    return rows, bool(rows[:SNIFFED_ROWS].apply(lambda column: column.str.fullmatch(r"-?\d+,\d+")).any(axis=None))


def to_text(frame: pd.DataFrame, separator: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `read_rows` takes off again."""
    escaped = frame.apply(lambda column: _escape(column) if column.dtype in ("str", object) else column)
    return escaped.to_csv(index=False, header=list(_escape(frame.columns.to_series())), sep=separator)


def may_be_header(rows: list[list[str]]) -> list[bool]:
    """Below a full row of words, a row with numbers is data, even if it has a cell such as "game"."""
    width, is_below_words, verdicts = max(map(len, rows), default=0), False, []
    for row in rows:
        verdicts.append(not (is_below_words and _has_number(row)))
        is_below_words |= len(row) == width > 1 and all(row) and not _has_number(row)
    return verdicts


def _has_number(row: list[str]) -> bool:
    return any(re.fullmatch(NUMBER, cell.replace(",", ".")) for cell in row)


def _split(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    return next(csv.reader([line.strip() if separator == " " else line], delimiter=separator, skipinitialspace=True))


def _parse(stream: io.StringIO, above: int, separator: str, width: int | None = None) -> pd.DataFrame:
    stream.seek(0)
    for _ in range(above):
        stream.readline()
    return pd.read_csv(
        stream, sep=r"\s+" if separator == " " else separator, header=None, names=width and range(width), dtype="str",
        na_filter=False, skip_blank_lines=False, skipinitialspace=True,
    )  # fmt: skip


def _within_header(rows: pd.DataFrame, width: int, is_always_wider: bool, may_be_from_r: bool) -> pd.DataFrame:
    """Rows that are wider than their header's `width`, by trailing separators or by R's row names.

    A stray separator inside a row widens it too, and shifts its cells. So what could be one is refused.
    """
    filled = rows != ""
    body = rows[filled.any(axis=1)].iloc[1:]
    overflows = filled.iloc[:, width:].any(axis=1)
    if not overflows.any() and (is_always_wider or (body[width - 1] != "").all()):
        return rows.iloc[:, :width]
    is_numbered = body[0].tolist() == [str(n + 1) for n in range(len(body))]
    has_row_names = is_always_wider and body[0].is_unique and (may_be_from_r or is_numbered)
    if has_row_names and not filled.iloc[:, width + 1 :].any(axis=None):
        rows.iloc[0] = ["", *rows.iloc[0, :-1]]
        return rows.iloc[:, : width + 1]
    raise pd.errors.ParserError(
        f"Expected {width} fields in line {overflows.argmax() + 1}, saw more"
        if overflows.any()
        else "only some lines end in a spare separator, so their cells may be shifted"
    )


def _find_header(lines: list[str], header_score: HeaderScore) -> tuple[int, str]:
    """The line and the separator with the best score. Ties go to the first that is full width and has no number."""
    filled = {n: line for n, line in enumerate(lines) if line.strip()}
    if _is_spaced(list(filled.values()), header_score):
        return min(filled), " "
    scores: dict[tuple[int, str], tuple] = {}
    for separator in SEPARATORS:
        rows = {n: _split(line, separator) for n, line in filled.items()}
        width = statistics.median_high(len(row) - (row[-1] == "") for row in rows.values())
        for n, row in itertools.compress(rows.items(), may_be_header(list(rows.values()))):
            scores[n, separator] = header_score(row), len(row) >= width and not _has_number(row)
    return max(sorted(scores, key=lambda candidate: candidate[0]), key=scores.__getitem__)


def _is_spaced(lines: list[str], header_score: HeaderScore) -> bool:
    """Whether spaces separate the fields, as R's `write.table` has them: nothing else does, and the rows are even."""
    if any(re.search(f"[{SEPARATORS}]", re.sub(r'"[^"]*"', "", line)) for line in lines):
        return False
    header, *body = [_split(line, " ") for line in lines]
    is_even = {len(row) - len(header) for row in body} in ({0}, {1})
    # A table of one column, such as of armies, may have spaces in its header and its cells.
    has_fields = lines[0].startswith('"') or any(map(_has_number, body))
    return is_even and has_fields and len(header) > 1 and not any(header_score([line])[0] for line in lines)


def _escape(column: pd.Series) -> pd.Series:
    text = column.astype("str")
    return text.mask(text.str.match(FORMULA) & ~text.str.fullmatch(NUMBER), "'" + text)


def _unescape(text: pd.Series) -> pd.Series:
    quoted = text.str.startswith("'")
    if not quoted.any():
        return text
    rest = text.str[1:]
    return text.mask(quoted & rest.str.match(FORMULA) & ~rest.str.fullmatch(NUMBER), rest)
