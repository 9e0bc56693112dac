"""The tables that `stats` gives, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from mgce_ray.statistics.aggregates import aggregate_scores
from mgce_ray.statistics.comparisons import differences, improvement
from mgce_ray.statistics.curves import cell_scores, learning_curves, performance_profiles, shift_changes
from mgce_ray.statistics.parameters import parameter_curves
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.statistics.tail_risk import tail_risk


@dataclass(frozen=True)
class Question:
    """The options of `stats` that only some tables use."""

    environment: str | None = None
    against: str | None = None
    threshold: float | None = None


class Table(NamedTuple):
    of: Callable[[RunScores, Question], pd.DataFrame]
    needs: str = ""  # what the scores lack, if it comes out empty


TABLES = {
    "aggregates": Table(
        lambda scores, asked: aggregate_scores(scores, asked.environment), "a scenario that strategies share"
    ),
    "pairs": Table(lambda scores, asked: improvement(scores, asked.environment, asked.against)),
    "differences": Table(lambda scores, asked: differences(scores, asked.environment, asked.against)),
    "profiles": Table(
        lambda scores, asked: performance_profiles(scores, asked.environment), "a scenario that strategies share"
    ),
    "learning": Table(lambda scores, asked: learning_curves(scores, asked.environment), "runs with several steps"),
    "parameters": Table(
        lambda scores, asked: parameter_curves(scores, asked.environment), "scenarios that differ in a parameter"
    ),
    "shifts": Table(lambda scores, asked: shift_changes(scores, asked.environment), "scores in a second environment"),
    "tails": Table(lambda scores, asked: tail_risk(scores, asked.environment, asked.threshold), "single episodes"),
    "cells": Table(lambda scores, asked: cell_scores(scores, asked.environment)),
}
