"""The battle models by name, and which predictors each one blends.

To add a model, subclass `ArrayPredictor` or `NetworkPredictor` in a new file, and add a row to `PREDICTORS`.
"""

from typing import NamedTuple

from mgce_ray.battles.models import attrition, classic_baselines, massne, network_baselines, squad_network
from mgce_ray.battles.models.predictor import Predictor

DEFAULT = "ensemble"
# Model folders store these names.
PREDICTORS: dict[str, type[Predictor]] = {
    "ltd2": classic_baselines.Ltd2,
    "lanchester": classic_baselines.Lanchester,
    "bradley-terry": network_baselines.BradleyTerry,
    "logistic": classic_baselines.Logistic,
    "trueskill": classic_baselines.TrueSkill,
    "hoi": network_baselines.Hoi,
    "neuralac": massne.NeuralAc,
    "battlenet": network_baselines.BattleNet,
    "basic-massne": massne.BasicMassne,
    "massne": massne.Massne,
    "boosting": classic_baselines.Boosting,
    "attrition": attrition.Attrition,
    "deep-attrition": attrition.DeepAttrition,
    "squad-network": squad_network.SquadNetwork,
}
NAMES = [*PREDICTORS, DEFAULT]
ENSEMBLE_NETWORKS = ("attrition", "deep-attrition", "squad-network")  # `compare` leaves them out unless asked

TINY_LOG = 3000  # battles; below it, one held-out tenth is too little to calibrate on
SMALL_LOG = 25_000  # battles; below it, the ensemble is cheap enough to train on every fold
LARGE_LOG_HELD_OUT = 3000  # battles, which are enough to fit the blend's few weights
CROSS_FIT_FOLDS, HOLD_OUT_FOLDS = 5, 10


class PlannedMember(NamedTuple):
    predictor_name: str
    held_out_fold: int


def plan_members(name: str, battles: int) -> tuple[int, list[PlannedMember]]:
    """How many folds a log of this size is cut into, and the members of the model `name`.

    A small log is cross-fitted: every fold is held out by some members, so each battle serves both to train the
    members and to fit the blend. In a large log, all members hold out fold 0.
    """
    if name != DEFAULT:
        return _cross_fitted([name]) if battles < TINY_LOG else (HOLD_OUT_FOLDS, [PlannedMember(name, 0)])
    if battles < SMALL_LOG:
        return _cross_fitted(["deep-attrition", "attrition", "logistic"])
    names = ["deep-attrition"] * 2 + ["squad-network"] * 2 + ["attrition"] * 4 + ["logistic"]
    return max(HOLD_OUT_FOLDS, battles // LARGE_LOG_HELD_OUT), [PlannedMember(member, 0) for member in names]


def _cross_fitted(names: list[str]) -> tuple[int, list[PlannedMember]]:
    return CROSS_FIT_FOLDS, [PlannedMember(name, fold) for name in names for fold in range(CROSS_FIT_FOLDS)]
