"""The report on a run folder, a table of scores or a capability model."""

import json
from typing import Any

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.fitting.model_kinds import load_model
from mgce_ray.reporting import charts
from mgce_ray.reporting.page import Section
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.statistics.parameters import scenario_names
from mgce_ray.statistics.report.sections import Report, score_report
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.tables.score_tables import CELL
from mgce_ray.tables.table_files import read_table
from mgce_ray.workflows.folder_episodes import scores_file
from mgce_ray.workflows.run_score_sources import Scaling, is_model, read_run_scores


def report_of(source: Any) -> Report:
    """`source` is a table, a run folder, or a capability model or its folder."""
    if is_model(source):
        from mgce_ray.capability.report.page import model_report  # it imports torch

        return model_report(load_model(source, "capability"))
    if run := RunFolder.given(source):
        return _run_report(run)
    try:
        scores = Scaling().applied(read_run_scores(source))
    except UserError as error:
        remedy = f"Options for a table go to `stats`, whose {argument('out')} folder has the same report and figures."
        raise UserError(f"{error} {remedy}") from error
    return score_report(scores)


def _run_report(run: RunFolder) -> Report:
    """Its scores, and whatever it has of a model, failures, a verification and replays."""
    record = run.read_record()
    report = Report([])
    if len(scores_file(run).read_bytes().splitlines()) > 1:  # or else every cell failed
        scores = Scaling().applied(read_run_scores(run.root))
        report = score_report(scores)
        if (run / "model").is_folder():
            from mgce_ray.capability.report.page import add_model_sections  # it imports torch

            add_model_sections(report, load_model(run.root, "capability"))
        _add_verification(report, run)
        _add_replays(report, run, scores)
    report.notes += [*filter(None, [record["note"]]), *record.get("notes", [])]
    if len(failures := pd.DataFrame(record["failures"], columns=[*CELL, "cause"], dtype="str")):
        report.findings.insert(0, f"{len(failures):,} cell(s) failed, and have no score, measured or predicted.")
        report.sections.insert(0, Section("Failed cells", [], [], failures, folded=False))
    return report


def _add_verification(report: Report, run: RunFolder) -> None:
    if not (file := run / "verification.csv").is_file():
        return
    table = read_table(file, CELL, "verification")
    numbers = {column: table.numbers(column) for column in ("score", "low", "high", "measured", "stderr")}
    cells = table.cells[CELL].assign(**numbers, covered=table.cells["covered"] == "True")
    report.notes.append(
        f"{len(cells):,} scores were first predicted and then played, and count as measured. The predictions' 90% "
        f"intervals held {cells['covered'].mean():.0%} of them, allowing for noise."
    )
    text = "The predicted cells, played afterwards on fresh episodes. Scores are in their own units."
    figure = charts.agreement(cells, "measured", "environment")
    report.sections.append(Section("Predicted against measured", [text], [figure], cells))


def _add_replays(report: Report, run: RunFolder, scores: RunScores) -> None:
    if (file := run / "replays.json").is_file() and (replays := json.loads(file.read_bytes())):
        names, text = scenario_names(scores), "Stored episodes, played again. `mgce replay` films any other."
        replays = [episode | {"scenario": names.get(episode["scenario"], episode["scenario"])} for episode in replays]
        report.sections.append(Section("Replays", [text], replays=replays))
