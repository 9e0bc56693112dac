"""A run folder's episodes, and tables of their metrics, by strategy, run and step."""

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.storage import Location
from mgce_ray.core.study import Checkpoint
from mgce_ray.core.study_yaml import parse_yaml
from mgce_ray.core.training_runs import by_run, checkpoint_table
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.scenario_descriptions import read_descriptions
from mgce_ray.tables.score_tables import CELL
from mgce_ray.tables.table_files import TableSource, column_key, read_table

_NOT_METRICS = [*CELL, "run", "step", "shard", "episode", "seed"]
_SHARES = ("success", "speed")  # which lie between 0 and 1


def folder_checkpoints(folder: RunFolder) -> pd.DataFrame:
    """As `checkpoints`. The study is only parsed, so the files that it names need not be at hand."""
    strategies = parse_yaml(folder / "study.yaml")["strategies"]
    return checkpoint_table(
        {name: s.get("checkpoint") and Checkpoint(**s["checkpoint"]) for name, s in strategies.items()}
    )


def folder_episodes(folder: RunFolder, store: str = "episodes") -> pd.DataFrame:
    return by_run(EpisodeStore(folder / store).read([*CELL, "episode"]), folder_checkpoints(folder))


def scores_file(folder: RunFolder) -> Location:
    if not (file := folder / "scores.csv").is_file():
        raise UserError(f"{folder.root}: it has no results yet. Use `mgce run` on it; no episode is played twice.")
    return file


def is_own_score(folder: RunFolder, metric: str) -> bool:
    """Whether all of the folder's scenarios take this `metric` as their score, whose bounds and direction are known."""
    described = read_descriptions(file) if (file := folder / "scenarios.csv").is_file() else []
    return {column_key(str(row.parameters.get("scored_by", ""))) for row in described} == {column_key(metric)}


def folder_scores(folder: RunFolder, score: str) -> TableSource:
    """The table to read the `score` from: `scores.csv`, or for another metric one that is made from the episodes."""
    file = scores_file(folder)
    if column_key(score) == "score" or not EpisodeStore(folder / "episodes").has_episodes():
        return file
    scored = read_table(file, CELL, "scores").cells
    table = metric_means(with_metric(folder_episodes(folder), score), score)
    return table.merge(scored[[*CELL, "game"]].drop_duplicates())  # a cell that failed has episodes, but no score


def with_metric(episodes: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The `episodes` that have the `metric`, with that as their `score`."""
    metrics = {column_key(name): name for name in episodes.columns.drop(_NOT_METRICS, errors="ignore")}
    values = episodes[metrics[key]].astype("Float64").astype(float) if (key := column_key(metric)) in metrics else None
    if values is None or values.isna().all():
        known = [name for name in metrics.values() if episodes[name].notna().any()]
        raise UserError(f"{argument('score', metric)}: the episodes have no such metric. {suggest(metric, known)}")
    if key == "success":  # as for `score: success`, an episode that does not report it has none
        values = values.mask(values.isna() & values.notna().groupby(episodes["scenario"]).transform("any"), 0)
    return episodes.assign(score=values)[values.notna()]


def metric_means(episodes: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A score table of the episodes' `score`, under the name `metric`."""
    keys = [name for name in (*CELL, "run", "step") if name in episodes]
    table = episodes.groupby(keys, sort=False, dropna=False)["score"].agg(["mean", "sem", "size"])
    table = table.set_axis([metric, "stderr", "episodes"], axis=1).reset_index()
    return table.assign(scale_low=0, scale_high=1) if metric in _SHARES else table
