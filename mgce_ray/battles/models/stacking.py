"""Stacking: training a model's members, and weighting them by their out-of-fold predictions."""

from collections import Counter

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.catalog import PlannedMember
from mgce_ray.battles.models.metrics import log_loss
from mgce_ray.battles.models.predictor import Predictor
from mgce_ray.common.hashing import derive_seed
from mgce_ray.fitting.fit_loop import FitJob, Fitter

MAX_TRAINING_BATTLES = 1_000_000  # for one member, to bound time and memory; in a larger log each draws a sample
RIDGE = 0.05  # on the summed log loss; it keeps the weights finite when the outcomes are separable
MIN_WEIGHT = 1e-3  # above 0, so that even a useless predictor keeps its ranking of the battles


def train_members(
    predictors: list[Predictor], battles: Battles, training_rows: list[np.ndarray], fitter: Fitter, seed: int
) -> None:
    """Train each predictor on its rows of `battles`. The networks go to `fitter` together, to run in parallel."""
    rng, results = np.random.default_rng(seed), []
    for index, (predictor, rows) in enumerate(zip(predictors, training_rows, strict=True)):
        if len(rows) > MAX_TRAINING_BATTLES:
            rows = rng.choice(rows, MAX_TRAINING_BATTLES, replace=False)
        results.append(predictor.learn(battles[rows], derive_seed(seed, index)))
    jobs = [result for result in results if isinstance(result, FitJob)]
    network_weights = iter(fitter(jobs) if jobs else ())
    for predictor, result in zip(predictors, results, strict=True):
        predictor.load(next(network_weights) if isinstance(result, FitJob) else result)


def fit_blend(
    plan: list[PlannedMember], predictors: list[Predictor], battles: Battles, fold: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Each member's weight, and the blend's out-of-fold log odds for `battles`.

    It is a non-negative logistic regression, with one weight per predictor name that its members share equally.
    """
    members_per_name = Counter(member.predictor_name for member in plan)
    names = list(members_per_name)
    out_of_fold = np.zeros((len(battles), len(names)))
    for member, predictor in zip(plan, predictors, strict=True):
        rows = fold == member.held_out_fold
        out_of_fold[rows, names.index(member.predictor_name)] += predictor.logits(battles[rows]) / plan.count(member)
    scale = np.sqrt(np.square(out_of_fold).mean(0)) + 1e-9

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, ridge = out_of_fold / scale @ weights, RIDGE / len(battles)
        gradient = (expit(logits) - battles.outcome) @ out_of_fold / scale / len(battles)
        return log_loss(logits, battles.outcome) + ridge * weights @ weights, gradient + 2 * ridge * weights

    weights = minimize(loss_and_gradient, np.ones(len(names)), jac=True, bounds=[(MIN_WEIGHT, None)] * len(names)).x
    weights = weights / scale
    member_weights = [float(weights[names.index(name)]) / members_per_name[name] for name, _ in plan]
    return member_weights, out_of_fold @ weights
