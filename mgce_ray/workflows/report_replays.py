"""Which episodes a run's report replays."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mgce_ray.core.cells import Cell
from mgce_ray.core.study import Study
from mgce_ray.distributed.study_bundle import Bundle
from mgce_ray.distributed.tasks import stream_tasks
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.rollouts.replays import RANKS, drawn_episode, ranked_episode
from mgce_ray.rollouts.stage import Stage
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
    study = job.campaign.study
    drawn = list(stream_tasks(_draw, [(study, job.bundle, chosen)], 1, study.resources)) if chosen else []
    (job.folder / "replays.json").write(json.dumps(drawn))


def _draw(study: Study, bundle: Bundle, chosen: list[tuple[str, Cell, int]]) -> Iterator[dict[str, Any]]:
    stage = Stage(study.model_copy(update={"root": bundle.enter()}), bundle.snapshots())
    for kind, cell, seed in chosen:
        yield drawn_episode(stage, kind, cell, seed)
