"""The table of the kinds of model, and loading a model of any of them.

To add a kind, write a package with the three parts that `KindRow` names, and add its row to `MODEL_KINDS`. Loading,
serving, the client and `report` all read that table.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming, suggest
from mgce_ray.common.storage import PathLike, locate
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import StoredModel, read_model

if TYPE_CHECKING:
    from mgce_ray.fitting.http_routes import HttpApi
    from mgce_ray.fitting.remote_model import RemoteModel

M = TypeVar("M")


@dataclass(frozen=True)
class ModelKind:
    """What loading and `report` need from a kind's package."""

    base_class: type  # of all its models; it may be abstract
    models: Mapping[str, type[Model]]  # by the name in a model's manifest
    report_page: Callable[[str, Any], str]  # from a title and a model to a page of HTML


@dataclass(frozen=True)
class KindRow:
    """Where a kind's parts are, as `module:name`. Each is imported on first use, so the client loads no model code."""

    definition: str  # a `ModelKind`
    http_api: str  # an `HttpApi`
    remote_class: str  # a subclass of `RemoteModel`, whose module imports neither Ray nor torch
    # Remedies for a model of the wrong kind: how to use the one that was given, or else how to fit the one expected.
    how_to_use: str = ""
    how_to_fit: str = ""

    def load_definition(self) -> ModelKind:
        return pkgutil.resolve_name(self.definition)

    def load_http_api(self) -> "HttpApi":
        return pkgutil.resolve_name(self.http_api)

    def load_remote_class(self) -> "type[RemoteModel]":
        return pkgutil.resolve_name(self.remote_class)


MODEL_KINDS = {
    "battle": KindRow(
        definition="mgce_ray.battles.kind:KIND",
        http_api="mgce_ray.battles.http_routes:HTTP_API",
        remote_class="mgce_ray.battles.remote:RemoteBattleModel",
        how_to_use="Use the `mgce battle` commands.",
        how_to_fit="Fit a battle model with `mgce battle fit`.",
    ),
    "capability": KindRow(
        definition="mgce_ray.capability.kind:KIND",
        http_api="mgce_ray.capability.http_routes:HTTP_API",
        remote_class="mgce_ray.capability.remote:RemoteCapabilityModel",
        how_to_fit="Fit a capability model with `mgce fit`.",
    ),
}


def choose(name: str, models: dict[str, M]) -> M:
    """The entry of `models` that the `model` argument names."""
    if name not in models:
        raise UserError(f"{argument('model')}: there is no model {name!r}. {suggest(name, models)}")
    return models[name]


def load_model(source: Model | PathLike, kind: str | None = None) -> Any:
    """Read a model folder, or the model of a run folder. Given a `kind`, refuse a model of any other."""
    if isinstance(source, Model):
        model = source
    else:
        stored = read_model(source)
        with naming(locate(source)):
            model = from_stored(stored)
    if kind is not None:
        require_kind(source, kind_of(model), kind)
    return model


def from_stored(stored: StoredModel) -> Model:
    for row in MODEL_KINDS.values():
        if model_class := row.load_definition().models.get(stored.model):
            model = model_class.from_stored(stored)
            vars(model)["version"] = stored.version  # hashing it all again would take as long as loading
            return model
    raise UserError(f"this release does not know the model {stored.model!r}. Upgrade mgce-ray.")


def kind_of(model: Model) -> str:
    for kind, row in MODEL_KINDS.items():
        if isinstance(model, row.load_definition().base_class):
            return kind
    raise TypeError(f"{type(model).__name__} belongs to no row of MODEL_KINDS.")


def require_kind(source: object, actual: str, expected: str) -> None:
    """Refuse the model at `source` unless its kind is the expected one."""
    if expected not in MODEL_KINDS:
        raise UserError(f"{argument('kind')}: there is no kind of model {expected!r}. {suggest(expected, MODEL_KINDS)}")
    if actual != expected:
        remedy = MODEL_KINDS[actual].how_to_use or MODEL_KINDS[expected].how_to_fit
        raise UserError(f"{source}: this is a {actual} model. {remedy}".rstrip())
