"""`episodes`: a run folder's episodes as a table."""

import pandas as pd

from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike
from mgce_ray.rollouts.episode_store import EpisodeStore
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.workflows.folder_episodes import folder_episodes


def episodes(run: PathLike) -> pd.DataFrame:
    """Read every episode of a run folder.

    Args:
        run: a folder that `rollout` or `run` wrote.

    Returns:
        One row per episode: `strategy`, its `run` and `step` if the study has any, `scenario`, `environment`, the
        `shard` that it is stored in, its number `episode`, `seed`, `score`, `return`, `steps`, `success`, which is
        missing if the game does not report it, and a column for each of the scenarios' `metrics`.

    Example:
        >>> import mgce_ray
        >>> study = {"episodes": 3, "scenarios": {"chase": {"game": "pursuit"}}, "strategies": {"naive": "naive"}}
        >>> _ = mgce_ray.rollout(study, "runs/chase", workers=1)
        >>> mgce_ray.episodes("runs/chase")[["strategy", "scenario", "episode"]]
          strategy scenario  episode
        0    naive    chase        0
        1    naive    chase        1
        2    naive    chase        2
    """
    folder = RunFolder.at(run)
    if not folder.exists() or not EpisodeStore(folder / "episodes").has_episodes():
        raise UserError(f"{folder.root}: there are no episodes here. Give a folder that `rollout` or `run` wrote.")
    return folder_episodes(folder)
