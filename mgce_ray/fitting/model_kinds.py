"""The models by name, and loading any of them."""

from typing import TypeVar

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.catalog import NAMES
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.naive_baselines import NAIVE_BASELINES
from mgce_ray.capability.psychometric_baselines import PSYCHOMETRIC_BASELINES
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming, suggest
from mgce_ray.common.storage import PathLike, locate
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import StoredModel, read_model

_KINDS: list[type[CapabilityModel]] = [MgceGp, Mgce, *PSYCHOMETRIC_BASELINES, *NAIVE_BASELINES]
CAPABILITY_MODELS = {kind.name: kind for kind in _KINDS}
M = TypeVar("M")


def choose(name: str, models: dict[str, M]) -> M:
    if name not in models:
        raise UserError(f"{argument('model')}: there is no model {name!r}. {suggest(name, models)}")
    return models[name]


def load_model(source: Model | PathLike) -> Model:
    """Read a model folder, or the model of a run folder."""
    if isinstance(source, Model):
        return source
    stored = read_model(source)
    with naming(locate(source)):
        return from_stored(stored)


def from_stored(stored: StoredModel) -> Model:
    kinds: dict[str, type[Model]] = {**CAPABILITY_MODELS, **dict.fromkeys(NAMES, BattleModel)}
    if stored.model not in kinds:
        raise UserError(f"this release does not know the model {stored.model!r}. Upgrade mgce-ray.")
    model = kinds[stored.model].from_stored(stored)
    vars(model)["version"] = stored.version  # hashing it all again would take as long as loading
    return model


def load_capability_model(source: Model | PathLike) -> CapabilityModel:
    if not isinstance(model := load_model(source), CapabilityModel):
        raise UserError(f"{source}: this is a battle model. Use the `mgce battle` commands.")
    return model


def offering(model: CapabilityModel, kind: type[M], what: str) -> M:
    """The model, if it is of the `kind` that can give `what`."""
    if not isinstance(model, kind):
        raise UserError(f"the {model.name} model cannot give {what}. Fit the default model, {MgceGp.name}, instead.")
    return model


def load_battle_model(source: Model | PathLike) -> BattleModel:
    if not isinstance(model := load_model(source), BattleModel):
        raise UserError(f"{source}: this is a capability model. Fit a battle model with `mgce battle fit`.")
    return model
