"""What `run` returns."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from mgce_ray.battles.models.battle_model import BattleModel
    from mgce_ray.capability.mgce import Mgce


@dataclass(frozen=True)
class BattleRunResult:
    """The results of a study of battles.

    Attributes:
        battles: the simulated log.
        model: the battle model that was fitted to it.
        balance: what `battle.balance` gives for that model.
        report: the path of the HTML report.
        shifts: for each of the study's patches, the adapted model. Its `changes` say who gained and who lost.
    """

    battles: pd.DataFrame
    model: "BattleModel"
    balance: pd.DataFrame
    report: str
    shifts: dict[str, "BattleModel"]

    def _repr_html_(self) -> str:
        return _notebook_view(self.report, self.balance)


@dataclass(frozen=True)
class RunResult:
    """The results of a study of strategies.

    Attributes:
        scores: the cells that were played, as `rollout` gives them.
        predictions: every cell, played or not, as `predict` gives them.
        model: the capability model; None with fewer than three strategies.
        profile: what `profile` gives for that model.
        verification: with `verify`, each shift's `mae`, `share_of_range`, `noise`, `coverage` and number of `cells`.
        report: the path of the HTML report.
    """

    scores: pd.DataFrame
    predictions: pd.DataFrame
    model: "Mgce | None"
    profile: pd.DataFrame | None
    verification: pd.DataFrame | None
    report: str

    def _repr_html_(self) -> str:
        return _notebook_view(self.report, self.predictions if self.profile is None else self.profile)


def _notebook_view(report: str, table: pd.DataFrame) -> str:
    rows = table.to_html(index=False, max_rows=60, float_format="{:.3g}".format)
    return f"<p>Report: <code>{html.escape(report)}</code></p>{rows}"
