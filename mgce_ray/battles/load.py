"""Loading a battle model."""

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_kinds import load_model


def load_battle_model(source: Model | PathLike) -> BattleModel:
    """`source` itself, or the model in that model folder or run folder. Another kind of model is refused."""
    return load_model(source, kind="battle")
