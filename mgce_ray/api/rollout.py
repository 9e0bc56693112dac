"""`rollout`: every cell of a study."""

import pandas as pd

from mgce_ray.api.shared_options import check_workers
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.core.study_file import StudySource
from mgce_ray.tracking import tracked
from mgce_ray.workflows.campaign_job import CampaignJob


def rollout(
    study: StudySource,
    out: PathLike,
    *,
    workers: int | None = None,
    address: str | None = None,
    wandb: str | None = None,
) -> pd.DataFrame:
    """Play every cell of a study, shifts included. What the run folder already holds is not played again.

    Args:
        study: a YAML file, the name of a bundled study, or a dict of the same shape. In a dict, a game may be any
            callable that returns an environment, and a policy any object that `probe` takes.
        out: the run folder.
        workers: how many actors play. By default one for each CPU.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.
        wandb: a Weights & Biases project in which to track the job.

    Returns:
        One row per cell, or with training runs one per `run` and `step` of it: `strategy`, `scenario`,
        `environment`, the mean `score`, its `stderr`, `episodes`, their
        mean `steps`, `actions` (`greedy` or `sampled`), and the scenario's `game`, `scale_low`, `scale_high` and
        `lower_is_better`. If the study allows failures, `failed` counts them. Each of the scenarios' `metrics` has
        its mean.

    Raises:
        UserError: for a mistake in the study.
        CampaignError: if cells failed in play. The others are written, and are the error's `result`.

    Example:
        >>> import gymnasium, mgce_ray
        >>> study = {
        ...     "episodes": 20,
        ...     "scenarios": {"pole": {"game": lambda: gymnasium.make("CartPole-v1")}},
        ...     "strategies": {"steady": lambda seen: (seen[:, 2] + seen[:, 3] > 0).astype(int), "dice": "random"},
        ... }
        >>> scores = mgce_ray.rollout(study, "runs/pole", workers=1)
        >>> scores[["strategy", "episodes"]].assign(balances=scores["score"] > 400)
          strategy  episodes  balances
        0   steady        20      True
        1     dice        20     False
    """
    check_workers(workers)
    with CampaignJob(study, out, workers, address) as job, tracked(wandb, "rollout", job.settings):
        job.campaign.want(job.campaign.cells)
        job.play("Playing")
        scores = job.write_scores()
        if (job.folder / "predictions.csv").is_file():
            log.warning("The folder's model and report are from an earlier `mgce run`. Run that again to renew them.")
        job.raise_failures(scores)
    return scores
