"""Plans of where to spend episodes: trials in a shift, and probes of a new strategy."""

import math

import numpy as np
import pandas as pd
from scipy.linalg import blas

from mgce_ray.capability.ability_protocols import ShiftBelief, methods_for
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.common.threads import one_blas_thread

EVERYWHERE = 2  # episodes that each cell gets, if the budget allows: the fewest that show its noise
NOISE_POWER = 2 / 3  # episodes in proportion to this power of the noise give the least mean absolute error
GROUP_CELLS = 400  # a larger table is planned in random groups of this many, since planning takes cubic time
# A few episodes in one cell show its noise, and even out the luck of the starts, better than as many in several.
MIN_EPISODES = 4
STEPS_PER_CELL = 4  # a large budget is handed out in no more steps than this, for speed
PROBE_CANDIDATES = 2000  # of more scenarios, a random sample is considered
DEFAULT_PROBED_SHARE = 0.2


def trial_plan(model: CapabilityModel, budget: int, environment: str | None = None) -> pd.DataFrame:
    """strategy, scenario, episodes and first_episode, for a new environment or a known one's further trials."""
    dataset, environment = model.dataset, environment or ""
    cells, tried = Cells.where(dataset.wanted(environment)), dataset.cells_in(environment)
    played = np.zeros((len(dataset.strategies), len(dataset.scenarios)), int)
    played[tried["i"], tried["j"]] = tried["episodes"]
    if model.can(Ability.JOINT_SHIFT_POSTERIOR):
        belief = methods_for(model, Ability.JOINT_SHIFT_POSTERIOR).shift_posterior(environment)
        if played[cells].sum() + budget >= EVERYWHERE * len(cells.i):
            episodes = _by_noise(belief.episode_noise(cells)[1], played[cells], budget, dataset.episodes)
        else:
            episodes = _by_posterior(belief, cells, budget, min(MIN_EPISODES, dataset.episodes))
    else:  # as in the paper, one anchor strategy plays every scenario
        anchor = methods_for(model, Ability.TRIAL_PLANS).anchor()
        cells = cells.take(cells.i == dataset.strategies.index(anchor))
        episodes = _split_evenly(budget, len(cells.i))
    # Each strategy begins at another episode. On the same few starts, all would be lucky or unlucky together.
    stride = max(dataset.episodes // len(dataset.strategies), 1)
    first = np.arange(len(dataset.strategies))[:, None] * stride + played
    names = {"strategy": pd.Index(dataset.strategies)[cells.i], "scenario": pd.Index(dataset.scenarios)[cells.j]}
    plan = pd.DataFrame(names | {"episodes": episodes, "first_episode": first[cells]})
    return plan[episodes > 0].reset_index(drop=True)


def probe_plan(model: CapabilityModel, probes: int | None = None, budget: int | None = None) -> pd.DataFrame:
    """scenario and episodes: where a new strategy shows most about itself. By default a fifth of the scenarios."""
    dataset, count = model.dataset, len(model.dataset.scenarios)
    probes = min(probes or max(round(DEFAULT_PROBED_SHARE * count), 1), count, PROBE_CANDIDATES, budget or count)
    episodes = _split_evenly(budget or probes * dataset.episodes, probes)
    j = np.sort(np.random.default_rng(0).permutation(count)[:PROBE_CANDIDATES])
    with one_blas_thread():
        covariance, episode_variance = methods_for(model, Ability.NEW_STRATEGIES).probe_prior(j)
        chosen = _allot_greedily(covariance, episode_variance / episodes[0], probes, 1, once=True)
    return pd.DataFrame({"scenario": pd.Index(dataset.scenarios)[j[chosen > 0]], "episodes": episodes})


def _by_noise(noise: np.ndarray, played: np.ndarray, budget: int, enough: int) -> np.ndarray:
    """Each cell's further episodes. None gets over `enough` in all while another has fewer."""
    total, weight = played.sum() + budget, (noise / noise.max()).clip(1e-6) ** NOISE_POWER
    fewest = EVERYWHERE if np.maximum(played, EVERYWHERE).sum() <= total else 0
    most = max(enough, math.ceil(total / len(played)), fewest)

    def wanted(log_scale: float) -> np.ndarray:
        return np.maximum(np.clip(np.exp(log_scale) * weight, fewest, most) - played, 0)

    low, high = -30.0, math.log(most / weight.min()) + 1
    for _ in range(60):
        low, high = (middle, high) if wanted(middle := (low + high) / 2).sum() < budget else (low, middle)
    shares = wanted(high).cumsum()
    return np.diff(np.round(shares * budget / shares[-1]).astype(int), prepend=0)


def _by_posterior(belief: ShiftBelief, cells: Cells, budget: int, step: int) -> np.ndarray:
    """Each cell's episodes, where the budget does not reach all cells."""
    count = len(cells.i)
    groups = np.array_split(np.random.default_rng(0).permutation(count), math.ceil(count / GROUP_CELLS))
    episodes = np.zeros(count, int)
    with one_blas_thread():
        for rows, share in zip(groups, _split_evenly(budget, len(groups)), strict=True):
            if share:
                group = cells.take(rows)
                episodes[rows] = _allot_greedily(
                    belief.covariance(group), belief.episode_noise(group)[0] ** 2, share, step
                )
    return episodes


def _allot_greedily(
    covariance: np.ndarray, noise: np.ndarray, budget: int, min_step: int, once: bool = False
) -> np.ndarray:
    """Greedy A-optimal design: each step's episodes go to the cell where they cut the summed variance most."""
    covariance, episodes = np.asfortranarray(covariance), np.zeros(len(noise), int)
    for step in _split_evenly(budget, min(math.ceil(budget / min_step), STEPS_PER_CELL * len(noise))):
        observation_variance = covariance.diagonal() + noise / step + 1e-12
        gains = np.einsum("ab,ab->b", covariance, covariance) / observation_variance
        best = np.where(once & (episodes > 0), -1, gains).argmax()
        column = covariance[:, best].copy()
        covariance = blas.dger(-1 / observation_variance[best], column, column, a=covariance, overwrite_a=True)
        episodes[best] += step
    return episodes


def _split_evenly(total: int, parts: int) -> np.ndarray:
    """Parts that differ by at most 1, with the larger ones spread out."""
    return np.diff([total * n // parts for n in range(parts + 1)])[::-1]
