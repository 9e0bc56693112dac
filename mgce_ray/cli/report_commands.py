"""The commands that give statistics, reports and figures."""

import json
from typing import Annotated, Literal

from typer import Argument, Option

import mgce_ray
from mgce_ray.cli.capability_commands import Bounds, LowerIsBetter, Scenarios, Tags
from mgce_ray.cli.options import (
    Columns,
    EnvironmentColumn,
    Json,
    RunColumn,
    ScenarioColumn,
    Step,
    StepColumn,
    StrategyColumn,
    Wide,
    given,
)
from mgce_ray.cli.output import show_table, shown

Source = Annotated[str, Argument(metavar="SCORES", help="A run folder, a table of scores, or a model folder.")]
_TABLES = "aggregates, pairs, differences, profiles, learning, parameters, shifts, tails or cells."


def stats(
    model: Source,
    out: Annotated[str | None, Option(metavar="PATH", help="A file, such as iqm.tex; or a folder for all.")] = None,
    table: Annotated[str | None, Option(metavar="NAME", help=_TABLES)] = None,
    pairs: Annotated[bool, Option("--pairs", help="The probability of improvement, for pairs of strategies.")] = False,
    against: Annotated[str | None, Option(metavar="NAME", help="Compare each strategy with this one.")] = None,
    environment: Annotated[str | None, Option(metavar="NAME", help="Default: the unshifted one.")] = None,
    score: Annotated[str, Option(metavar="NAME", help="The score's column, or a run's metric.")] = "score",
    step: Step = None,
    confidence: Annotated[float, Option(metavar="LEVEL", help="Of the intervals.")] = 0.9,
    threshold: Annotated[float | None, Option(metavar="X", help="An episode fails if it scores worse.")] = None,
    bounds: Bounds = None,
    reference: Annotated[str | None, Option(metavar="FILE", help="Each scenario's scores for 0 and 1.")] = None,
    raw: Annotated[bool, Option("--raw", help="Do not normalise the scores.")] = False,
    figures: Annotated[str | None, Option(metavar="FORM", help="Also write the figures: pdf, svg or png.")] = None,
    lower_is_better: LowerIsBetter = False, tags: Tags = None, scenarios: Scenarios = None,
    strategy: StrategyColumn = None, scenario: ScenarioColumn = None, run: RunColumn = None,
    environment_column: EnvironmentColumn = None, wide: Wide = None, columns: Columns = None,
    step_column: StepColumn = None,
    form: Annotated[Literal["text", "markdown", "latex"], Option("--format", help="How to print it.")] = "text",
    as_json: Json = False,
) -> None:  # fmt: skip
    """Give IQM and other aggregates, comparisons, curves and tail risk, with intervals."""
    options = given(locals())
    del options["form"]
    result = mgce_ray.stats(**options)
    if form == "text" or as_json:
        show_table(result, as_json)
    else:
        from mgce_ray.statistics.publication import published

        print(published(result, form), end="")


def report(
    folder: Source,
    out: Annotated[str | None, Option(metavar="HTML", help="Default: report.html in the folder.")] = None,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page for a run, a model or a table."""
    path = mgce_ray.report(folder, out)
    print(json.dumps({"report": path}) if as_json else f"Report: {path}")


def figures(
    source: Source,
    out: Annotated[str, Option(metavar="DIR", help="The folder to write them to.")],
    format: Annotated[str, Option(metavar="FORM", help="pdf, svg or png.")] = "pdf",
    as_json: Json = False,
) -> None:
    """Write a report's figures at the size of a paper's column or page."""
    files = [shown(out, f"{name}.{format}") for name in mgce_ray.figures(source, out, format=format)]
    print(json.dumps({"figures": files}) if as_json else "\n".join(files))
