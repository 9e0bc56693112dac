"""Which episodes a run's report replays."""

import json

import pandas as pd

from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.replays import RANKS, ranked_episode
from mgce_ray.rollouts.schedule import run_each
from mgce_ray.tables.score_tables import BASE, CELL, more_is_better
from mgce_ray.workflows.campaign_job import CampaignJob

MOST_STEPS = 10_000


def record_replays(job: CampaignJob, scores: pd.DataFrame) -> None:
    """Draw two episodes of each built-in game's leading strategy, by the `scores`, into the `job`'s folder.

    They are the median episode of its median scenario, and the worst episode of its worst scenario.
    """
    is_drawable = scores["game"].isin(list(BUILT_IN)) & (scores["steps"] < MOST_STEPS)
    base = scores[is_drawable & (scores["environment"] == BASE)]
    cells, chosen = {cell.key: cell for cell in job.campaign.cells}, []
    base = base.assign(
        merit=more_is_better(base["score"], base["lower_is_better"]),
        scored_by=[cells[key].scenario.spec.score for key in base[CELL].itertuples(index=False, name=None)],
    )
    for _, game in base.groupby("game"):
        comparable = game[game["scored_by"] == game["scored_by"].mode()[0]]  # other scores are in other units
        leader = comparable.groupby("scenario")["merit"].rank().groupby(comparable["strategy"]).mean().idxmax()
        scenarios = comparable[comparable["strategy"] == leader].sort_values("merit")["scenario"]
        for rank in ("typical", "worst"):
            cell = cells[leader, scenarios.iloc[int(RANKS[rank] * len(scenarios))], BASE]
            chosen.append((rank, cell, int(ranked_episode(job.episodes_of(cell.key), cell, rank)["seed"])))
    drawn = run_each(job.workers, "draw", chosen, lambda episode: episode[0])
    (job.folder / "replays.json").write(json.dumps([episode for episode in drawn if not isinstance(episode, Failure)]))
