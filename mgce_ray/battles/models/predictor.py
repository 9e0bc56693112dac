"""The interface of a predictor, which turns battles into log odds, and its bases for arrays and for networks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mgce_ray.battles.battle_arrays import Battles, Vocabulary
from mgce_ray.battles.models.data_coverage import DataCoverage
from mgce_ray.battles.models.unit_statistics import UnitStatistics
from mgce_ray.fitting.fit_loop import FitJob, Learner, Weights

BATCHES_PER_EPOCH, MIN_BATCH, MAX_BATCH = 50, 32, 512  # a small log gets small batches, and so enough steps
MAX_REPEATED_BATTLES = 200_000  # past this, more data replaces repeated epochs, down to MIN_EPOCHS
MIN_EPOCHS = 2
CHUNK_BATTLES = 2048  # predicted at once, which bounds the memory of [squad, squad] tensors
TERRAIN_SCALE = 0.3  # on each terrain's offset, which shrinks it towards the value that all terrains share


@dataclass(frozen=True)
class PredictorConfig:
    """What a predictor is built from, before it learns."""

    vocabulary: Vocabulary  # as in the log
    coverage: DataCoverage
    units: pd.DataFrame | None  # the units table, in the vocabulary's order
    statistics: UnitStatistics
    knots: list[list[float]]  # of the context's numeric columns

    @property
    def n_terrains(self) -> int:
        return len(self.vocabulary.terrains)

    @cached_property
    def features(self) -> np.ndarray:
        """[unit, feature]"""
        return np.zeros((len(self.vocabulary.units), 0)) if self.units is None else self.statistics.features(self.units)


class Predictor(ABC):
    """Turns battles into log odds. It must be antisymmetric: swapping the armies negates the log odds."""

    unit_columns: ClassVar[tuple[str, ...]] = ()  # those that it needs of a units table
    needs_statistics: ClassVar[bool] = False  # whether it needs a table with any features
    has_pair_tables: ClassVar[bool] = False  # whether it holds a [unit, unit] table, which limits the unit types

    @abstractmethod
    def __init__(self, config: PredictorConfig) -> None: ...

    @abstractmethod
    def learn(self, battles: Battles, seed: int) -> FitJob | Weights:
        """The weights learnt from `battles`, or a job for the fit loop to learn them. `load` then receives them."""

    @abstractmethod
    def weights(self) -> Weights:
        """The arrays to store in a model folder."""

    @abstractmethod
    def load(self, weights: Weights) -> Self:
        """Take these weights as final."""

    @abstractmethod
    def logits(self, battles: Battles) -> np.ndarray:
        """[battle]: the log odds that side A wins."""


class ArrayPredictor(Predictor):
    """A predictor whose weights are plain arrays. A subclass defines `learn` and `logits`, which reads `arrays`."""

    def __init__(self, config: PredictorConfig) -> None:
        self.config = config
        self.arrays: Weights = {}

    def weights(self) -> Weights:
        return self.arrays

    def load(self, weights: Weights) -> Self:
        self.arrays = weights
        return self


class NetworkPredictor(Learner, Predictor):
    """A predictor that the fit loop trains. A subclass defines its parameters and `forward`.

    `forward` takes [battle, side, squad] units and counts, padded with count 0, and each battle's terrain.
    """

    epochs: ClassVar[int] = 10
    peak_learning_rate: ClassVar[float] = 0.03
    weight_decay: ClassVar[float] = 0.01
    mean_squad: Tensor

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__()
        self.n_terrains, self.n_units = config.n_terrains, len(config.coverage.mean_squad)
        self._cache: dict[str, Any] | None = None  # None until the weights are final
        self.register_buffer("mean_squad", torch.tensor(config.coverage.mean_squad), persistent=False)

    def learn(self, battles: Battles, seed: int) -> FitJob:
        batch_size = int(np.clip(len(battles) / BATCHES_PER_EPOCH, MIN_BATCH, MAX_BATCH))
        samples = max(self.epochs * min(len(battles), MAX_REPEATED_BATTLES), MIN_EPOCHS * len(battles))
        steps = math.ceil(samples / batch_size)
        rows = self.training_rows(battles, np.random.default_rng(seed))
        return FitJob(
            self, rows, steps, batch_size, self.peak_learning_rate, self.weight_decay, seed, max_gradient_norm=1.0
        )

    def load(self, weights: Weights) -> Self:
        self._cache = {}
        return super().load(weights)

    def cached(self, make: Callable[[], Any]) -> Any:
        """`make()`, which depends on the weights alone. Once those are final, it is computed only once."""
        if self._cache is None:
            return make()
        if make.__name__ not in self._cache:
            self._cache[make.__name__] = make()
        return self._cache[make.__name__]

    def training_rows(self, battles: Battles, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """The tensors whose batches `losses` receives."""
        return *_tensors(battles), torch.tensor(battles.outcome).float()

    def losses(self, *batch: Tensor) -> Tensor:
        *battles, outcome = batch
        return binary_cross_entropy_with_logits(self(*battles), outcome, reduction="none")

    def logits(self, battles: Battles) -> np.ndarray:
        return logits_in_chunks(lambda *chunk: [self(*chunk)], 1, battles)[0]


@torch.inference_mode()
def logits_in_chunks(networks: Callable[..., list[Tensor]], count: int, battles: Battles) -> np.ndarray:
    """[network, battle] log odds. Battles of like size go together, so that little of the work is padding."""
    squads = np.count_nonzero(battles.counts, axis=2).max(axis=1, initial=1)
    logits, order = np.zeros((count, len(battles))), np.argsort(squads, kind="stable")
    for start in range(0, len(battles), CHUNK_BATTLES):
        rows = order[start : start + CHUNK_BATTLES]
        units, counts, terrain = _tensors(battles[rows])
        width = squads[rows[-1]]
        logits[:, rows] = torch.stack(networks(units[..., :width], counts[..., :width], terrain)).numpy()
    return logits


def _tensors(battles: Battles) -> tuple[Tensor, Tensor, Tensor]:
    return torch.tensor(battles.units), torch.tensor(battles.counts), torch.tensor(battles.terrain)


class PerTerrain(torch.nn.Module):
    """A table of [terrain, ...] values: the `shared` values, plus each terrain's `own` offset."""

    def __init__(self, terrains: int, start: Tensor) -> None:
        super().__init__()
        self.shared, self.own = torch.nn.Parameter(start), torch.nn.Parameter(torch.zeros(terrains, *start.shape))

    def forward(self) -> Tensor:
        return self.shared + TERRAIN_SCALE * self.own


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """table[index], with a much faster gradient."""
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])
