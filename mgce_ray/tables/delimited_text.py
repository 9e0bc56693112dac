"""CSV and other delimited text: finding the header and the separator, and keeping formulas from being run."""

import csv
import io
import itertools
import re
import statistics
import unicodedata
from collections.abc import Callable
from functools import partial

import pandas as pd

from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import Location

SEPARATORS = ",;\t|"
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
# What a spreadsheet would run as a formula. Apostrophes before it count too, so that escaping is reversible.
FORMULA = r"'*[=+\-@\t\r]"
SNIFFED_ROWS = 1000  # enough to see whether numbers have decimal commas

HeaderScore = Callable[[list[str]], tuple[int, bool]]


def text_lines(file: Location) -> io.StringIO:
    return io.StringIO(unicodedata.normalize("NFC", file.read_text()), newline=None)


def read_rows(file: Location, header_score: HeaderScore, top: int) -> tuple[pd.DataFrame, bool]:
    """The text cells from the header on, indexed by line; and whether numbers may have decimal commas.

    The header is the line with the best `header_score` among the `top` ones.
    """
    stream = text_lines(file)
    lines = list(itertools.islice(stream, top))
    if not any(line.strip() for line in lines):
        raise UserError(f"{file}: the file is empty. It needs a header, and rows under it.")
    above, separator = _find_header(lines, header_score)
    stream.seek(0)
    for _ in range(above):
        stream.readline()
    try:
        rows = pd.read_csv(
            stream, sep=separator, header=None, dtype="str", na_filter=False, skip_blank_lines=False,
            skipinitialspace=True,
        )  # fmt: skip
    except pd.errors.ParserError as error:  # its line numbers count from the header
        if "EOF inside string" in str(error):
            line = int(str(error).split()[-1]) + above + 1
            raise UserError(f"{file}, line {line}: a quote is never closed. Close it or remove it.") from error
        cause = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + above), str(error).split("error: ")[-1])
        raise UserError(f"{file}: {cause.strip()}. Put quotes around cells that hold {separator!r}.") from error
    rows = rows.apply(_unescape).set_axis(rows.index + above + 1)
    if separator in ",;":
        return rows, separator == ";"
    return rows, bool(rows[:SNIFFED_ROWS].apply(lambda column: column.str.fullmatch(r"-?\d+,\d+")).any(axis=None))


def to_text(frame: pd.DataFrame, separator: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `read_rows` takes off again."""
    escaped = frame.apply(lambda column: _escape(column) if column.dtype in ("str", object) else column)
    return escaped.to_csv(index=False, header=list(_escape(frame.columns.to_series())), sep=separator)


def _find_header(lines: list[str], header_score: HeaderScore) -> tuple[int, str]:
    """The line and the separator with the best score. Ties go to the first that is full width and has no number."""
    scores: dict[tuple[int, str], tuple] = {}
    for separator in SEPARATORS:
        split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        rows = {n: next(split([line[: csv.field_size_limit()]])) for n, line in enumerate(lines) if line.strip()}
        width = statistics.median_high(map(len, rows.values()))
        for n, row in rows.items():
            plausible = len(row) >= width and not any(re.fullmatch(NUMBER, cell.replace(",", ".")) for cell in row)
            scores[n, separator] = header_score(row), plausible
    return max(sorted(scores, key=lambda candidate: candidate[0]), key=scores.__getitem__)


def _escape(column: pd.Series) -> pd.Series:
    text = column.astype("str")
    return text.mask(text.str.match(FORMULA) & ~text.str.fullmatch(NUMBER), "'" + text)


def _unescape(text: pd.Series) -> pd.Series:
    quoted = text.str.startswith("'")
    if not quoted.any():
        return text
    rest = text.str[1:]
    return text.mask(quoted & rest.str.match(FORMULA) & ~rest.str.fullmatch(NUMBER), rest)
