"""The report of a run or a model."""

import json

import pandas as pd

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.report.page import battle_page
from mgce_ray.capability.analysis.predictions import COLUMNS, measured_cells, predict_cells
from mgce_ray.capability.catalog import load_capability_model
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.report.page import Results, capability_page
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.fitting.model_kinds import load_model
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.score_tables import CELL, read_scores
from mgce_ray.tables.table_files import read_table


def report(folder: PathLike, out: PathLike | None = None) -> str:
    """Write one self-contained HTML page, by default `report.html` in the folder, and return its path."""
    run = RunFolder.at(folder)
    destination = output_file(run / "report.html" if out is None else out)
    if not destination.name.lower().endswith((".html", ".htm")):
        raise UserError(f"{destination}: a report is a web page. Give {argument('out')} a name that ends in .html.")
    if run.exists() and not (run / "battles.csv").is_file():
        page = _run_page(run)
    elif isinstance(model := load_model(folder), BattleModel):
        page = battle_page(run.root.name, model)
    else:
        model = load_capability_model(model)
        page = capability_page(
            run.root.name, Results(model, predict_cells(model), model.dataset.scale["lower_is_better"])
        )
    destination.write(page)
    return str(destination)


def _run_page(run: RunFolder) -> str:
    record = run.read_record()
    if not (run / "predictions.csv").is_file():
        raise UserError(f"{run.root}: it has no results yet. Use `mgce run` on it; no episode is played twice.")
    model = load_capability_model(run.root) if (run / "model").is_folder() else None
    failures = pd.DataFrame(record["failures"], columns=[*CELL, "cause"], dtype="str")
    predictions = run_predictions(run, model, failures)
    traits = read_scores(run / "scores.csv") if len(predictions) else predictions.assign(lower_is_better=False)
    replays = json.loads((run / "replays.json").read_bytes()) if (run / "replays.json").is_file() else []
    directions = traits.groupby("scenario")["lower_is_better"].first()
    about = record["note"], failures, _verified(run), replays, record.get("notes", [])
    return capability_page(run.root.name, Results(model, predictions, directions, *about))


def _verified(run: RunFolder) -> pd.DataFrame | None:
    if not (file := run / "verification.csv").is_file():
        return None
    table = read_table(file, CELL, "verification")
    numbers = {column: table.numbers(column) for column in ("score", "low", "high", "measured", "stderr")}
    return table.cells[CELL].assign(**numbers, covered=table.cells["covered"] == "True")


def run_predictions(run: RunFolder, model: CapabilityModel | None, failures: pd.DataFrame) -> pd.DataFrame:
    if model:  # a strategy that broke in a cell has no score there, predicted or not
        return predict_cells(model).merge(failures[CELL].astype("str"), how="left_anti", on=CELL)
    if len((run / "scores.csv").read_bytes().splitlines()) == 1:  # every cell failed
        return pd.DataFrame(columns=COLUMNS, dtype="str").astype(dict.fromkeys(["score", "low", "high"], float))
    return measured_cells(read_scores(run / "scores.csv"))
