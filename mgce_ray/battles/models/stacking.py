"""Stacking: training a model's members, and weighting them by their out-of-fold predictions."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.catalog import Plan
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


def out_of_fold_logits(plan: Plan, member_logits: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """[battle, predictor name]: the mean of those members of each name that held the battle's `fold` out."""
    by_name = np.zeros((len(fold), len(plan.names)))
    for member, logits in zip(plan.members, member_logits, strict=True):
        by_name[:, plan.names.index(member.name)] += (
            logits * (fold == member.held_out_fold) / plan.members.count(member)
        )
    return by_name


def blend_weights(
    plan: Plan, by_name: np.ndarray, seat_logits: np.ndarray, outcome: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """Each member's weight, and the blend's log odds for the battles of `by_name`.

    It is a non-negative logistic regression, with one weight per predictor name that its members share equally. It
    allows for `seat_logits`, since a seat's edge would otherwise look like noise and flatten the weights.
    """
    columns = np.column_stack([by_name, seat_logits])
    scale = np.sqrt(np.square(columns).mean(0)) + 1e-9

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, ridge = columns / scale @ weights, RIDGE / len(outcome)
        gradient = (expit(logits) - outcome) @ columns / scale / len(outcome)
        return log_loss(logits, outcome) + ridge * weights @ weights, gradient + 2 * ridge * weights

    start = np.ones(columns.shape[1])
    weights = (minimize(loss_and_gradient, start, jac=True, bounds=[(MIN_WEIGHT, None)] * len(start)).x / scale)[:-1]
    names = [member.name for member in plan.members]
    return [float(weights[plan.names.index(name)]) / names.count(name) for name in names], by_name @ weights
