"""`check`: what would fail in a study, and how long the rest will take."""

import pandas as pd

from mgce_ray.api.shared_options import check_workers
from mgce_ray.common.log import log
from mgce_ray.core.study_file import StudySource, study_label
from mgce_ray.distributed.workers import CampaignWorkers
from mgce_ray.rollouts.campaign_messages import set_aside_note
from mgce_ray.workflows.campaign_job import load_campaign
from mgce_ray.workflows.time_estimate import checked_pairings


def check(study: StudySource, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Validate a study, and play a little of every pairing of strategy, scenario and environment.

    Args:
        study: a YAML file, the name of a bundled study, or a dict of the same shape.
        workers: how many actors play. By default one for each CPU.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.

    Returns:
        One row per pairing: `strategy`, `scenario`, `environment`, `status` (`ok` or `fails`), the `seconds` of one
        core that all its episodes will take, and a `note`.

    Raises:
        UserError: for a mistake in the study.

    Example:
        >>> import mgce_ray
        >>> study = {"scenarios": {"pole": {"game": "gymnasium:CartPole-v1"}}, "strategies": {"dice": "random"}}
        >>> mgce_ray.check(study, workers=1)[["strategy", "scenario", "status"]]
          strategy scenario status
        0     dice     pole     ok
    """
    check_workers(workers)
    campaign = load_campaign(study)
    with CampaignWorkers(campaign, workers, address) as players:
        pairings = checked_pairings(campaign, players, study_label(study), is_timed=True)
    if note := set_aside_note(campaign.set_aside):
        log.warning("%s", note)
    return pairings
