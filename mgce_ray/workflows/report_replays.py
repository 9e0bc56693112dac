"""Which episodes a run's report replays."""

import itertools
import json
from typing import Any

import pandas as pd

from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.core.cells import Cell, Key
from mgce_ray.core.training_runs import checkpoints
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.replays import RANKS, Episode, ranked_episode
from mgce_ray.rollouts.schedule import run_each
from mgce_ray.tables.score_tables import BASE, CELL, more_is_better
from mgce_ray.workflows.campaign_job import CampaignJob

MOST_STEPS = 10_000
MOST_FILMS = 12


def record_replays(job: CampaignJob, scores: pd.DataFrame) -> None:
    """Write the episodes that the report shows into the `job`'s folder. `strategy` in the `scores` names entrants."""
    cells, entrants = {cell.key: cell for cell in job.campaign.cells}, checkpoints(job.campaign.study)
    base = scores[(scores["environment"] == BASE) & (scores["steps"] < MOST_STEPS)]
    base = base[base["strategy"].isin(entrants.index[entrants["is_last"]])]
    base = base.assign(
        merit=more_is_better(base["score"], base["lower_is_better"]),
        declared=base["strategy"].map(entrants["strategy"]),
        scored_by=[(cells[key].scenario.spec.score, cells[key].scenario.spec.lower_is_better) for key in _keys(base)],
    )
    # Other scores than a game's most common one are in other units.
    games = {name: rows[rows["scored_by"].isin([rows["scored_by"].mode()[0]])] for name, rows in base.groupby("game")}
    drawn = _drawings(job, [rows for name, rows in games.items() if name in BUILT_IN], cells)
    filmed = _films(job, [rows for name, rows in games.items() if name not in BUILT_IN], cells)
    (job.folder / "replays.json").write(json.dumps(drawn + filmed))


def _drawings(job: CampaignJob, games: list[pd.DataFrame], cells: dict[Key, Cell]) -> list[dict[str, Any]]:
    """Of each game's leader: the median episode of its median scenario, and the worst of its worst."""
    chosen = []
    for scores in games:
        leader = _best_first(scores, "strategy")[0]
        scenarios = scores[scores["strategy"] == leader].sort_values("merit")["scenario"]
        for rank in ("typical", "worst"):
            cell = cells[leader, scenarios.iloc[int(RANKS[rank] * len(scenarios))], BASE]
            chosen.append((rank, cell, int(ranked_episode(job.episodes_of(cell.key), cell, rank)["seed"])))
    drawn = run_each(job.workers, "draw", chosen, lambda episode: episode[0])
    return [episode for episode in drawn if not isinstance(episode, Failure)]


def _films(job: CampaignJob, games: list[pd.DataFrame], cells: dict[Key, Cell]) -> list[dict[str, Any]]:
    """Each strategy's worst episode in each game, over its runs. The games take turns, leaders first."""
    by_game = [[_keys(s[s["declared"] == name]) for name in _best_first(s, "declared")[:MOST_FILMS]] for s in games]
    groups = [keys for turn in itertools.zip_longest(*by_game) for keys in turn if keys][:MOST_FILMS]
    if not groups:
        return []
    stored, episodes = EpisodeStore(job.folder / "episodes").of_cells([key for keys in groups for key in keys]), []
    for keys in groups:
        row = ranked_episode(stored.merge(pd.DataFrame(keys, columns=CELL)), cells[keys[0]], "worst")
        cell = cells[row["strategy"], row["scenario"], BASE]
        episodes.append(Episode.recorded(cell, row, job.campaign.summaries[row["shard"]].provenance))
    try:
        [films] = run_each(job.workers, "film", [episodes], lambda _: "films")  # one task, with one limit on its time
    except (UserError, EOFError, OSError) as error:  # no actor would start, or the guarding process itself died
        films = Failure(str(error))
    films = [films] * len(episodes) if isinstance(films, Failure) else films
    for cause in dict.fromkeys(film.cause for film in films if isinstance(film, Failure)):
        log.info("The report lacks a film: %s", cause)
    return [_about(e.shard.cell) | film for e, film in zip(episodes, films, strict=True) if isinstance(film, dict)]


def _about(cell: Cell) -> dict[str, Any]:
    entrant = cell.spec.checkpoint
    who = entrant.model_dump() if entrant else {"strategy": cell.strategy, "run": "", "step": None}
    return {"kind": "worst", **who, "scenario": cell.scenario.name}


def _best_first(scores: pd.DataFrame, column: str) -> list[str]:
    """The names in a `column`, by their mean rank over the scenarios."""
    ranks = scores.groupby("scenario")["merit"].rank().groupby(scores[column]).mean()
    return list(ranks.sort_values(ascending=False, kind="stable").index)


def _keys(scores: pd.DataFrame) -> list[Key]:
    return list(scores[CELL].itertuples(index=False, name=None))
