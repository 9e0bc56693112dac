"""What type checkers know of a model whose kind is found only when it is loaded, or connected to.

No object has these classes. They offer the methods of both built-in kinds, so a call of the other kind's method passes
the check and fails when it runs. With `kind=`, `load_model` and `connect` return the exact class.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, overload

import pandas as pd

from mgce_ray.battles.army_text import Army
from mgce_ray.battles.context_columns import Context
from mgce_ray.battles.explanation import Explanation
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.remote_model import RemoteModel
from mgce_ray.tables.table_files import TableSource

Names = Sequence[str] | str


class ModelMethods(Protocol):
    """The methods that loaded and served models share."""

    def profile(self, *, scores: TableSource | None = None) -> pd.DataFrame: ...

    @overload
    def predict(self, *, trials: TableSource | None = None, scores: TableSource | None = None) -> pd.DataFrame: ...

    @overload
    def predict(
        self,
        battles: TableSource | None = None,
        *,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
        context: Context | None = None,
        units: TableSource | None = None,
    ) -> pd.DataFrame: ...

    @overload
    def plan(
        self,
        *,
        budget: int | None = None,
        trials: TableSource | None = None,
        environment: str | None = None,
        probes: int | None = None,
    ) -> pd.DataFrame: ...

    @overload
    def plan(
        self, *, units: TableSource | None = None, changed: Names | None = None, count: int = 300, seed: int = 0
    ) -> pd.DataFrame: ...

    def counter(
        self,
        enemy: Army | Sequence[Army] | None = None,
        *,
        budget: float | None = None,
        units: TableSource | None = None,
        costs: Mapping[str, float] | None = None,
        allow: Names | None = None,
        ban: Names | None = None,
        max_squads: int | None = None,
        own: Army | None = None,
        next_pick: bool = False,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
        top: int = 5,
    ) -> pd.DataFrame: ...

    def balance(
        self,
        *,
        units: TableSource | None = None,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
    ) -> pd.DataFrame: ...

    def explain(
        self,
        *,
        size: int | None = None,
        only: Names | None = None,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
    ) -> Explanation: ...


class LoadedModel(Model, ModelMethods):
    """The result of `load_model`. It is a `Model`, so the public functions accept it."""


class ConnectedModel(RemoteModel, ModelMethods):
    """The result of `connect`."""
