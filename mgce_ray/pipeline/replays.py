"""Which episodes a run's report replays."""

import json

import pandas as pd

from mgce_ray.core.scores import BASE, CELL, more_is_better
from mgce_ray.distributed.bundles import Bundle
from mgce_ray.distributed.tasks import spread_streams
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.pipeline.campaigns import CampaignJob
from mgce_ray.rollouts.replays import replay

MOST_STEPS = 10_000


def record_replays(job: CampaignJob, scores: pd.DataFrame) -> None:
    """For each built-in game, of its leading strategy: a median episode of its median scenario, and the worst episode
    of its worst scenario.
    """
    base = scores[
        (scores["environment"] == BASE) & scores["game"].isin(list(BUILT_IN)) & (scores["steps"] < MOST_STEPS)
    ]
    base = base.assign(merit=more_is_better(base["score"], base["lower_is_better"]))
    cells, chosen = {cell.key: cell for cell in job.campaign.cells}, []
    for _, own in base.groupby("game"):
        kinds = pd.Series(
            [cells[key].scenario.spec.score for key in zip(*(own[c] for c in CELL), strict=True)], own.index
        )
        own = own[kinds == kinds.mode()[0]]  # other scores are in other units
        leader = own.groupby("scenario")["merit"].rank().groupby(own["strategy"]).mean().idxmax()
        played = own[own["strategy"] == leader].sort_values("merit")
        for kind, place in (("typical", 0.5), ("worst", 0)):
            cell = cells[leader, played["scenario"].iloc[int(place * len(played))], BASE]
            episodes = job.episodes_of(cell.key).sort_values(
                ["score", "episode"], ascending=not cell.scenario.spec.lower_is_better
            )
            chosen.append((kind, cell, int(episodes["seed"].iloc[int(place * len(episodes))])))
    bundle, resources = Bundle.of(job.campaign.study.root, job.campaign.files), job.campaign.study.resources
    found = list(
        spread_streams(
            lambda which: (replay(kind, cell, seed, bundle.enter()) for kind, cell, seed in which),
            [(chosen,)],
            1,
            resources,
        )
    )
    (job.folder / "replays.json").write(json.dumps(found))
