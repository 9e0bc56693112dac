"""`run`: from a study to its report."""

from dataclasses import dataclass, replace

import pandas as pd

from mgce_ray.analysis.profiles import capability_profile, caveats
from mgce_ray.core.battle_logs import read_log
from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.hashing import digest
from mgce_ray.core.progress import log
from mgce_ray.core.run_folder import RunFolder
from mgce_ray.core.scores import BASE, read_scores, read_tags
from mgce_ray.core.storage import PathLike
from mgce_ray.core.study_file import dump_study, find_study, read_any_study
from mgce_ray.core.tables import write_table
from mgce_ray.core.units import units_for
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.train import fit_on_ray
from mgce_ray.models.battles.model import MIN_BATTLES, BattleModel
from mgce_ray.models.battles.recipes import DEFAULT
from mgce_ray.models.evidence import MIN_STRATEGIES, gather_evidence
from mgce_ray.models.mgce import Mgce, Residual
from mgce_ray.pipeline.battle import balance
from mgce_ray.pipeline.campaigns import CampaignJob
from mgce_ray.pipeline.options import check_workers, in_range
from mgce_ray.pipeline.reports import report, run_predictions
from mgce_ray.pipeline.simulations import load_simulation, simulated


@dataclass(frozen=True)
class BattleRunResult:
    battles: pd.DataFrame
    model: BattleModel
    balance: pd.DataFrame
    report: str


@dataclass(frozen=True)
class RunResult:
    scores: pd.DataFrame
    predictions: pd.DataFrame
    model: Mgce | None  # None with fewer than three strategies
    profile: pd.DataFrame | None
    report: str


def run(
    study: PathLike, out: PathLike, *, workers: int | None = None, address: str | None = None
) -> RunResult | BattleRunResult:
    """Play the base environment, fit MGCE, try the anchor in each shift, predict the rest, and write a report.

    For a study of battles: simulate them, fit the default battle model, and write its report.

    Raises `CampaignError`, after writing the rest, if any cell failed.
    """
    if isinstance(read_any_study(find_study(study)), BattleStudy):
        return _run_battles(study, out, workers, address)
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


def _run_battles(study: PathLike, out: PathLike, workers: int | None, address: str | None) -> BattleRunResult:
    check_workers(workers)
    simulation, folder = load_simulation(study), RunFolder.for_writing(out)
    in_range(f"{study}: battles.count", simulation.study.battles.count, MIN_BATTLES, 10**8)
    folder.begin(digest([shard.name for shard in simulation.shards]), dump_study(simulation.study))
    with ray_session(address, workers):
        battles = simulated(simulation, folder / "episodes", workers, address)
        write_table(battles, folder / "battles.csv")
        log.info("Fitting the battle model with Ray Train.")
        battle_log = read_log(battles)
        units = units_for(simulation.units, battle_log.vocabulary.units)
        model = BattleModel.fit(battle_log, DEFAULT, units, fit_on_ray, simulation.study.seed)
    model.save(folder / "model")
    return BattleRunResult(battles, model, balance(model), report(folder.root))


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
