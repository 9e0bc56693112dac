"""The battle models by name: which predictors each blends."""

from mgce_ray.battles.models import classic_baselines as classics
from mgce_ray.battles.models import massne, squad_networks
from mgce_ray.battles.models import network_baselines as simple_networks
from mgce_ray.battles.models.predictor import Predictor

DEFAULT = "ensemble"
PREDICTORS: dict[str, type[Predictor]] = {
    "ltd2": classics.Ltd2,
    "lanchester": classics.Lanchester,
    "bradley-terry": simple_networks.BradleyTerry,
    "logistic": classics.Logistic,
    "trueskill": classics.TrueSkill,
    "hoi": simple_networks.Hoi,
    "neuralac": massne.NeuralAc,
    "battlenet": simple_networks.BattleNet,
    "basic-massne": massne.BasicMassne,
    "massne": massne.Massne,
    "boosting": classics.Boosting,
    "attrition": squad_networks.Attrition,
    "deep-attrition": squad_networks.DeepAttrition,
    "squad-network": squad_networks.SquadNetwork,
}
NAMES = [*PREDICTORS, DEFAULT]
PARTS = ("attrition", "deep-attrition", "squad-network")  # of the default; `compare` leaves them out unless asked

TINY_LOG, SMALL_LOG = 3000, 25_000
MOST_HELD_OUT = 3000


def recipe(name: str, battles: int) -> tuple[int, list[tuple[str, int]]]:
    """How many folds the log is cut into, and each member's predictor and the fold that it leaves out.

    In a small log every fold has members of its own, so that all battles both teach and judge the blend.
    """
    if name != DEFAULT:  # a tenth of a tiny log is too little to calibrate on
        return (10, [(name, 0)]) if battles >= TINY_LOG else (5, [(name, fold) for fold in range(5)])
    if battles < SMALL_LOG:
        return 5, [(kind, fold) for kind in ("deep-attrition", "attrition", "logistic") for fold in range(5)]
    kinds = ["deep-attrition"] * 2 + ["squad-network"] * 2 + ["attrition"] * 4 + ["logistic"]
    return max(10, battles // MOST_HELD_OUT), [(kind, 0) for kind in kinds]
