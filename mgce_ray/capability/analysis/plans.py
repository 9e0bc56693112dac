"""Spending episodes where they teach most."""

import numpy as np
import pandas as pd
from scipy.linalg import blas

from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.gp.shift_prior import PRIOR_NOISE
from mgce_ray.capability.gp.shift_scores import Shift
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.common.threads import one_blas_thread

GROUP_CELLS = 400  # a larger table is planned in random groups of this many
# A few episodes in one cell show its noise, and even out the luck of the starts, better than as many in several.
LEAST_EPISODES = 4
PROBE_CANDIDATES = 2000
PROBED_SHARE = 0.2


def trial_plan(model: Mgce, budget: int, environment: str | None = None) -> pd.DataFrame:
    """strategy, scenario, episodes and first_episode, for a new environment or a known one's further trials."""
    dataset = model.dataset
    cells, tried = Cells.where(dataset.wanted(environment or "")), dataset.cells_in(environment or "")
    if isinstance(model, MgceGp):
        shift = model.shifts.get(environment or "") or Shift(model.ground, tried)
        groups = np.array_split(np.random.default_rng(0).permutation(len(cells.i)), -(-len(cells.i) // GROUP_CELLS))
        episodes, least = np.zeros(len(cells.i), int), min(LEAST_EPISODES, dataset.episodes)
        with one_blas_thread():
            for rows, share in zip(groups, _even(budget, len(groups)), strict=True):
                if share:
                    own = cells.take(rows)
                    episodes[rows] = _allot(shift.covariance(own), _episode_variance(model)[own], share, least)
    else:  # the paper's way
        cells = cells.take(cells.i == dataset.strategies.index(model.anchor()))
        episodes = _even(budget, len(cells.i))
    # On the same few starts, all strategies would be lucky or unlucky together.
    stride = max(dataset.episodes // len(dataset.strategies), 1)
    first = np.arange(len(dataset.strategies))[:, None] * stride + np.zeros(len(dataset.scenarios), int)
    first[tried["i"], tried["j"]] += tried["episodes"]
    names = {"strategy": pd.Index(dataset.strategies)[cells.i], "scenario": pd.Index(dataset.scenarios)[cells.j]}
    plan = pd.DataFrame(names | {"episodes": episodes, "first_episode": first[cells]})
    return plan[episodes > 0].reset_index(drop=True)


def probe_plan(model: MgceGp, probes: int | None = None, budget: int | None = None) -> pd.DataFrame:
    """scenario and episodes: where a new strategy shows most about itself. By default a fifth of the scenarios."""
    dataset, count = model.dataset, len(model.dataset.scenarios)
    probes = min(probes or max(round(PROBED_SHARE * count), 1), count, PROBE_CANDIDATES, budget or count)
    episodes = _even(budget or probes * dataset.episodes, probes)
    j = np.sort(np.random.default_rng(0).permutation(count)[:PROBE_CANDIDATES])
    noise = model.ground.episode_variance is not None and _episode_variance(model).mean(0)[j] / episodes[0]
    with one_blas_thread():
        chosen = _allot(model.newcomers.between(j, j), noise + np.zeros(len(j)), probes, 1, once=True)
    return pd.DataFrame({"scenario": pd.Index(dataset.scenarios)[j[chosen > 0]], "episodes": episodes})


def _episode_variance(model: MgceGp) -> np.ndarray:
    known = model.ground.episode_variance
    return np.broadcast_to(PRIOR_NOISE**2, model.measured.shape) if known is None else known.mean(0)


def _allot(covariance: np.ndarray, noise: np.ndarray, budget: int, least: int, once: bool = False) -> np.ndarray:
    """Time and again, the next few episodes go to the cell where they cut the summed variance most."""
    covariance, episodes = np.asfortranarray(covariance), np.zeros(len(noise), int)
    for step in _even(budget, min(-(-budget // least), 4 * len(noise))):
        measured = covariance.diagonal() + noise / step + 1e-12
        gains = np.einsum("ab,ab->b", covariance, covariance) / measured
        best = np.where(once & (episodes > 0), -1, gains).argmax()
        column = covariance[:, best].copy()
        covariance = blas.dger(-1 / measured[best], column, column, a=covariance, overwrite_a=True)
        episodes[best] += step
    return episodes


def _even(total: int, parts: int) -> np.ndarray:
    """Parts that differ by at most 1, with the larger ones spread out."""
    return np.diff([total * n // parts for n in range(parts + 1)])[::-1]
