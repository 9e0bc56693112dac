"""The units that a model answers for: those that fought, as they were or changed, and new ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mgce_ray.battles.armies import Armies
from mgce_ray.battles.battle_arrays import Battles, mixed
from mgce_ray.battles.models.data_coverage import DataCoverage
from mgce_ray.battles.models.effects import independent_deviations
from mgce_ray.battles.models.unit_statistics import UnitStatistics


@dataclass(frozen=True)
class Roster:
    """Each array has an entry for every unit. Those of the log come first.

    Attributes:
        names: of the units.
        table: their costs and statistics, as they now are; None if no table was given.
        statistics: how that becomes features.
        coverage: where the log had data.
        stand_in: the unit of the log that plays it, for predictors that know units by name.
        scale: how many of its stand-in one of it is worth.
        error: the standard deviation in log odds, beyond the model's own, of an army that has only it.
    """

    names: list[str]
    table: pd.DataFrame | None
    statistics: UnitStatistics
    coverage: DataCoverage
    stand_in: np.ndarray
    scale: np.ndarray
    error: np.ndarray

    @classmethod
    def as_fought(
        cls, names: list[str], table: pd.DataFrame | None, statistics: UnitStatistics, coverage: DataCoverage
    ) -> "Roster":
        count = len(names)
        return cls(names, table, statistics, coverage, np.arange(count), np.ones(count), np.zeros(count))

    @cached_property
    def features(self) -> np.ndarray:
        """[unit, feature]"""
        return np.zeros((len(self.names), 0)) if self.table is None else self.statistics.features(self.table)

    def with_stand_ins(self, battles: Battles) -> Battles:
        """The `battles`, with only units of the log, as they were then."""
        if not self._has_stand_in[battles.units].any():
            return battles
        armies = Armies(self.stand_in[battles.units], battles.counts * self.scale[battles.units]).tidy()
        return replace(battles, units=armies.units, counts=armies.counts)

    def deviations(self, battles: Battles) -> np.ndarray | float:
        """[battle, DRAWS]: of the log odds, for each unit's `error` times its share of its army."""
        if not (error := self.error[battles.units]).any():
            return 0.0
        values = self.coverage.unit_value[battles.units] * battles.counts
        signed = error * values / np.maximum(values.sum(2, keepdims=True), 1e-12) * [[1], [-1]]
        return np.einsum("bsq,bsqd->bd", signed, independent_deviations(mixed(battles.units.astype(np.uint64) + 1)))

    def outside(self, battles: Battles) -> np.ndarray:
        """[battle]: whether the log had nothing like it."""
        return self.coverage.outside(battles) | (self.error[battles.units] * battles.counts).any(axis=(1, 2))

    @cached_property
    def _has_stand_in(self) -> np.ndarray:
        return (self.stand_in != np.arange(len(self.names))) | (self.scale != 1)
