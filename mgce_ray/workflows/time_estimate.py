"""Checking a campaign before it plays, and saying how long it will take."""

import time

import pandas as pd

from mgce_ray.common.errors import naming
from mgce_ray.common.log import log
from mgce_ray.common.threads import command_seconds
from mgce_ray.core.cells import Key
from mgce_ray.distributed.workers import CampaignWorkers
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.rollouts.paces import Pace, samples, typical_pace, work_seconds
from mgce_ray.rollouts.schedule import run_each
from mgce_ray.rollouts.shards import Shard
from mgce_ray.tables.score_tables import CELL

GUESS = "no episode ended in the time allowed, so the time is a rough guess."


def checked_pairings(campaign: Campaign, workers: CampaignWorkers, label: str, is_timed: bool = False) -> pd.DataFrame:
    """Dry-run a campaign, and log how long it will take. Returns a row for each pairing, as `check` does.

    Args:
        campaign: what is to be played.
        workers: who plays.
        label: what messages call its study.
        is_timed: whether to time whole episodes of several variants. A dry run sees only a moment of the first.
    """
    start = time.monotonic() - command_seconds()
    with naming(label):
        pairings = campaign.check(workers).set_index(CELL)
    starting, has_ray, paces = time.monotonic() - start, workers.has_actors, campaign.paces
    shards = [shard for shard in campaign.unplayed() if shard.cell.pairing in paces]
    if is_timed:
        failing = set(pairings.index[pairings["status"] != "ok"])
        working = [shard for shard in shards if shard.cell.pairing not in failing]
        paces = paces | _timed_paces(working, campaign.study.episodes, workers)
    work = work_seconds(shards, paces)
    seconds, count = workers.seconds_for(sum(work.values()), len(shards), has_ray)
    log.info(
        "Checked %d pairings. Playing all that is left takes %s %s on %d worker(s), of which %s to start.",
        *(len(pairings), "about" if is_timed else "roughly", _duration(seconds + starting), count, _duration(starting)),
    )
    pairings.insert(1, "seconds", [work.get(pairing, float("nan")) for pairing in pairings.index])
    pairings["note"] = [note or (GUESS if paces[key].is_guess else "") for key, note in pairings["note"].items()]
    return pairings.reset_index()


def _timed_paces(shards: list[Shard], episodes: int, workers: CampaignWorkers) -> dict[Key, Pace]:
    chosen, found = samples(shards, episodes), dict[Key, list[Pace]]()
    paces = run_each(workers, "time", chosen, lambda s: s.shard.cell.pairing, lambda s: s.shard.cell.variant)
    for sample, pace in zip(chosen, paces, strict=True):
        if isinstance(pace, Pace):
            found.setdefault(sample.shard.cell.pairing, []).append(pace)
    return {pairing: typical_pace(sampled) for pairing, sampled in found.items()}


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
