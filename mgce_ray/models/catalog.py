"""The models by name, and loading any of them."""

from typing import TypeVar

from mgce_ray.core.errors import UserError, naming, suggest
from mgce_ray.core.model_folder import StoredModel, read_model
from mgce_ray.core.storage import PathLike, locate
from mgce_ray.models.battles.model import BattleModel
from mgce_ray.models.battles.recipes import NAMES
from mgce_ray.models.capability import CapabilityModel
from mgce_ray.models.diagnosis import DIAGNOSES
from mgce_ray.models.hybrid import Hybrid
from mgce_ray.models.mgce import Mgce
from mgce_ray.models.model import Model
from mgce_ray.models.trivial import TRIVIAL

_KINDS: list[type[CapabilityModel]] = [Hybrid, Mgce, *DIAGNOSES, *TRIVIAL]
CAPABILITY_MODELS = {kind.name: kind for kind in _KINDS}
M = TypeVar("M")


def choose(name: str, models: dict[str, M]) -> M:
    if name not in models:
        raise UserError(f"--model: there is no model {name!r}. {suggest(name, models)}")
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
        raise UserError(f"the {model.name} model cannot give {what}. Fit the default model, {Hybrid.name}, instead.")
    return model


def load_battle_model(source: Model | PathLike) -> BattleModel:
    if not isinstance(model := load_model(source), BattleModel):
        raise UserError(f"{source}: this is a capability model. Fit a battle model with `mgce battle fit`.")
    return model
