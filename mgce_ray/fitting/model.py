"""The base class of all models: a name, a version and saving."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, Self

import pandas as pd

from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model_folder import StoredModel, write_model


class Model(ABC):
    """A fitted model of any kind."""

    name: ClassVar[str]
    validation: dict[str, float]  # its figures on held-out data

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
        """Write the model to a folder, from which `load_model` reads it. An interrupted save leaves the old one whole.

        Args:
            path: a local folder or a URI such as `s3://bucket/model`. It must be new, empty, or hold a model.

        Raises:
            UserError: the folder holds other files.

        Example:
            >>> import mgce_ray
            >>> from mgce_ray.datasets import make_scores
            >>> model = mgce_ray.fit(make_scores(strategies=4, scenarios=6).scores, model="delta")
            >>> model.save("skills")
            >>> mgce_ray.load_model("skills").version == model.version
            True
        """
        write_model(self.to_stored(), path)

    def _repr_html_(self) -> str:
        figures = pd.DataFrame([self.validation]).to_html(index=False, float_format="{:.3g}".format)
        return f"<p>The {self.name} model {self.version}, on held-out data:</p>{figures}"

    def __repr__(self) -> str:
        return f"<{self.name} model {self.version}>"
