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
from mgce_ray.policies.checkpoints.formats import statistics_beside
from mgce_ray.policies.checkpoints.rl_zoo import ZooRun
from mgce_ray.policies.observation_statistics import Statistics, read_statistics

# One explanation of a model's last observation is accepted if the other's error is this many times larger.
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
    was_normalised, found = run.normalises if run else _was_normalised(model), statistics_beside(path, run)
    if found is None and was_normalised:
        raise UserError(
            "it was trained under VecNormalize, and its statistics are not beside it. Name their file with "
            f"`statistics`, or write `statistics: {NO_STATISTICS}` if observations were not normalised."
        )
    if found is None or was_normalised is False:
        return None
    statistics = read_statistics(found.file)
    return statistics if was_normalised or found.is_its_own or _explains_last_step(statistics, model) else None


def _was_normalised(model: BaseAlgorithm) -> bool | None:
    """None where the file fits either answer."""
    raw, seen = model._last_original_obs, model._last_obs
    if not isinstance(model, OffPolicyAlgorithm):  # these keep a raw observation only under VecNormalize
        return True if raw is not None else None if seen is None else False
    # The others keep one in any case: the step before's without VecNormalize, so a mere difference shows nothing.
    if raw is None or seen is None:
        return None
    return any(_is_transformed(*leaf) for leaf in leaves(model.observation_space, raw, seen)) or None


def _is_transformed(leaf: Any, raw: np.ndarray, seen: np.ndarray) -> bool:
    """Whether `seen` could not be the game's next observation after `raw`."""
    if not isinstance(leaf, spaces.Box):
        return False
    if raw.shape != seen.shape or (seen.dtype == np.float32 and np.float32 not in (raw.dtype, leaf.dtype)):
        return True
    raw_inside, seen_inside = (((leaf.low <= values) & (values <= leaf.high)).all() for values in (raw, seen))
    return bool(raw_inside and not seen_inside)


def _explains_last_step(statistics: Statistics, model: BaseAlgorithm) -> bool:
    """Under its own statistics, an off-policy model's last observation is its raw one normalised."""
    raw, seen, space = model._last_original_obs, model._last_obs, model.observation_space
    if raw is None or seen is None or not statistics.parts:  # untrained, so there is only the folder to go by
        return True
    if not statistics.fits(space):
        return False
    with_them, without = (
        sum(np.abs(a.astype(float) - b).sum() for _, a, b in leaves(space, guess, seen))
        for guess in (statistics(raw), raw)
    )
    if max(with_them, without) <= CLEAR_MARGIN * min(with_them, without):
        raise UserError(
            f"{statistics.name} lies beside it, and nothing shows whether it was trained with them. "
            f"Name that file with `statistics`, or write `statistics: {NO_STATISTICS}`."
        )
    return with_them < without
