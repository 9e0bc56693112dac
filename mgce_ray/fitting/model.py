"""What every model can do."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, Self

import pandas as pd

from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model_folder import StoredModel, write_model


class Model(ABC):
    name: ClassVar[str]
    validation: dict[str, float]

    @abstractmethod
    def to_stored(self) -> StoredModel: ...

    @classmethod
    @abstractmethod
    def from_stored(cls, stored: StoredModel) -> Self: ...

    @cached_property
    def version(self) -> str:
        """A hash of the weights and the data."""
        return self.to_stored().version

    def save(self, path: PathLike) -> None:
        write_model(self.to_stored(), path)

    def _repr_html_(self) -> str:
        figures = pd.DataFrame([self.validation]).to_html(index=False, float_format="{:.3g}".format)
        return f"<p>The {self.name} model {self.version}, on held-out data:</p>{figures}"

    def __repr__(self) -> str:
        return f"<{self.name} model {self.version}>"
