"""`rollout`: every cell of a study."""

import pandas as pd

from mgce_ray.api.arguments import check_workers
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.tracking import tracked
from mgce_ray.workflows.campaign_job import CampaignJob


def rollout(
    study: PathLike, out: PathLike, *, workers: int | None = None, address: str | None = None, wandb: str | None = None
) -> pd.DataFrame:
    """Play every cell that the folder `out` does not hold yet, and return the scores.

    If any cell failed, writes the rest and raises `CampaignError`, which holds the `result`.
    """
    check_workers(workers)
    with CampaignJob(study, out, workers, address) as job, tracked(wandb, "rollout", job.settings):
        with job.rounds() as play:
            job.campaign.want(job.campaign.cells)
            play("Playing")
        scores = job.write_scores()
        if (job.folder / "predictions.csv").is_file():
            log.warning("The folder's model and report are an earlier `mgce run`'s. Run that again to renew them.")
        job.raise_failures(scores)
    return scores
