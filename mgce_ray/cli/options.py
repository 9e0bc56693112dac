"""Arguments that several commands share."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from mgce_ray.cli.examples import examples

Study = Annotated[str, typer.Argument(help="A study file, or the name of a bundled one, such as pursuit.")]
ModelFolder = Annotated[str, typer.Argument(help="A model folder, or a run folder.")]
RunOut = Annotated[str, typer.Option(metavar="DIR", help="The run folder. What it already holds is not played again.")]
ModelOut = Annotated[str, typer.Option(metavar="MODEL", help="The folder to write the model to.")]
CsvOut = Annotated[str | None, typer.Option(metavar="FILE", help="Write the table here: .csv, .xlsx, .parquet.")]
ModelName = Annotated[str, typer.Option(metavar="NAME", help="Which model to fit.")]
ScoreColumn = Annotated[str, typer.Option(metavar="COLUMN", help="The column that holds the score.")]
Scores = Annotated[str, typer.Argument(help="A table with the columns strategy, scenario and score; or a run folder.")]
StrategyColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that names the strategy.")]
ScenarioColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that names the scenario.")]
RunColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of training runs, such as seed; or none.")
]
EnvironmentColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that names the shift.")]
Wide = Annotated[str | None, typer.Option(metavar="ROWS", help="What a wide table's rows are: scenario or strategy.")]
Columns = Annotated[
    str | None, typer.Option(metavar="NAMES", help="A wide table's columns of scores: names, patterns or FIRST:LAST.")
]
StepColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of training steps; or none.")]
Step = Annotated[float | None, typer.Option(metavar="N", help="Use each run's last training step at or before N.")]
Actors = Annotated[int | None, typer.Option(metavar="N", help="Rollout actors. Default: one per CPU.")]
TrainWorkers = Annotated[int | None, typer.Option(metavar="N", help="Fit on this many Ray Train workers.")]
Seed = Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="N", help="The seed of the fit.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join. Default: RAY_ADDRESS, or an embedded Ray.")]
Wandb = Annotated[str | None, typer.Option(metavar="PROJECT", help="Track the job in Weights & Biases.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments, for the function of the same name."""
    return {name: value for name, value in arguments.items() if name != "as_json"}


def command_group(summary: str, commands: list[Callable[..., None]], prefix: str = "") -> typer.Typer:
    # Plain help starts several times faster than rich help.
    group = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    for command in commands:
        group.command(short_help=command.__doc__, epilog=examples(prefix + command.__name__))(command)
    return group
