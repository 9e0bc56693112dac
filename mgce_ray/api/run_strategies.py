"""`run` for a study of strategies, from where its base environment is played."""

from pathlib import Path
from typing import Any

import pandas as pd

from mgce_ray.api.report import report
from mgce_ray.api.run_results import RunResult
from mgce_ray.api.shared_options import LONG_FIT_ROWS
from mgce_ray.capability.analysis.predictions import COLUMNS, measured_cells, predict_cells
from mgce_ray.capability.analysis.profiles import capability_profile, caveats
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import Ability
from mgce_ray.capability.score_dataset import MIN_STRATEGIES, build_dataset
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import digest, hash_file
from mgce_ray.common.log import log
from mgce_ray.common.threads import in_thread
from mgce_ray.common.tracking_events import emit
from mgce_ray.fitting.fit_loop import Fitter, fit_here
from mgce_ray.fitting.model_kinds import choose, load_model
from mgce_ray.tables.scenario_descriptions import ScenarioDescription
from mgce_ray.tables.score_tables import BASE, CELL, read_scores, read_tags
from mgce_ray.tables.table_files import write_table
from mgce_ray.workflows.campaign_job import CampaignJob
from mgce_ray.workflows.report_replays import record_replays
from mgce_ray.workflows.shift_trials import Effort, final_cells, try_shifts, verification

# Everything that `run` writes besides episodes and the record. If all are as it left them, none need be made again.
_RESULT_FILES = ("scores.csv", "tags.csv", "scenarios.csv", "predictions.csv", "replays.json", "report.html")
_PACKAGE = Path(__file__).parents[1]


def model_class(name: str, precision: float | None) -> Any:
    """The model of this `name`, if it can plan trials, and judge their `precision` when one is asked for."""
    needed = Ability.PROFILES, Ability.TRIAL_PLANS
    chosen = choose(name, {name: kind for name, kind in CAPABILITY_MODELS.items() if all(map(kind.can, needed))})
    if precision is not None and not (0 < precision < 1 and chosen.can(Ability.JOINT_SHIFT_POSTERIOR)):
        raise UserError(
            f"{argument('precision')} is a share of the scores' range, such as 0.05, and needs the model {MgceGp.name}."
        )
    return chosen


def conclude(
    job: CampaignJob,
    descriptions: list[ScenarioDescription],
    *,
    model: str,
    budget: int | None,
    precision: float | None,
    verify: bool | int,
) -> RunResult:
    """Fit, try the shifts, predict and report for a `job` whose scenarios have these `descriptions`.

    The other arguments are those of `run`.
    """
    job.check_bounds(job.scores())
    settings = model, budget, precision
    if is_unchanged := job.earlier_record.get("results") == _results_hash(job, settings):
        job.campaign.want_blocks(job.stored_shards())
        fitted: Any = load_model(job.folder.root, "capability") if (job.folder / "model").is_folder() else None
        note = job.earlier_record["note"]
    else:
        fitted, note = _fit_and_try(job, model_class(model, precision), Effort(budget, precision), descriptions)
    if is_unchanged := is_unchanged and not (verify or (job.folder / "verification.csv").is_file()):
        log.info("The scores have not changed, so the model and the report stay as they are.")
        job.report(note)
        emit({"scores": (scores := job.scores())})
        predictions, verified = _predictions(job, fitted, scores), None
    else:
        scores, predictions, verified = _write_results(job, fitted, note, verify)
    for message in caveats(fitted) if fitted else [note]:
        log.warning("%s", message)
    profile = fitted and capability_profile(fitted)
    emit({"model": fitted, "profile": profile, "predictions": predictions, "verification": verified})
    page = in_thread(lambda: str(job.folder / "report.html") if is_unchanged else report(job.folder.root))
    job.workers.close()  # stopping Ray is a second of waiting
    page_path = page.result()
    if job.campaign.failures().empty and job.campaign.failed_episodes().empty:  # a rerun tries those again
        job.folder.write_record(**job.folder.read_record(), results=_results_hash(job, settings))
    return RunResult(scores, predictions, fitted, profile, verified, page_path)


def _results_hash(job: CampaignJob, settings: tuple[object, ...]) -> str:
    """Of the folder's results, and of all that they follow from: the episodes, the `settings` and this package."""
    files = [job.folder / name for name in _RESULT_FILES] + (job.folder / "model").children()
    contents = [file.read_bytes() if file.is_file() else None for file in files]
    code = sorted(hash_file(file) for pattern in ("*.py", "*.j2") for file in _PACKAGE.rglob(pattern))
    return digest(job.campaign.identity, sorted(job.stored_shards()), settings, code, *contents)


def _write_results(
    job: CampaignJob, model: Mgce | None, note: str | None, verify: bool | int
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame | None]:
    """Returns the scores, the predictions and their verification."""
    scores = job.write_scores(note)
    if model:
        model.save(job.folder / "model")
    predictions = _predictions(job, model, scores)
    write_table(predictions, job.folder / "predictions.csv")
    (job.folder / "verification.csv").delete()
    episodes = job.campaign.study.episodes if verify is True else verify
    verified = verification(job, model, predictions, episodes) if verify else None
    record_replays(job, job.campaign.scores())
    return scores, predictions, verified


def _predictions(job: CampaignJob, model: Mgce | None, scores: pd.DataFrame) -> pd.DataFrame:
    """A run's table of cells: its model's predictions or, without a model, the measured scores."""
    if model:  # a strategy that broke in a cell has no score there, predicted or not
        failed = job.by_run(job.campaign.failures()[CELL])[CELL].astype("str")
        unscored = failed.merge(scores[CELL].drop_duplicates(), how="left_anti", on=CELL)
        return predict_cells(model).merge(unscored, how="left_anti", on=CELL)
    if scores.empty:  # every cell failed
        return pd.DataFrame(columns=COLUMNS, dtype="str").astype(dict.fromkeys(["score", "low", "high"], float))
    return measured_cells(read_scores(job.folder / "scores.csv"))


def _fit_and_try(
    job: CampaignJob, kind: type[Mgce], effort: Effort, descriptions: list[ScenarioDescription]
) -> tuple[Mgce | None, str | None]:
    """The model with its trials, or why there is none."""
    campaign, scores = job.campaign, job.scores()
    base, tags = scores[scores["environment"] == BASE], campaign.tags()
    if (scored := base["strategy"].nunique()) < MIN_STRATEGIES:
        campaign.want(cell for cell in final_cells(campaign) if cell.key not in campaign.wanted)
        job.play("Playing the shifts")
        return None, (
            f"No model was fitted: capabilities are relative, so it takes {MIN_STRATEGIES} strategies, "
            f"and {scored} had scores. Every cell was played instead."
        )
    modalities = list(dict.fromkeys(campaign.study.embed.modalities))
    dataset = build_dataset(
        read_scores(base), read_tags(tags) if len(tags) else None, descriptions=descriptions, modalities=modalities
    )
    fitter: Fitter = fit_here
    if job.workers.is_ray_requested or len(base) >= LONG_FIT_ROWS:
        from mgce_ray.distributed.train import fit_on_ray as fitter

        job.workers.dismiss_all()
        job.workers.start_ray()
    log.info("Fitting %s%s.", kind.name, "" if fitter is fit_here else " with Ray Train")
    return try_shifts(job, kind.fit(dataset, fitter, campaign.study.seed), effort), None
