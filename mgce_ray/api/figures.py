"""`figures`: a report's figures, at print size."""

import plotly.graph_objects as go

from mgce_ray.common.storage import PathLike, locate
from mgce_ray.fitting.model import Model
from mgce_ray.reporting.printing import check_format, printed, write_figures
from mgce_ray.tables.table_files import TableSource
from mgce_ray.workflows.reports import report_of


def figures(source: TableSource | Model, out: PathLike | None = None, *, format: str = "pdf") -> dict[str, go.Figure]:
    """The figures of a report on strategies, sized for a paper: 3.25 or 6.75 inches wide, with 7.5-point text.

    Args:
        source: a run folder, a table of scores, or a capability model or its folder. `stats` writes them with
            its own options, such as for another metric or a reference.
        out: a folder to write them to. That needs the extra `figures`, and Chrome or Chromium.
        format: `pdf`, `svg`, or `png` at 300 dots an inch.

    Returns:
        Plotly figures by name, which is also the name of the file.

    Example:
        >>> import mgce_ray
        >>> scores = mgce_ray.datasets.make_scores(strategies=4, scenarios=6).scores
        >>> mgce_ray.figures(scores)["overall-interquartile-mean"].layout.width
        312
    """
    check_format("format", format)
    drawn = printed(report_of(source).sections)
    if out is not None:
        write_figures(drawn, locate(out), format)
    return drawn
