"""`run`: from a study to its report."""

import importlib

from mgce_ray.api.run_results import BattleRunResult, RunResult
from mgce_ray.api.shared_options import MAX_BUDGET, check_workers, in_range
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike
from mgce_ray.common.threads import imported_meanwhile
from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.study import MAX_EPISODES
from mgce_ray.core.study_file import StudySource, load_study, study_label
from mgce_ray.tables.score_tables import BASE
from mgce_ray.tracking import tracked
from mgce_ray.workflows.campaign_job import CampaignJob
from mgce_ray.workflows.scenario_embeddings import study_descriptions

DEFAULT_MODEL = "mgce-gp"
_LATER_STEPS = "mgce_ray.api.run_strategies"


def run(
    study: StudySource,
    out: PathLike,
    *,
    model: str = DEFAULT_MODEL,
    budget: int | None = None,
    precision: float | None = None,
    verify: bool | int = False,
    workers: int | None = None,
    address: str | None = None,
    wandb: str | None = None,
) -> RunResult | BattleRunResult:
    """Play the base environment, fit a model, try each shift in a few planned cells, predict the rest, and report.

    With fewer than three strategies no model is fitted, and every cell is played. A study of battles is simulated,
    gets the default battle model, and that is adapted to each of its patches.
    What the run folder already holds is not played again.

    Args:
        study: a YAML file, the name of a bundled study, or a dict of the same shape. In a dict, a game may be any
            callable that returns an environment, and a policy any object that `probe` takes.
        out: the run folder.
        model: `mgce-gp`, or `mgce` for the paper's model.
        budget: the episodes for each shift's trials. By default as many as one strategy takes in every scenario;
            or, if a strategy has several training runs, all of the shift's.
            In a study of battles, the battles for each patch, in place of its `count`.
        precision: go on with trials until the intervals' mean half-width is this share of the scores' range.
        verify: play the predicted cells too, to check them: the study's number of episodes, or this many.
        workers: how many actors play. By default one for each CPU.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.
        wandb: a Weights & Biases project in which to track the job.

    Returns:
        A `RunResult` with `scores`, `predictions`, `model`, `profile`, `verification` and the `report`'s path. For a
        study of battles, a `BattleRunResult` with `battles`, `model`, `balance`, `report` and `shifts`.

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
    # The models need torch, which takes seconds to import. So they are imported late, while the games play.
    if isinstance(load_study(study), BattleStudy):
        from mgce_ray.api.run_battles import run_battles

        if (model, precision, verify) != (DEFAULT_MODEL, None, False):
            raise UserError(f"{study_label(study)}: a study of battles has no trials. Leave out the options for those.")
        return run_battles(study, out, budget, workers, address, wandb)
    in_range(argument("budget"), 1 if budget is None else budget, 1, MAX_BUDGET)
    in_range("the number of episodes to verify on", int(verify), 0, MAX_EPISODES)
    if (model, precision) != (DEFAULT_MODEL, None):
        importlib.import_module(_LATER_STEPS).model_class(model, precision)
    options = {"model": model, "budget": budget, "precision": precision}
    with (
        imported_meanwhile(_LATER_STEPS) as later_steps,
        CampaignJob(study, out, workers, address, on_start=later_steps.begin) as job,
        tracked(wandb, "run", job.settings | options),
    ):
        campaign = job.campaign
        if campaign.study.embed.pretrained:  # before the play, since it may fail
            job.workers.start_ray()
        descriptions = study_descriptions(campaign.study, campaign.study.embed, workers, address)
        campaign.want(cell for cell in campaign.cells if cell.scenario.environment == BASE or campaign.is_held(cell))
        job.play("Playing the base environment")
        result = later_steps.module().conclude(job, descriptions, verify=verify, **options)
        job.raise_failures(result)
    return result
