"""`check`: what would fail in a study, and how long the rest will take."""

import pandas as pd

from mgce_ray.api.arguments import check_workers
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.distributed.actor_pool import ActorPool
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.rollouts.campaign_messages import set_aside_note
from mgce_ray.rollouts.player import Player
from mgce_ray.workflows.campaign_job import bundle_of, checked_pairings, load_campaign


def check(study: PathLike, *, workers: int | None = None, address: str | None = None) -> pd.DataFrame:
    """Validate a study and play a little of every pairing of strategy, scenario and environment.

    Returns one row per pairing: its `status`, the `seconds` of one core that it will take, and a `note`.
    Raises `UserError` for a mistake in the study.
    """
    check_workers(workers)
    campaign = load_campaign(study)
    with ray_session(address, workers), ActorPool(Player, campaign.study, bundle_of(campaign), workers) as pool:
        pairings = checked_pairings(campaign, pool, study)
    if note := set_aside_note(campaign.set_aside):
        log.warning("%s", note)
    return pairings
