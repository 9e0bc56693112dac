"""`stats`: statistics of a table, a run or a model, for a paper."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mgce_ray.api.shared_options import in_range
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location, PathLike, locate, output_file, output_folder
from mgce_ray.fitting.model import Model
from mgce_ray.statistics.publication import FORMATS, published
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.statistics.tables import TABLES, Question
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.table_files import TableSource, write_table
from mgce_ray.workflows.run_score_sources import Scaling, is_model, read_run_scores

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", *FORMATS.values())
_OTHER_SUFFIXES = (".html", ".json", ".txt", ".pdf", ".png")  # of names that are surely not meant as folders
MAX_PUBLISHED_ROWS = 500  # a longer table is written only as CSV


def stats(
    model: TableSource | Model,
    out: PathLike | None = None,
    *,
    table: str | None = None,
    pairs: bool = False,
    against: str | None = None,
    environment: str | None = None,
    score: str = "score",
    step: float | None = None,
    confidence: float = 0.9,
    threshold: float | None = None,
    bounds: Sequence[float] | None = None,
    reference: TableSource | None = None,
    raw: bool = False,
    lower_is_better: bool = False,
    figures: str | None = None,
    tags: TableSource | None = None,
    scenarios: TableSource | None = None,
    strategy: str | None = None,
    scenario: str | None = None,
    run: str | None = None,
    environment_column: str | None = None,
    wide: str | None = None,
    step_column: str | None = None,
    columns: Sequence[str] | str | None = None,
) -> pd.DataFrame:
    """Aggregate scores (Agarwal et al., 2021), comparisons and curves, with intervals from each strategy's own runs.

    It needs no model. Without one it aggregates the scenarios that all strategies share; a model fills in the others.

    Args:
        model: a table of scores, as a DataFrame or a file; a run folder; or a capability model or its folder.
        out: a file for the table, which may be `.tex` or `.md`; or a folder for every table and a report.
        table: `aggregates` (the default), `pairs`, `differences`, `profiles`, `learning`, `parameters`, `shifts`,
            `tails` or `cells`.
        pairs: short for the table `pairs`.
        against: for `pairs` and `differences`, the strategy to compare each other with. By default all pairs are, or
            with over 24 strategies each with the one whose mean is best. Alone, it asks for `pairs`.
        environment: the one to analyse. By default the unshifted one; for `parameters`, `tails` and `cells`, all.
        score: the column that holds the score, or any metric of a run folder's episodes.
        step: take each run at its last checkpoint that is not after this training step. By default at its last.
        confidence: of the intervals.
        threshold: for `tails`, an episode fails if it scores worse. By default it fails if it has no success.
        bounds: the lowest and the highest possible score. By default the table's own, or else the range seen.
        reference: a table of the scores that count as 0 and 1 in each scenario, such as `random` and `human`.
        raw: aggregate the scores as they are.
        lower_is_better: whether the score is a cost.
        figures: `pdf`, `svg` or `png`, to write the report's figures at print size, in `figures/` under `out`.
        tags: a table with the columns `scenario` and `capability`, for learning curves by capability.
        scenarios: a table of each `scenario`'s parameters, and optionally its `family`.
        strategy: the column that names the strategy, if it is not called `strategy`.
        scenario: the column that names the scenario, if it is not called `scenario`.
        run: the column that names the training run, if it is not called `run`.
        environment_column: the column that names the shift, if it is not called `environment`.
        wide: for a table with a column per strategy or per scenario, what its rows are: "scenario" or "strategy".
        step_column: the column of training steps, if it is not called `step`.
        columns: of a wide table, those that hold scores.

    Returns:
        For `aggregates`, a row per `strategy`, best first: the share of scenarios `measured`; `iqm`, `mean`, `median`
        and `optimality_gap`, each with an interval such as `iqm_low` to `iqm_high`; what was `resampled`; its `runs`,
        its `rank` and who it is `tied_with`. Without bounds or a reference, `depends_on_scale` names those whose order
        another scale could reverse. If some strategies share no scenario, also their `group`.

        For `pairs`: `strategy`, `against`, the `probability` that a run of one beats a run of the other, `low`,
        `high`, and how many `scenarios` both were measured in. The manual's page on statistics has the other tables.

    Raises:
        UserError: if the scores cannot be read, or have nothing for the table that was asked for.

    Example:
        >>> import mgce_ray
        >>> scores = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2).scores
        >>> mgce_ray.stats(scores)["iqm"].is_monotonic_decreasing
        True
        >>> len(mgce_ray.stats(scores, pairs=True))
        6
    """
    name = table or ("pairs" if pairs or against is not None else "aggregates")
    if name not in TABLES or (pairs and name != "pairs"):
        raise UserError(f"{argument('table', name)}: give one table. {suggest(name, TABLES)}")
    in_range(argument("confidence"), confidence, 0.5, 0.9999)
    is_file = out is not None and locate(out).name.lower().endswith(_TABLE_SUFFIXES)
    _check_output(out, is_file, figures)
    target = out and (
        output_file(out, model, reference) if is_file else output_folder(out, "aggregates.csv", "statistics")
    )
    if is_model(model):
        layout = strategy, scenario, run, environment_column, wide, step_column, columns
        if score != "score" or any(option is not None for option in (step, tags, scenarios, *layout)):
            raise UserError("a model keeps one score at one step, as it was fitted. Give the table or the run folder.")
        scores = _model_scores(model)
    else:
        read_as = ScoreLayout(strategy, scenario, run, environment_column, wide, step_column, columns)
        scores = read_run_scores(model, score, step, environment, read_as, tags, scenarios)
    scores = replace(Scaling(bounds, reference, raw, lower_is_better).applied(scores), confidence=confidence)
    scores.rows_in(environment)  # refuses an unknown one
    asked = Question(environment, against, threshold)
    for message in scores.caveats(environment) if name in ("aggregates", "profiles", "learning") else ():
        log.warning("%s", message)
    if (result := TABLES[name].of(scores, asked)).empty and TABLES[name].needs:
        raise UserError(f"there is no table of {name}: it needs {TABLES[name].needs}.")
    if target and is_file:
        _write(result, target)
    elif target:
        _write_tables({n: result if n == name else kind.of(scores, asked) for n, kind in TABLES.items()}, target)
        _write_report(scores, asked, step, figures, target)
    return result


def _check_output(out: PathLike | None, is_file: bool, figures: str | None) -> None:
    if out is not None and locate(out).name.lower().endswith(_OTHER_SUFFIXES):
        raise UserError(f"{argument('out')}: name a folder, or a file that ends in one of {listing(_TABLE_SUFFIXES)}.")
    if figures is not None:
        from mgce_ray.reporting.printing import check_format  # it imports Plotly

        check_format("figures", figures)
        if out is None or is_file:
            raise UserError(f"{argument('figures')} needs a folder as {argument('out')}.")


def _model_scores(source: object) -> RunScores:
    # These import torch.
    from mgce_ray.api.write_results import warn_of_caveats
    from mgce_ray.capability.analysis.model_scores import model_scores
    from mgce_ray.capability.catalog import load_capability_model

    warn_of_caveats(model := load_capability_model(source))  # type: ignore[arg-type]
    return model_scores(model)


def _write(table: pd.DataFrame, file: Location) -> None:
    form = next((form for form, suffix in FORMATS.items() if file.name.lower().endswith(suffix)), None)
    file.write(published(table, form)) if form else write_table(table, file)


def _write_tables(tables: dict[str, pd.DataFrame], folder: Location) -> None:
    """A file that is not written is deleted, since it would be an earlier call's."""
    for name, table in tables.items():
        for suffix in (".csv", *FORMATS.values()):
            fits = suffix == ".csv" or len(table) <= MAX_PUBLISHED_ROWS
            if name == "aggregates" or (len(table) and fits):
                _write(table, folder / f"{name}{suffix}")
            else:
                (folder / f"{name}{suffix}").delete()


def _write_report(
    scores: RunScores, asked: Question, step: float | None, figures: str | None, folder: Location
) -> None:
    # These import Plotly.
    from mgce_ray.reporting.printing import printed, write_figures
    from mgce_ray.statistics.report.sections import score_report

    report = score_report(scores, asked.threshold, asked.environment)
    if step is not None:
        report.findings.insert(0, f"Except in the learning curves, each run is taken as it was by step {step:,.0f}.")
    (folder / "report.html").write(report.page(folder.name))
    log.info("Report: %s", folder / "report.html")
    if figures is not None:
        write_figures(printed(report.sections), folder / "figures", figures)
