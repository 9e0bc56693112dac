"""A report's figures at the size of a paper's column or page."""

import re
import tempfile
from pathlib import Path

import plotly.graph_objects as go

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.storage import Location
from mgce_ray.reporting.page import Section, styled

FORMATS = ("pdf", "svg", "png")
PIXELS_PER_INCH, PNG_DPI = 96, 300  # a browser's, in which Plotly lays figures out
COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75  # as in the two-column styles of ICML and AAAI
FONT_PIXELS, SHRINK = 10, 0.7  # 7.5 points; heights and margins shrink with the text


def check_format(option: str, form: str) -> None:
    if form not in FORMATS:
        raise UserError(f"{argument(option, form)}: figures are not written in this form. {suggest(form, FORMATS)}")


def printed(sections: list[Section]) -> dict[str, go.Figure]:
    """By a name that suits a file. A panel fills one column, and any other figure the page's width."""
    figures: dict[str, go.Figure] = {}
    for section in sections:
        for inches, group in ((COLUMN_INCHES, section.panels), (PAGE_INCHES, section.figures)):
            for figure in group:
                words = f"{section.title} {figure.layout.title.text or ''}"
                name = "-".join(re.findall(r"\w+", words.lower()))[:80]
                name = next(n for n in (name, *(f"{name}-{k}" for k in range(2, len(figures) + 2))) if n not in figures)
                figures[name] = _at_width(styled(go.Figure(figure)), inches)
    return figures


def write_figures(figures: dict[str, go.Figure], folder: Location, form: str) -> None:
    """Kaleido draws them in the machine's Chrome or Chromium."""
    try:
        import kaleido
    except ImportError as error:
        raise UserError(
            'figures are drawn by Kaleido. In a clone of mgce-ray, run: pip install ".[figures]"'
        ) from error
    scale = PNG_DPI / PIXELS_PER_INCH if form == "png" else 1
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [
            {
                "fig": figure.to_dict(),
                "path": Path(scratch, f"{name}.{form}"),
                "opts": {"format": form, "scale": scale, "width": figure.layout.width, "height": figure.layout.height},
            }
            for name, figure in figures.items()
        ]
        try:  # by default it would fetch MathJax from the internet
            kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
        except kaleido.errors.ChromeNotFoundError as error:
            raise UserError("figures are drawn in Chrome or Chromium. Install one.") from error
        for file in Path(scratch).iterdir():
            (folder / file.name).write(file.read_bytes())


def _at_width(figure: go.Figure, inches: float) -> go.Figure:
    layout = figure.layout
    margins = {side: round(SHRINK * size) for side in "tblr" if (size := layout.margin[side]) is not None}
    return figure.update_layout(
        template="plotly_white",
        width=round(inches * PIXELS_PER_INCH),
        height=round(SHRINK * layout.height),
        margin=margins,
        font={"size": FONT_PIXELS, "family": "Helvetica, Arial, sans-serif"},
        title_font_size=FONT_PIXELS + 1,
    )
