"""Excel and OpenDocument workbooks."""

import io
import itertools
import re
import zipfile
from contextlib import suppress
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, CellError

from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.log import log
from mgce_ray.tables.delimited_text import HeaderScore, may_be_header

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_UNPACKED_BYTES = 2**31
MAX_ROWS = 1_048_575  # Excel's own, under the header
# Scripts save a formula with no value or with 0, and ask the spreadsheet program to compute it on loading.
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?: s="\d+")?><f[^>]*>[^<]*</f>(?:<v ?/>|<v>0?</v>)?</c>')


def read_sheet(content: bytes, source: str, header_score: HeaderScore, top: int) -> pd.DataFrame:
    """The text cells from the header on, indexed by row.

    The header is the row with the best `header_score` among each sheet's `top` ones.
    """
    try:
        if content.startswith(b"PK") and _unpacked_size(content) > MAX_UNPACKED_BYTES:
            raise UserError(f"{source}: it unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Export it as Parquet.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets: dict[str, Any] = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
            for name in book.sheet_names
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{source}: this is not a readable workbook ({error}). Save it again.") from error
    tops = {name: [list(map(_text, row)) for row in rows[:top]] for name, rows in sheets.items()}
    scores = {
        (name, n): header_score(cells)
        for name, rows in tops.items()
        for n, cells in itertools.compress(enumerate(rows), may_be_header(rows))
        if any(cells)
    }
    if not scores:
        raise UserError(f"{source}: the workbook is empty. Fill in a sheet.")
    sheet, above = max(scores, key=scores.__getitem__)
    if len(tied := {name: None for (name, _), score in scores.items() if score == scores[sheet, above]}) > 1:
        raise UserError(f"{source}: the sheets {listing(tied)} could each be the table. Save one alone.")
    if content.startswith(b"PK") and (cell := _uncomputed_cell(content, list(sheets).index(sheet))):
        raise UserError(
            f"{source}, cell {cell}: its formula has no value yet. Open the file in a spreadsheet program, and save it."
        )
    if len(sheets) > 1:
        log.warning("%s: reading the sheet %r.", source, sheet)
    rows = sheets[sheet][above:]
    return pd.DataFrame([list(map(_text, row)) for row in rows], range(above + 1, above + 1 + len(rows)), dtype="str")


def workbook(frame: pd.DataFrame, target: str) -> bytes:
    """Text stays text: nothing becomes a formula or a link."""
    if len(frame) > MAX_ROWS:
        raise UserError(f"{target}: {len(frame):,} rows are more than Excel holds. Write CSV or Parquet.")
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with pd.ExcelWriter(file := io.BytesIO(), "xlsxwriter", engine_kwargs={"options": options}) as writer:
        sheet = writer.book.add_worksheet("Sheet1")
        # Even with that option, the writer takes {=...} for a formula.
        sheet.add_write_handler(
            str, lambda page, row, column, text, *style: page.write_string(row, column, text, *style) if text else None
        )
        frame.to_excel(writer, sheet_name="Sheet1", index=False)
    return file.getvalue()


def _unpacked_size(content: bytes) -> int:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def _uncomputed_cell(content: bytes, sheet: int) -> str | None:
    """The first cell of this sheet whose formula has no value. Scripts store the sheets in their order."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive, suppress(KeyError):
        if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") and (
            cell := _UNCOMPUTED.search(archive.read(f"xl/worksheets/sheet{sheet + 1}.xml"))
        ):
            return cell[1].decode()
    return None


def _text(value: object) -> str:
    """A workbook stores the whole number 7 as 7.0. An error such as #DIV/0! is its text, as in a CSV file."""
    if isinstance(value, CellError):
        return value.value
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
