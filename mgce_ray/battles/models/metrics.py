"""How well predicted log odds match the outcomes: AUC, accuracy, log loss, calibration and side bias."""

import numpy as np
import pandas as pd
from scipy.special import expit

from mgce_ray.battles.battle_arrays import Battles

RELIABILITY_BINS = 10
# Side A's excess of wins is reported once it is both large enough to matter and too large to be chance.
MIN_SIDE_BIAS, SIDE_BIAS_STANDARD_ERRORS = 0.02, 4


def log_loss(logits: np.ndarray, outcome: np.ndarray) -> float:
    return float(np.mean(np.logaddexp(0, logits) - outcome * logits))


def reliability(logits: np.ndarray, outcome: np.ndarray) -> pd.DataFrame:
    """Equal-width bins of the predicted chance, with the share of their battles that side A won."""
    rows = pd.DataFrame({"predicted": expit(logits), "won": outcome})
    bins = rows.groupby(np.minimum(rows["predicted"] * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int))
    return bins.mean().assign(battles=bins.size()).reset_index(drop=True)


def evaluate(logits: np.ndarray, battles: Battles) -> dict[str, float]:
    """Metrics over all battles, and the AUC on each terrain. Draws count only in log loss and calibration."""
    bins = reliability(logits, battles.outcome)
    margins = np.where(battles.outcome == 0.5, np.nan, logits * (2 * battles.outcome - 1))
    metrics = {
        "auc": _auc(margins),
        "accuracy": (pd.Series(np.sign(margins)).mean() + 1) / 2,
        "log_loss": log_loss(logits, battles.outcome),
        "calibration_error": np.average((bins["predicted"] - bins["won"]).abs(), weights=bins["battles"]),
    }
    for index, terrain in enumerate(battles.vocabulary.terrains):
        if terrain:
            metrics[f"auc_{terrain}"] = _auc(margins[battles.terrain == index])
    return {"battles": len(battles), **{name: float(value) for name, value in metrics.items() if np.isfinite(value)}}


def side_bias(chances: np.ndarray, outcome: np.ndarray) -> dict[str, float] | None:
    """How often side A `won`, and how often its armies were `expected` to, if the two clearly differ."""
    excess = outcome - chances
    if abs(excess.mean()) < max(MIN_SIDE_BIAS, SIDE_BIAS_STANDARD_ERRORS * excess.std() / np.sqrt(len(excess))):
        return None
    return {"won": float(outcome.mean()), "expected": float(chances.mean())}


def _auc(margins: np.ndarray) -> float:
    """From the winners' log odds. Every battle counts from both sides, so which one the log calls A does not matter."""
    from sklearn.metrics import roc_auc_score  # slow to import, and only fits need it

    margins = margins[~np.isnan(margins)]
    if not len(margins):
        return np.nan
    return roc_auc_score(np.repeat([1, 0], len(margins)), np.concatenate([margins, -margins]))
