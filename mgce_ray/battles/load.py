"""Loading a battle model."""

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_kinds import load_model


def load_battle_model(source: Model | PathLike) -> BattleModel:
    if not isinstance(model := load_model(source), BattleModel):
        raise UserError(f"{source}: this is a capability model. Fit a battle model with `mgce battle fit`.")
    return model
