"""What battle models share: the held-out split, validation, and queries without a terrain."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from mgce_ray.core.battles import Battles, Vocabulary
from mgce_ray.core.errors import UserError
from mgce_ray.core.hashing import digest
from mgce_ray.models.model import Model

MIN_BATTLES = 50
MAX_UNIT_TYPES = 500
MAX_TERRAINS = 100


class BattleModel(Model):
    vocabulary: Vocabulary
    largest: np.ndarray  # each unit's largest squad in the battles that the model learnt from

    @abstractmethod
    def logits(self, battles: Battles) -> np.ndarray:
        """The log odds that side A wins."""

    def win_chance(self, battles: Battles) -> np.ndarray:
        """A battle without a terrain gets the mean over the terrains."""
        chance, named = np.zeros(len(battles)), battles.terrain >= 0
        chance[named] = expit(self.logits(battles[named]))
        anywhere, terrains = battles[~named], len(self.vocabulary.terrains)
        for terrain in range(terrains if len(anywhere) else 0):
            chance[~named] += expit(self.logits(replace(anywhere, terrain=np.full(len(anywhere), terrain)))) / terrains
        present = np.asarray(battles.counts.any(axis=2))
        return np.where(present.all(axis=1), chance, 0.5 + 0.5 * present[:, 0] - 0.5 * present[:, 1])

    def outside_data(self, battles: Battles) -> np.ndarray:
        """Whether a squad is larger than any of its unit that the model learnt from."""
        return np.asarray((battles.counts > self.largest[battles.units]).any(axis=(1, 2)))


def check_log(battles: Battles, source: str) -> None:
    for count, what, limit in (
        (len(battles.vocabulary.units), "unit types", MAX_UNIT_TYPES),
        (len(battles.vocabulary.terrains), "terrains", MAX_TERRAINS),
    ):
        if count > limit:
            raise UserError(f"{source}: {count:,} {what} is over the limit of {limit}. Merge the rare ones.")
    if len(battles) < MIN_BATTLES:
        raise UserError(f"{source}: {len(battles)} battles are too few to learn from. Give at least {MIN_BATTLES}.")
    if not battles.vocabulary.units:
        raise UserError(f"{source}: every army is empty. Write each squad as unit=count.")


def canonical(battles: Battles) -> Battles:
    """The same log whichever way its rows are ordered and its sides are named."""
    keys = battles.army_keys()
    battles = battles.swapped((keys[:, 0] > keys[:, 1]) | ((keys[:, 0] == keys[:, 1]) & (battles.outcome < 0.5)))
    return battles[np.lexsort((battles.outcome, battles.terrain, keys.max(1), keys.min(1)))]


def folds(battles: Battles, count: int) -> np.ndarray:
    """Each battle's fold. Rematches of a pair of armies, on either side or any terrain, share one."""
    pairs = pd.util.hash_array(battles.army_keys().sum(axis=1))
    return np.unique(pairs, return_inverse=True)[1] % count


def log_hash(battles: Battles) -> str:
    arrays = (battles.units, battles.counts, battles.terrain, battles.outcome)
    return digest(vars(battles.vocabulary), *(array.tobytes() for array in arrays))


def assess(logits: np.ndarray, battles: Battles) -> dict[str, Any]:
    """Figures for all battles, and the AUC on each terrain."""
    figures = _figures(logits, battles.outcome)
    by_terrain = {
        name: _figures(logits[battles.terrain == n], battles.outcome[battles.terrain == n]).get("auc")
        for n, name in enumerate(battles.vocabulary.terrains)
        if name
    }
    return figures | {f"auc_{name}": auc for name, auc in by_terrain.items() if auc is not None}


def log_loss(logits: np.ndarray, outcome: np.ndarray) -> float:
    return float(np.mean(np.logaddexp(0, logits) - outcome * logits))


def _figures(logits: np.ndarray, outcome: np.ndarray) -> dict[str, Any]:
    from sklearn.metrics import roc_auc_score  # slow to import, and only fits need it

    margin = (logits * (2 * outcome - 1))[outcome != 0.5]
    if not len(margin):
        return {"battles": len(outcome)}
    # Every battle counts from both sides, so which one the log calls A does not matter.
    auc = roc_auc_score(np.repeat([1, 0], len(margin)), np.concatenate([margin, -margin]))
    accuracy = (np.sign(margin).mean() + 1) / 2
    return {
        "battles": len(outcome),
        "auc": float(auc),
        "accuracy": float(accuracy),
        "log_loss": log_loss(logits, outcome),
    }
