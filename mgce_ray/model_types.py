"""What type checkers know of a model whose kind is found only when it is loaded, or connected to.

No object has these classes. They offer the methods of both built-in kinds, so a call of the other kind's method passes
the check and fails when it runs. With `kind=`, `load_model` and `connect` return the exact class.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, overload

import pandas as pd

from mgce_ray.battles.army_text import Army
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.remote_model import RemoteModel
from mgce_ray.tables.table_files import TableSource


class ModelMethods(Protocol):
    """The methods that loaded and served models share."""

    def profile(self, *, scores: TableSource | None = None) -> pd.DataFrame: ...

    @overload
    def predict(self, *, trials: TableSource | None = None, scores: TableSource | None = None) -> pd.DataFrame: ...

    @overload
    def predict(self, battles: TableSource, *, terrain: str | None = None) -> pd.DataFrame: ...

    @overload
    def predict(self, *, a: Army, b: Army, terrain: str | None = None) -> pd.DataFrame: ...

    def plan(
        self,
        *,
        budget: int | None = None,
        trials: TableSource | None = None,
        environment: str | None = None,
        probes: int | None = None,
    ) -> pd.DataFrame: ...

    def counter(
        self,
        enemy: Army | Sequence[Army],
        *,
        budget: float | None = None,
        costs: Mapping[str, float] | None = None,
        allow: Sequence[str] | None = None,
        max_squads: int | None = None,
        own: Army | None = None,
        terrain: str | None = None,
        top: int = 5,
    ) -> pd.DataFrame: ...


class LoadedModel(Model, ModelMethods):
    """The result of `load_model`. It is a `Model`, so the public functions accept it."""


class ConnectedModel(RemoteModel, ModelMethods):
    """The result of `connect`."""
