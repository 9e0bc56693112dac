"""Which `VecNormalize` statistics a Stable-Baselines3 model was trained under, if any."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import NO_STATISTICS
from mgce_ray.games.space_batches import leaves
from mgce_ray.policies.checkpoints.rl_zoo import ZooRun
from mgce_ray.policies.checkpoints.sb3_files import statistics_beside
from mgce_ray.policies.checkpoints.sb3_models import last_observations
from mgce_ray.policies.observation_statistics import Statistics, read_statistics

# A model's last observation is predicted with and without the statistics. The better prediction decides only if the
# other's error is this many times larger.
CLEAR_MARGIN = 4


def training_statistics(model: BaseAlgorithm, path: Path, run: ZooRun | None, named: str | None) -> Statistics | None:
    """The statistics to play with.

    Args:
        model: as loaded from `path`.
        path: its zip file.
        run: the RL Zoo run that it belongs to.
        named: the strategy's `statistics`, which decides if it is given.
    """
    if named is not None:
        return None if named == NO_STATISTICS else read_statistics(Path(named))
    was_normalised = run.normalises if run else _was_normalised(model)
    nearby = statistics_beside(path, run)
    if nearby is None and was_normalised:
        raise UserError(
            "it was trained under VecNormalize, and its statistics are not beside it. Name their file with "
            f"`statistics`, or write `statistics: {NO_STATISTICS}` if observations were not normalised."
        )
    if nearby is None or was_normalised is False:
        return None
    statistics = read_statistics(nearby.path)
    return statistics if was_normalised or nearby.is_certain or _explains_last_step(statistics, model) else None


def _was_normalised(model: BaseAlgorithm) -> bool | None:
    """Whether training normalised observations, or None if the file does not show it."""
    raw, processed = last_observations(model)
    if not isinstance(model, OffPolicyAlgorithm):  # on-policy models keep a raw observation only under VecNormalize
        if raw is None and processed is None:  # untrained
            return None
        return raw is not None
    # Off-policy models always keep one. Without VecNormalize it is the previous step's, so the two differ anyway.
    if raw is None or processed is None:
        return None
    return any(_is_transformed(*leaf) for leaf in leaves(model.observation_space, raw, processed)) or None


def _is_transformed(leaf: Any, raw: np.ndarray, processed: np.ndarray) -> bool:
    """Whether `processed` could not be the game's next observation after `raw`."""
    if not isinstance(leaf, spaces.Box):
        return False
    if raw.shape != processed.shape or (processed.dtype == np.float32 and np.float32 not in (raw.dtype, leaf.dtype)):
        return True
    raw_inside, processed_inside = (((leaf.low <= values) & (values <= leaf.high)).all() for values in (raw, processed))
    return bool(raw_inside and not processed_inside)


def _explains_last_step(statistics: Statistics, model: BaseAlgorithm) -> bool:
    """Whether `statistics` turn an off-policy model's last raw observation into the one that its policy saw."""
    raw, processed = last_observations(model)
    space = model.observation_space
    if raw is None or processed is None or not statistics.parts:  # untrained, so there is only the folder to go by
        return True
    if not statistics.fits(space):
        return False
    error_with, error_without = (
        sum(np.abs(a.astype(float) - b).sum() for _, a, b in leaves(space, guess, processed))
        for guess in (statistics(raw), raw)
    )
    if max(error_with, error_without) <= CLEAR_MARGIN * min(error_with, error_without):
        raise UserError(
            f"{statistics.name} lies beside it, and nothing shows whether it was trained with them. "
            f"Name that file with `statistics`, or write `statistics: {NO_STATISTICS}`."
        )
    return error_with < error_without
