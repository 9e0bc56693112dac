"""How well predicted log odds match the outcomes: AUC, accuracy, log loss, calibration, and beating chance."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from mgce_ray.battles.battle_arrays import Battles

RELIABILITY_BINS = 10
SIGNAL_FALSE_ALARMS = 0.01  # the share of logs of pure chance that are taken to have a signal


def losses(logits: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - outcome * logits


def log_loss(logits: np.ndarray, outcome: np.ndarray) -> float:
    return float(np.mean(losses(logits, outcome)))


def reliability(logits: np.ndarray, outcome: np.ndarray) -> pd.DataFrame:
    """Equal-width bins of the predicted chance, with the share of their battles that side A won."""
    rows = pd.DataFrame({"predicted": expit(logits), "won": outcome})
    bins = rows.groupby(np.minimum(rows["predicted"] * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int))
    return bins.mean().assign(battles=bins.size()).reset_index(drop=True)


def as_logged(logits: np.ndarray, battles: Battles) -> tuple[np.ndarray, np.ndarray]:
    """The log odds and outcomes of the log's side A. A battle without seats counts once from each side."""
    sign = np.concatenate([np.where(battles.seat < 0, -1, 1), np.where(battles.seat > 0, 1, -1)])
    return sign * np.tile(logits, 2), 0.5 + sign * (np.tile(battles.outcome, 2) - 0.5)


def evaluate(logits: np.ndarray, battles: Battles) -> dict[str, float]:
    """Metrics over all battles, and the AUC on each terrain. Draws count only in log loss and calibration."""
    (logits, outcome), terrain = as_logged(logits, battles), np.tile(battles.terrain, 2)
    bins, is_decided = reliability(logits, outcome), outcome != 0.5
    metrics = {
        "auc": _auc(logits[is_decided], outcome[is_decided]),
        "accuracy": (pd.Series(np.sign(logits * (2 * outcome - 1))[is_decided]).mean() + 1) / 2,
        "log_loss": log_loss(logits, outcome),
        "calibration_error": np.average((bins["predicted"] - bins["won"]).abs(), weights=bins["battles"]),
    }
    for index, name in enumerate(battles.vocabulary.terrains):
        if name:
            rows = is_decided & (terrain == index)
            metrics[f"auc_{name}"] = _auc(logits[rows], outcome[rows])
    return {"battles": len(battles), **{name: float(value) for name, value in metrics.items() if np.isfinite(value)}}


def beats_chance(logits: np.ndarray, without_units: np.ndarray, outcome: np.ndarray) -> bool:
    """Whether held-out `logits` say more than those of a model `without_units`, by a score test.

    Under cross-validation any two battles each help to predict the other, which doubles the score's variance.
    """
    scores = (logits - without_units) * (outcome - expit(without_units))
    return bool(scores.sum() > ndtri(1 - SIGNAL_FALSE_ALARMS) * np.sqrt(2 * scores @ scores))


def _auc(logits: np.ndarray, outcome: np.ndarray) -> float:
    """The Mann-Whitney statistic."""
    wins, won = outcome.sum(), outcome == 1
    if not 0 < wins < len(outcome):
        return np.nan
    return (pd.Series(logits).rank()[won].mean() - (wins + 1) / 2) / (len(outcome) - wins)
