"""The models by name, and loading any of them."""

from typing import Any, TypeVar

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.catalog import NAMES
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming, suggest
from mgce_ray.common.storage import PathLike, locate
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import StoredModel, read_model

M = TypeVar("M")


def choose(name: str, models: dict[str, M]) -> M:
    if name not in models:
        raise UserError(f"{argument('model')}: there is no model {name!r}. {suggest(name, models)}")
    return models[name]


def load_model(source: Model | PathLike, kind: str | None = None) -> Any:
    """Read a model folder, or the model of a run folder. Given a `kind`, refuse a model of another."""
    if isinstance(source, Model):
        model = source
    else:
        stored = read_model(source)
        with naming(locate(source)):
            model = from_stored(stored)
    if kind == "battle" and not isinstance(model, BattleModel):
        raise UserError(f"{source}: this is a capability model. Fit a battle model with `mgce battle fit`.")
    if kind == "capability" and isinstance(model, BattleModel):
        raise UserError(f"{source}: this is a battle model. Use the `mgce battle` commands.")
    return model


def from_stored(stored: StoredModel) -> Model:
    from mgce_ray.capability.catalog import CAPABILITY_MODELS

    kinds: dict[str, type[Model]] = {**CAPABILITY_MODELS, **dict.fromkeys(NAMES, BattleModel)}
    if stored.model not in kinds:
        raise UserError(f"this release does not know the model {stored.model!r}. Upgrade mgce-ray.")
    model = kinds[stored.model].from_stored(stored)
    vars(model)["version"] = stored.version  # hashing it all again would take as long as loading
    return model
