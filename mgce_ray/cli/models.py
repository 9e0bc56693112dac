"""The commands that fit, ask, report on and serve models."""

import json
import signal
from typing import Annotated

from typer import Argument, Option

import mgce_ray
from mgce_ray.cli.options import (
    Address,
    CsvOut,
    Json,
    ModelFolder,
    ModelName,
    ModelOut,
    ScoreColumn,
    Seed,
    TrainWorkers,
)
from mgce_ray.cli.output import show_model, show_table


def fit(
    scores: Annotated[str, Argument(help="A table with the columns strategy, scenario and score.")],
    out: ModelOut,
    tags: Annotated[
        str | None, Option(metavar="FILE", help="A table with the columns scenario and capability.")
    ] = None,
    score: ScoreColumn = "score",
    environment: Annotated[str | None, Option(metavar="NAME", help="The unshifted environment.")] = None,
    model: ModelName = "mgce-residual",
    bounds: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The scores' possible range.")
    ] = None,
    lower_is_better: Annotated[bool, Option("--lower-is-better", help="The score is a cost.")] = False,
    seed: Seed = 0,
    workers: TrainWorkers = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Fit a capability model to a table of scores."""
    fitted = mgce_ray.fit(
        scores, out, tags=tags, score=score, environment=environment, model=model, bounds=bounds,
        lower_is_better=lower_is_better, seed=seed, workers=workers, address=address,
    )  # fmt: skip
    show_model(fitted, out, as_json)


def profile(model: ModelFolder, as_json: Json = False) -> None:
    """Print each strategy's capabilities, with 90% intervals."""
    show_table(mgce_ray.profile(model), as_json)


def predict(
    model: ModelFolder,
    trials: Annotated[str | None, Option(metavar="SCORES", help="Scores measured in a new environment.")] = None,
    score: Annotated[str | None, Option(metavar="COLUMN", help="Default: the column that was fitted.")] = None,
    out: CsvOut = None,
    as_json: Json = False,
) -> None:
    """Give every cell a score and a 90% interval, played or not."""
    show_table(mgce_ray.predict(model, out, trials=trials, score=score), as_json, out)


def report(
    folder: ModelFolder,
    out: Annotated[str | None, Option(metavar="HTML", help="Default: report.html in the folder.")] = None,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page for a run or a model."""
    path = mgce_ray.report(folder, out)
    print(json.dumps({"report": path}) if as_json else f"Report: {path}")


def serve(
    models: Annotated[list[str], Argument(help="Model or run folders, each as PATH or NAME=PATH.")],
    port: Annotated[int, Option(metavar="P", help="The port on 127.0.0.1; 0 picks a free one.")] = 8000,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Answer predictions over HTTP until Ctrl-C."""
    with mgce_ray.serve(*models, port=port, address=address) as url:
        print(json.dumps({"url": url}) if as_json else f"Serving on {url} (routes: {url}/docs)", flush=True)
        while True:
            signal.pause()
