"""Battle models as a kind of model: their classes by name, and their report."""

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.catalog import NAMES
from mgce_ray.fitting.model_kinds import ModelKind


def report_page(title: str, model: BattleModel) -> str:
    from mgce_ray.battles.report.page import battle_page  # loading a model should not import Plotly

    return battle_page(title, model)


KIND = ModelKind(BattleModel, dict.fromkeys(NAMES, BattleModel), report_page)
