"""The battle models by name, and which predictors each one blends.

To add a model, subclass `ArrayPredictor` or `NetworkPredictor` in a new file, and add a row to `PREDICTORS`.
"""

from typing import NamedTuple

import pandas as pd

from mgce_ray.battles.models import (
    attrition,
    classic_baselines,
    massne,
    network_baselines,
    squad_network,
    statistics_predictors,
)
from mgce_ray.battles.models.predictor import Predictor, PredictorConfig
from mgce_ray.battles.models.unit_statistics import UnitStatistics
from mgce_ray.battles.units import require_columns
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.fitting.fit_loop import seeded

DEFAULT, EFFECTS, SQUARE_LAW = "ensemble", "effects", "square-law"
# Model folders store these names.
PREDICTORS: dict[str, type[Predictor]] = {
    SQUARE_LAW: classic_baselines.SquareLaw,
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
    "statistics-boosting": statistics_predictors.StatisticsBoosting,
    "statistics-network": statistics_predictors.StatisticsNetwork,
}
NAMES = [EFFECTS, *PREDICTORS, DEFAULT]
# Parts of the default, which `compare` leaves out unless asked.
ENSEMBLE_PARTS = (
    SQUARE_LAW,
    "attrition",
    "deep-attrition",
    "squad-network",
    "statistics-boosting",
    "statistics-network",
)

TINY_LOG = 3000  # battles; below it, one held-out tenth is too little to calibrate on
SMALL_LOG = 25_000  # battles; below it, the ensemble is cheap enough to train on every fold
LARGE_LOG_HELD_OUT = 3000  # battles, which are enough to fit the blend's few weights
CROSS_FIT_FOLDS, HOLD_OUT_FOLDS = 5, 10
MAX_PAIRED_UNITS = 500  # types, for a predictor with a [unit, unit] table
# Statistics are worth learning from where there are many types, and each has fought too little to be known by name.
MIN_TYPES_FOR_STATISTICS, BATTLES_TO_KNOW_A_SQUAD = 25, 1000


class PlannedMember(NamedTuple):
    name: str  # of its predictor
    held_out_fold: int


class Plan(NamedTuple):
    """How many folds a log is cut into, which of them are ever held out, and the members to train."""

    folds: int
    held_out: range
    members: list[PlannedMember]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(member.name for member in self.members))


def plan_members(name: str, battles: int, config: PredictorConfig, *, has_squads: bool, is_varied: bool) -> Plan:
    """The plan for the model `name`, on a log of so many `battles`. One that `is_varied` has many matchups.

    A small log is cross-fitted: every fold is held out by some members, so each battle serves both to train the
    members and to fit the blend. In a large log, all members hold out fold 0.
    """
    if name in PREDICTORS:
        check_model(name, config.units, len(config.vocabulary.units))
        return _cross_fitted([name]) if battles < TINY_LOG else Plan(HOLD_OUT_FOLDS, range(1), [PlannedMember(name, 0)])
    types, is_small, names = len(config.vocabulary.units), battles < SMALL_LOG, []
    if name == DEFAULT and is_varied:
        if has_squads and types <= MAX_PAIRED_UNITS:
            networks = ["deep-attrition"] * 2 + ["squad-network"] * 2 + ["attrition"] * 2
            names += [*(["deep-attrition", "attrition"] if is_small else networks), "logistic"]
        is_known_by_name = has_squads and battles > BATTLES_TO_KNOW_A_SQUAD * types
        if config.statistics.columns and types >= MIN_TYPES_FOR_STATISTICS and not is_known_by_name:
            names += ["statistics-boosting", *["statistics-network"] * (1 if is_small else 4)]
    if is_small:
        return _cross_fitted(names)
    return Plan(max(HOLD_OUT_FOLDS, battles // LARGE_LOG_HELD_OUT), range(1), [PlannedMember(n, 0) for n in names])


def check_model(name: str, units: pd.DataFrame | None, types: int) -> None:
    """Refuse a model that cannot be fitted with this table of `units`, or to so many unit `types`."""
    predictor = PREDICTORS.get(name, Predictor)
    require_columns(units, predictor.unit_columns, f"the model {name}")
    if predictor.needs_statistics and not UnitStatistics.of(units).columns:
        raise UserError(f"the model {name} needs a table of the units' statistics. Give one with {argument('units')}.")
    if predictor.has_pair_tables and types > MAX_PAIRED_UNITS:
        raise UserError(
            f"the model {name} takes {MAX_PAIRED_UNITS} unit types at most, and the log has {types:,}. Use {DEFAULT}."
        )


def new_predictor(name: str, config: PredictorConfig, seed: int) -> Predictor:
    with seeded(seed):
        return PREDICTORS[name](config)


def _cross_fitted(names: list[str]) -> Plan:
    folds = range(CROSS_FIT_FOLDS)
    return Plan(len(folds), folds, [PlannedMember(name, fold) for name in names for fold in folds])
