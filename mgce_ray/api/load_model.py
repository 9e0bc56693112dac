"""`load_model`: a stored model of any kind."""

from typing import TYPE_CHECKING, Literal, overload

from mgce_ray.common.storage import PathLike
from mgce_ray.fitting import model_kinds
from mgce_ray.fitting.model import Model

if TYPE_CHECKING:
    from mgce_ray.battles.models.battle_model import BattleModel
    from mgce_ray.capability.model import CapabilityModel
    from mgce_ray.model_types import LoadedModel


@overload
def load_model(source: Model | PathLike, *, kind: None = None) -> "LoadedModel": ...
@overload
def load_model(source: Model | PathLike, *, kind: Literal["capability"]) -> "CapabilityModel": ...
@overload
def load_model(source: Model | PathLike, *, kind: Literal["battle"]) -> "BattleModel": ...
@overload
def load_model(source: Model | PathLike, *, kind: str) -> Model: ...
def load_model(source: Model | PathLike, *, kind: str | None = None) -> Model:
    """Read a model folder, or the model of a run folder.

    Args:
        source: the folder, as a path or a URI such as `s3://bucket/model`. A model is returned as it is.
        kind: `capability` or `battle`, to refuse a model of another kind. Type checkers then know the exact class.

    Returns:
        The model. A capability model has `profile`, `predict` and `plan`; a battle model has `predict` and `counter`.
        Both have `name`, `version`, `validation` and `save`.

    Raises:
        UserError: the folder holds no model, a damaged one, one from a newer release, or one of another `kind`.

    Example:
        >>> import mgce_ray
        >>> from mgce_ray.datasets import make_scores
        >>> fitted = mgce_ray.fit(make_scores(strategies=4, scenarios=6).scores, "skills", model="delta")
        >>> model = mgce_ray.load_model("skills")
        >>> model.name, model.version == fitted.version, len(model.predict())
        ('delta', True, 24)
    """
    return model_kinds.load_model(source, kind)
