"""The commands that prepare files."""

import json
from typing import Annotated

from typer import Argument, Option

import mgce_ray
from mgce_ray.cli.options import (
    Columns,
    EnvironmentColumn,
    Json,
    RunColumn,
    ScenarioColumn,
    ScoreColumn,
    Scores,
    Step,
    StepColumn,
    StrategyColumn,
    Wide,
    given,
)
from mgce_ray.cli.output import show_table


def init(
    game: Annotated[str, Argument(help="A built-in game, module:function, or an id as in gymnasium:ID.")] = "pursuit",
    out: Annotated[str, Option(metavar="STUDY")] = "study.yaml",
    as_json: Json = False,
) -> None:
    """Write a commented study to start from."""
    path = mgce_ray.init(game, out)
    print(json.dumps({"study": path}) if as_json else f"Wrote {path}. Next: mgce run {path} --out runs/first")


def schema() -> None:
    """Print the JSON Schema of studies."""
    print(json.dumps(mgce_ray.schema(), indent=1))


def convert(
    scores: Scores,
    out: Annotated[str | None, Option(metavar="FILE", help="A table; .json for marl-eval; .npz for rliable.")] = None,
    score: ScoreColumn = "score",
    environment: Annotated[str | None, Option(metavar="NAME", help="Keep only this one.")] = None,
    strategy: StrategyColumn = None, scenario: ScenarioColumn = None, run: RunColumn = None,
    environment_column: EnvironmentColumn = None, wide: Wide = None,
    columns: Columns = None, step_column: StepColumn = None, step: Step = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Write a score table in another form."""
    show_table(mgce_ray.convert(**given(locals())), as_json, out)
