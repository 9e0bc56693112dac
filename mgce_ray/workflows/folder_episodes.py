"""A run folder's episodes, by strategy, run and step."""

import pandas as pd

from mgce_ray.core.study_file import load_play_study
from mgce_ray.core.training_runs import by_run
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.score_tables import CELL


def folder_episodes(folder: RunFolder) -> pd.DataFrame:
    episodes = EpisodeStore(folder / "episodes").read([*CELL, "episode"])
    return by_run(episodes, load_play_study(folder / "study.yaml"))
