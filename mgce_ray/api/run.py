"""`run`: from a study to its report."""

from typing import Any

from mgce_ray.api.arguments import check_workers, in_range
from mgce_ray.api.battle.balance import balance
from mgce_ray.api.plan import MAX_BUDGET
from mgce_ray.api.report import report, run_predictions
from mgce_ray.api.run_results import BattleRunResult, RunResult
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.battle_model import MIN_BATTLES, BattleModel
from mgce_ray.battles.models.catalog import DEFAULT
from mgce_ray.battles.units import units_for
from mgce_ray.capability.analysis.profiles import capability_profile, caveats
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import Ability
from mgce_ray.capability.score_dataset import MIN_STRATEGIES, build_dataset
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.folder_lock import locked
from mgce_ray.common.hashing import digest
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.common.tracking_events import emit
from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.study import MAX_EPISODES
from mgce_ray.core.study_file import StudySource, dump_study, load_study, study_label
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.train import fit_on_ray
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.score_tables import BASE, read_scores, read_tags
from mgce_ray.tables.table_files import write_table
from mgce_ray.tracking import tracked
from mgce_ray.workflows.battle_simulation import load_simulation, simulated
from mgce_ray.workflows.campaign_job import CampaignJob
from mgce_ray.workflows.report_replays import record_replays
from mgce_ray.workflows.scenario_embeddings import study_descriptions
from mgce_ray.workflows.shift_trials import Effort, try_shifts, verification


def run(
    study: StudySource,
    out: PathLike,
    *,
    model: str = MgceGp.name,
    budget: int | None = None,
    precision: float | None = None,
    verify: bool | int = False,
    workers: int | None = None,
    address: str | None = None,
    wandb: str | None = None,
) -> RunResult | BattleRunResult:
    """Play the base environment, fit a model, try each shift in a few planned cells, predict the rest, and report.

    With fewer than three strategies no model is fitted, and every cell is played. A study of battles is simulated,
    and gets the default battle model. What the run folder already holds is not played again.

    Args:
        study: a YAML file, the name of a bundled study, or a dict of the same shape. In a dict, a game may be any
            callable that returns an environment, and a policy any object that `probe` takes.
        out: the run folder.
        model: `mgce-gp`, or `mgce` for the paper's model.
        budget: the episodes for each shift's trials. By default as many as one strategy takes in every scenario.
        precision: go on with trials until the intervals' mean half-width is this share of the scores' range.
        verify: play the predicted cells too, to check them: the study's number of episodes, or this many.
        workers: how many actors play. By default one for each CPU.
        address: a Ray cluster to join. By default the Ray that is running, `RAY_ADDRESS`, or an embedded Ray.
        wandb: a Weights & Biases project in which to track the job.

    Returns:
        A `RunResult` with `scores`, `predictions`, `model`, `profile`, `verification` and the `report`'s path. For a
        study of battles, a `BattleRunResult` with `battles`, `model`, `balance` and `report`.

    Raises:
        UserError: for a mistake in the study.
        CampaignError: if cells failed in play. Everything else is written, and is the error's `result`.

    Example:
        >>> import mgce_ray
        >>> study = {
        ...     "episodes": 20,
        ...     "scenarios": {"pole": {"game": "gymnasium:CartPole-v1"}},
        ...     "strategies": {"lean": lambda seen: (seen[:, 2] > 0).astype(int), "dice": "random"},
        ...     "shifts": {"laggy": {"perturb": {"action_delay": 2}}},
        ... }
        >>> result = mgce_ray.run(study, "runs/lag", workers=1)
        >>> list(result.predictions), len(result.predictions), result.report
        (['strategy', 'scenario', 'environment', 'score', 'low', 'high', 'source'], 4, 'runs/lag/report.html')
    """
    check_workers(workers)
    if isinstance(load_study(study), BattleStudy):
        if (model, budget, precision, verify) != (MgceGp.name, None, None, False):
            raise UserError(f"{study_label(study)}: a study of battles has no shifts. Leave out the options for those.")
        return _run_battles(study, out, workers, address, wandb)
    needed = Ability.PROFILES, Ability.TRIAL_PLANS
    kind: Any = choose(model, {name: kind for name, kind in CAPABILITY_MODELS.items() if all(map(kind.can, needed))})
    effort = Effort(budget if budget is None else in_range(argument("budget"), budget, 1, MAX_BUDGET), precision)
    if precision is not None and not (0 < precision < 1 and kind.can(Ability.JOINT_SHIFT_POSTERIOR)):
        raise UserError(
            f"{argument('precision')} is a share of the scores' range, such as 0.05, and needs the model {MgceGp.name}."
        )
    in_range("the number of episodes to verify on", int(verify), 0, MAX_EPISODES)
    job = CampaignJob(study, out, workers, address)
    with job, tracked(wandb, "run", job.settings | vars(effort) | {"model": model}):
        with ray_session(address, workers):
            result = _conclude(job, *_evaluate(job, kind, effort, workers), verify)
        job.raise_failures(result)
    return result


def _conclude(job: CampaignJob, model: Mgce | None, note: str | None, verify: bool | int) -> RunResult:
    scores = job.write_scores(note)
    if model:
        model.save(job.folder / "model")
    predictions = run_predictions(job.folder, model, job.campaign.failures())
    write_table(predictions, job.folder / "predictions.csv")
    (job.folder / "verification.csv").delete()
    episodes = job.campaign.study.episodes if verify is True else verify
    verified = verification(job, model, predictions, episodes) if verify else None
    record_replays(job, scores)
    for message in caveats(model) if model else [note]:
        log.warning("%s", message)
    profile = model and capability_profile(model)
    emit({"model": model, "profile": profile, "predictions": predictions, "verification": verified})
    return RunResult(scores, predictions, model, profile, verified, report(job.folder.root))


def _evaluate(
    job: CampaignJob, kind: type[Mgce], effort: Effort, workers: int | None
) -> tuple[Mgce | None, str | None]:
    """The model with its trials, or why there is none."""
    campaign = job.campaign
    descriptions = study_descriptions(campaign.study, campaign.study.embed, workers, None)
    with job.rounds() as play:
        campaign.want(cell for cell in campaign.cells if cell.scenario.environment == BASE or campaign.is_held(cell))
        play("Playing the base environment")
        job.check_bounds(scores := job.scores())
        base, tags = scores[scores["environment"] == BASE], campaign.tags()
        if (scored := base["strategy"].nunique()) < MIN_STRATEGIES:
            campaign.want(cell for cell in campaign.cells if cell.key not in campaign.wanted)
            play("Playing the shifts")
            return None, (
                f"No model was fitted: capabilities are relative, so it takes {MIN_STRATEGIES} strategies, "
                f"and {scored} had scores. Every cell was played instead."
            )
    modalities = list(dict.fromkeys(campaign.study.embed.modalities))
    dataset = build_dataset(
        read_scores(base), read_tags(tags) if len(tags) else None, descriptions=descriptions, modalities=modalities
    )
    log.info("Fitting %s with Ray Train.", kind.name)
    return try_shifts(job, kind.fit(dataset, fit_on_ray, campaign.study.seed), effort), None


def _run_battles(
    study: StudySource, out: PathLike, workers: int | None, address: str | None, wandb: str | None
) -> BattleRunResult:
    simulation, folder = load_simulation(study), RunFolder.for_writing(out)
    in_range(f"{study_label(study)}: battles.count", simulation.study.battles.count, MIN_BATTLES, 10**8)
    with (
        locked(folder.root) as token,
        tracked(wandb, "run", simulation.study.model_dump(mode="json", exclude={"root"})),
    ):
        folder.begin(digest([shard.name for shard in simulation.shards]), dump_study(simulation.study))
        with ray_session(address, workers):
            battles = simulated(simulation, folder / "episodes", (folder.root, token), workers, address)
            write_table(battles, folder / "battles.csv")
            log.info("Fitting the battle model with Ray Train.")
            battle_log = read_log(battles)
            units = units_for(simulation.units, battle_log.vocabulary.units)
            model = BattleModel.fit(battle_log, DEFAULT, units, fit_on_ray, simulation.study.seed)
        model.save(folder / "model")
        emit({"model": model, "balance": (table := balance(model))})
        return BattleRunResult(battles, model, table, report(folder.root))
