"""`report`: the HTML page of a run or a model."""

import json

import pandas as pd

from mgce_ray.capability.analysis.predictions import COLUMNS, measured_cells, predict_cells
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.report.page import Results, capability_page
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.fitting.model_kinds import MODEL_KINDS, kind_of, load_model
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.score_tables import CELL, read_scores
from mgce_ray.tables.table_files import read_table


def report(folder: PathLike, out: PathLike | None = None) -> str:
    """Write the report of a run or a model, as one self-contained HTML page.

    Args:
        folder: a run folder, or the folder of a model of any kind.
        out: the file to write, whose name ends in `.html`. By default it is `report.html` in the folder.

    Returns:
        The path of the page.

    Raises:
        UserError: the folder holds neither a model nor a run with results.

    Example:
        >>> import mgce_ray
        >>> from mgce_ray.datasets import make_scores
        >>> _ = mgce_ray.fit(make_scores(strategies=4, scenarios=6).scores, "skills", model="delta")
        >>> mgce_ray.report("skills")
        '...skills/report.html'
    """
    run = RunFolder.at(folder)
    destination = output_file(run / "report.html" if out is None else out)
    if not destination.name.lower().endswith((".html", ".htm")):
        raise UserError(f"{destination}: a report is a web page. Give {argument('out')} a name that ends in .html.")
    if run.exists():
        page = _battle_run_page(run) if (run / "battles.csv").is_file() else _run_page(run)
    else:
        model = load_model(folder)
        page = MODEL_KINDS[kind_of(model)].load_definition().report_page(run.root.name, model)
    destination.write(page)
    return str(destination)


def _battle_run_page(run: RunFolder) -> str:
    from mgce_ray.battles.report.page import battle_page

    shifts = {f.name: load_model(f, "battle") for f in (run / "shifts").children() if (f / "model").is_folder()}
    return battle_page(run.root.name, load_model(run.root, "battle"), dict(sorted(shifts.items())))


def _run_page(run: RunFolder) -> str:
    record = run.read_record()
    if not (run / "predictions.csv").is_file():
        raise UserError(f"{run.root}: it has no results yet. Use `mgce run` on it; no episode is played twice.")
    model = load_model(run.root, "capability") if (run / "model").is_folder() else None
    failures = pd.DataFrame(record["failures"], columns=[*CELL, "cause"], dtype="str")
    predictions = run_predictions(run, model, failures)
    scores = read_scores(run / "scores.csv") if len(predictions) else predictions.assign(lower_is_better=False)
    replays = json.loads((run / "replays.json").read_bytes()) if (run / "replays.json").is_file() else []
    lower_is_better = scores.groupby("scenario")["lower_is_better"].first()
    results = Results(
        model,
        predictions,
        lower_is_better,
        record["note"],
        failures,
        _verification(run),
        replays,
        record.get("notes", []),
    )
    return capability_page(run.root.name, results)


def _verification(run: RunFolder) -> pd.DataFrame | None:
    if not (file := run / "verification.csv").is_file():
        return None
    table = read_table(file, CELL, "verification")
    numbers = {column: table.numbers(column) for column in ("score", "low", "high", "measured", "stderr")}
    return table.cells[CELL].assign(**numbers, covered=table.cells["covered"] == "True")


def run_predictions(run: RunFolder, model: CapabilityModel | None, failures: pd.DataFrame) -> pd.DataFrame:
    """A run's table of cells: its model's predictions or, without a model, the measured scores."""
    if model:  # a strategy that broke in a cell has no score there, predicted or not
        return predict_cells(model).merge(failures[CELL].astype("str"), how="left_anti", on=CELL)
    if len((run / "scores.csv").read_bytes().splitlines()) == 1:  # every cell failed
        return pd.DataFrame(columns=COLUMNS, dtype="str").astype(dict.fromkeys(["score", "low", "high"], float))
    return measured_cells(read_scores(run / "scores.csv"))
