"""`run`: from a study to its report."""

from dataclasses import dataclass, replace

import pandas as pd

from mgce_ray.analysis.profiles import capability_profile, caveats
from mgce_ray.core.progress import log
from mgce_ray.core.scores import BASE, read_scores, read_tags
from mgce_ray.core.storage import PathLike
from mgce_ray.core.tables import write_table
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.train import fit_on_ray
from mgce_ray.models.evidence import MIN_STRATEGIES, gather_evidence
from mgce_ray.models.mgce import Mgce, Residual
from mgce_ray.pipeline.campaigns import CampaignJob
from mgce_ray.pipeline.reports import report, run_predictions


@dataclass(frozen=True)
class RunResult:
    scores: pd.DataFrame
    predictions: pd.DataFrame
    model: Mgce | None  # None with fewer than three strategies
    profile: pd.DataFrame | None
    report: str


def run(study: PathLike, out: PathLike, *, workers: int | None = None, address: str | None = None) -> RunResult:
    """Play the base environment, fit MGCE, try the anchor in each shift, predict the rest, and write a report.

    Raises `CampaignError`, after writing the rest, if any cell failed.
    """
    job = CampaignJob(study, out, workers)
    cells = job.campaign.cells
    with ray_session(address, workers):
        job.play([cell for cell in cells if cell.scenario.environment == BASE], "Playing the base environment")
        scores = job.write_scores()
        scored = scores["strategy"][scores["environment"] == BASE].nunique()
        if scored >= MIN_STRATEGIES:
            model, note = _fit(job, scores), None
            job.play(
                [cell for cell in cells if cell.strategy == model.anchor()], f"Trying the anchor, {model.anchor()}"
            )
        else:
            model = None
            note = (
                f"No model was fitted: capabilities are relative, so it takes {MIN_STRATEGIES} strategies, "
                f"and {scored} had scores. Every cell was measured instead."
            )
            job.play(cells, "Playing the shifts")
    result = _conclude(job, model, note)
    job.raise_failures()
    return result


def _fit(job: CampaignJob, scores: pd.DataFrame) -> Mgce:
    tags = job.campaign.tags()
    evidence = gather_evidence(
        read_scores(scores[scores["environment"] == BASE]),
        read_tags(tags) if len(tags) else None,
        parameters=job.campaign.parameters()[BASE],
    )
    log.info("Fitting MGCE with Ray Train.")
    return Residual.fit(evidence, fit_on_ray, job.campaign.study.seed)


def _conclude(job: CampaignJob, model: Mgce | None, note: str | None) -> RunResult:
    scores = job.write_scores(note)
    if model:
        model = _with_trials(job, model, read_scores(scores))
        model.save(job.folder / "model")
    predictions = run_predictions(job.folder, model, job.campaign.failures())
    for message in caveats(model) if model else [note]:
        log.warning("%s", message)
    write_table(predictions, job.folder / "predictions.csv")
    return RunResult(scores, predictions, model, model and capability_profile(model), report(job.folder.root))


def _with_trials(job: CampaignJob, model: Mgce, cells: pd.DataFrame) -> Mgce:
    evidence = model.evidence
    known = cells["strategy"].isin(evidence.strategies) & cells["scenario"].isin(evidence.scenarios)
    scopes = {name: list(scenarios) for name, scenarios in job.campaign.parameters().items() if name != BASE}
    evidence = evidence.with_shifts(cells[known & (cells["environment"] != BASE)])
    return replace(model, evidence=replace(evidence, scopes=scopes))
