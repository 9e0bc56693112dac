"""The commands that fit, ask and serve models."""

import json
import signal
from typing import Annotated

from typer import Argument, Option

import mgce_ray
from mgce_ray.cli.options import (
    Actors,
    Address,
    Columns,
    CsvOut,
    EnvironmentColumn,
    Json,
    ModelFolder,
    ModelName,
    ModelOut,
    RunColumn,
    ScenarioColumn,
    ScoreColumn,
    Scores,
    Seed,
    Step,
    StepColumn,
    StrategyColumn,
    TrainWorkers,
    Wandb,
    Wide,
    given,
)
from mgce_ray.cli.output import show_comparison, show_model, show_table

Tags = Annotated[str | None, Option(metavar="FILE", help="A table with the columns scenario and capability.")]
Scenarios = Annotated[str | None, Option(metavar="FILE", help="Each scenario's parameters, description and image.")]
Environment = Annotated[str | None, Option(metavar="NAME", help="The unshifted environment.")]
Bounds = Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="The scores' possible range.")]
LowerIsBetter = Annotated[bool, Option("--lower-is-better", help="The score is a cost.")]
Embed = Annotated[str | None, Option(metavar="NAMES", help="Any of parameters, image, text and situation.")]
Endpoint = Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible API that describes situations.")]
SituationModel = Annotated[str | None, Option(metavar="NAME", help="The model that describes situations.")]
Trials = Annotated[str | None, Option(metavar="SCORES", help="Scores measured in a new environment.")]
Probes = Annotated[str | None, Option(metavar="SCORES", help="A new strategy's scores in a few scenarios.")]
FittedColumn = Annotated[str | None, Option(metavar="COLUMN", help="Default: the column that was fitted.")]


def fit(
    scores: Scores, out: ModelOut, tags: Tags = None, scenarios: Scenarios = None, score: ScoreColumn = "score",
    environment: Environment = None, model: ModelName = "mgce-gp", bounds: Bounds = None,
    lower_is_better: LowerIsBetter = False, embed: Embed = None, endpoint: Endpoint = None,
    situation_model: SituationModel = None, strategy: StrategyColumn = None, scenario: ScenarioColumn = None,
    run: RunColumn = None, environment_column: EnvironmentColumn = None, wide: Wide = None,
    columns: Columns = None, step_column: StepColumn = None, step: Step = None,
    seed: Seed = 0, workers: TrainWorkers = None, address: Address = None, wandb: Wandb = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Fit a capability model to a table of scores."""
    show_model(mgce_ray.fit(**given(locals())), out, as_json)


def profile(
    model: ModelFolder, scores: Probes = None, score: FittedColumn = None, out: CsvOut = None, as_json: Json = False
) -> None:
    """Give each strategy's capabilities, with 90% intervals; or place a new strategy."""
    show_table(mgce_ray.profile(**given(locals())), as_json, out)


def plan(
    model: ModelFolder,
    budget: Annotated[int | None, Option(metavar="EPISODES", help="How many to spend.")] = None,
    trials: Trials = None,
    environment: Annotated[str | None, Option(metavar="NAME", help="A known shift to plan more trials in.")] = None,
    probes: Annotated[int | None, Option(metavar="N", help="Choose N scenarios for a new strategy instead.")] = None,
    out: CsvOut = None,
    as_json: Json = False,
) -> None:
    """Choose the cells to try in a new environment, or the scenarios for a new strategy."""
    show_table(mgce_ray.plan(**given(locals())), as_json, out)


def predict(
    model: ModelFolder, trials: Trials = None, scores: Probes = None,
    scenarios: Annotated[str | None, Option(metavar="FILE", help="Parameters that were never played.")] = None,
    score: FittedColumn = None, out: CsvOut = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Give every cell a score and a 90% interval, played or not."""
    show_table(mgce_ray.predict(**given(locals())), as_json, out)


def compare(
    scores: Scores,
    out: Annotated[str | None, Option(metavar="DIR", help="Write the table and the scatter plots.")] = None,
    models: Annotated[str | None, Option(metavar="NAMES", help="Separated by commas. Default: all.")] = None,
    ablation: Annotated[bool, Option("--ablation", help="Compare MGCE without each of its modalities.")] = False,
    seeds: Annotated[int, Option(metavar="N")] = 3,
    k: Annotated[float | None, Option("--k", metavar="K", help="The tags' weight in mgce; the paper has 1.")] = None,
    tags: Tags = None, scenarios: Scenarios = None, score: ScoreColumn = "score", environment: Environment = None,
    bounds: Bounds = None, lower_is_better: LowerIsBetter = False, embed: Embed = None, endpoint: Endpoint = None,
    strategy: StrategyColumn = None, scenario: ScenarioColumn = None, run: RunColumn = None,
    environment_column: EnvironmentColumn = None, wide: Wide = None,
    columns: Columns = None, step_column: StepColumn = None, step: Step = None,
    situation_model: SituationModel = None, workers: Actors = None, address: Address = None, as_json: Json = False,
) -> None:  # fmt: skip
    """Judge all capability models and baselines on cells that they do not see."""
    show_comparison(mgce_ray.compare(**given(locals())), as_json)


def serve(
    models: Annotated[list[str], Argument(help="Model or run folders, each as PATH or NAME=PATH.")],
    host: Annotated[str, Option(metavar="ADDRESS", help="Any other than 127.0.0.1 needs MGCE_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", help="0 picks a free one.")] = 8000,
    replicas: Annotated[int, Option(metavar="N")] = 1,
    max_replicas: Annotated[int | None, Option(metavar="N", help="Add replicas under load, up to N.")] = None,
    metrics_port: Annotated[int | None, Option(metavar="P", help="Where Ray offers Prometheus metrics.")] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Answer predictions over HTTP until Ctrl-C."""
    options = given(locals())
    with mgce_ray.serve(*options.pop("models"), **options) as url:
        print(json.dumps({"url": url}) if as_json else f"Serving on {url} (routes: {url}/docs)", flush=True)
        while True:
            signal.pause()
