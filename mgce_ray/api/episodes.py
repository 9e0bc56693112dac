"""`episodes`: a run folder's episodes as a table."""

import pandas as pd

from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.score_tables import CELL


def episodes(run: PathLike) -> pd.DataFrame:
    """Every episode of a run folder, one a row."""
    folder = RunFolder.at(run)
    if not folder.exists() or not EpisodeStore(folder / "episodes").has_episodes():
        raise UserError(f"{folder.root}: there are no episodes here. Give a folder that `rollout` or `run` wrote.")
    return EpisodeStore(folder / "episodes").read([*CELL, "episode"])
