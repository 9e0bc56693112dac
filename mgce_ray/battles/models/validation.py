"""Splitting a log, and judging log odds against outcomes."""

import numpy as np
import pandas as pd
from scipy.special import expit

from mgce_ray.battles.battle_arrays import Battles


def canonical(battles: Battles) -> Battles:
    """The same log whichever way its rows are ordered and its sides are named."""
    keys = battles.army_keys()
    battles = battles.swapped((keys[:, 0] > keys[:, 1]) | ((keys[:, 0] == keys[:, 1]) & (battles.outcome < 0.5)))
    return battles[np.lexsort((battles.outcome, battles.terrain, keys.max(1), keys.min(1)))]


def folds(battles: Battles, count: int, salt: int = 0) -> np.ndarray:
    """Each battle's fold. Rematches of a pair of armies, on either side or any terrain, share one."""
    pairs = pd.util.hash_array(battles.army_keys().sum(axis=1) + np.uint64(salt))
    return np.unique(pairs, return_inverse=True)[1] % count


def log_loss(logits: np.ndarray, outcome: np.ndarray) -> float:
    return float(np.mean(np.logaddexp(0, logits) - outcome * logits))


def reliability(logits: np.ndarray, outcome: np.ndarray) -> pd.DataFrame:
    """Ten equal-width bins of the predicted chance, with the share of their battles that side A won."""
    rows = pd.DataFrame({"predicted": expit(logits), "won": outcome})
    bins = rows.groupby(np.minimum(rows["predicted"] * 10, 9).astype(int))
    return bins.mean().assign(battles=bins.size()).reset_index(drop=True)


def assess(logits: np.ndarray, battles: Battles) -> dict[str, float]:
    """Figures for all battles, and the AUC on each terrain. Draws count only in log loss and calibration."""
    bins = reliability(logits, battles.outcome)
    margins = np.where(battles.outcome == 0.5, np.nan, logits * (2 * battles.outcome - 1))
    figures = {
        "battles": len(battles),
        "auc": _auc(margins),
        "accuracy": (pd.Series(np.sign(margins)).mean() + 1) / 2,
        "log_loss": log_loss(logits, battles.outcome),
        "calibration_error": np.average((bins["predicted"] - bins["won"]).abs(), weights=bins["battles"]),
    }
    figures |= {
        f"auc_{name}": _auc(margins[battles.terrain == n]) for n, name in enumerate(battles.vocabulary.terrains) if name
    }
    return {name: value if name == "battles" else float(value) for name, value in figures.items() if np.isfinite(value)}


def side_bias(chances: np.ndarray, outcome: np.ndarray) -> dict[str, float] | None:
    """How often side A `won`, and how often its armies were `expected` to, if the two clearly differ."""
    excess = outcome - chances
    if abs(excess.mean()) < max(0.02, 4 * excess.std() / np.sqrt(len(excess))):
        return None
    return {"won": float(outcome.mean()), "expected": float(chances.mean())}


def _auc(margins: np.ndarray) -> float:
    """Every battle counts from both sides, so which one the log calls A does not matter."""
    from sklearn.metrics import roc_auc_score  # slow to import, and only fits need it

    margins = margins[~np.isnan(margins)]
    return (
        roc_auc_score(np.repeat([1, 0], len(margins)), np.concatenate([margins, -margins])) if len(margins) else np.nan
    )
