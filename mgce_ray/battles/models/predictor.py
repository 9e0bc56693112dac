"""The one interface of everything that turns battles into log odds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.data_support import Support
from mgce_ray.fitting.fit_loop import FitJob, Learner, Weights


@dataclass(frozen=True)
class Setup:
    """What a predictor is built from, before it learns."""

    terrains: int
    support: Support
    units: pd.DataFrame | None  # the units table, in the vocabulary's order


class Predictor(ABC):
    """Exactly antisymmetric: swapping the sides negates the log odds."""

    needs: ClassVar[tuple[str, ...]] = ()  # columns of a units table

    @abstractmethod
    def __init__(self, setup: Setup) -> None: ...

    @abstractmethod
    def learn(self, battles: Battles, seed: int) -> FitJob | Weights:
        """Its weights, or the job from which the fit loop gets them."""

    @abstractmethod
    def weights(self) -> Weights: ...

    @abstractmethod
    def load(self, weights: Weights) -> Self: ...

    @abstractmethod
    def logits(self, battles: Battles) -> np.ndarray: ...


class ArrayPredictor(Predictor):
    """One whose weights are plain arrays."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.arrays: Weights = {}

    def weights(self) -> Weights:
        return self.arrays

    def load(self, weights: Weights) -> Self:
        self.arrays = weights
        return self


class NetworkPredictor(Learner, Predictor):
    """`forward` takes [battle, side, squad] units and counts, padded with count 0, and each battle's terrain."""

    epochs: ClassVar[int] = 10
    peak_rate: ClassVar[float] = 0.03
    weight_decay: ClassVar[float] = 0.01
    typical: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.terrains, self.kinds = setup.terrains, len(setup.support.typical)
        self._frozen: dict[str, Any] | None = None
        self.register_buffer("typical", torch.tensor(setup.support.typical), persistent=False)

    def learn(self, battles: Battles, seed: int) -> FitJob:
        """A small log gets small batches. Past 200,000 battles, more data replaces repetition."""
        batch = int(np.clip(len(battles) / 50, 32, 512))
        seen = max(self.epochs * min(len(battles), 200_000), 2 * len(battles))
        rows = self.rows(battles, np.random.default_rng(seed))
        return FitJob(
            self, rows, math.ceil(seen / batch), batch, self.peak_rate, self.weight_decay, seed, largest_gradient=1.0
        )

    def load(self, weights: Weights) -> Self:
        self._frozen = {}
        return super().load(weights)

    def table(self, make: Callable[[], Any]) -> Any:
        """What depends on the weights alone is worked out once, when they are final."""
        if self._frozen is None:
            return make()
        if make.__name__ not in self._frozen:
            self._frozen[make.__name__] = make()
        return self._frozen[make.__name__]

    def rows(self, battles: Battles, rng: np.random.Generator) -> tuple[Tensor, ...]:
        return *tensors(battles), torch.tensor(battles.outcome).float()

    def losses(self, *batch: Tensor) -> Tensor:
        *battles, outcome = batch
        return binary_cross_entropy_with_logits(self(*battles), outcome, reduction="none")

    def logits(self, battles: Battles) -> np.ndarray:
        return in_chunks(lambda *chunk: [self(*chunk)], 1, battles)[0]


@torch.inference_mode()
def in_chunks(networks: Callable[..., list[Tensor]], count: int, battles: Battles) -> np.ndarray:
    """[network, battle] log odds. Battles of like size go together, so that little of the work is padding."""
    squads = np.count_nonzero(battles.counts, axis=2).max(axis=1, initial=1)
    logits, order = np.zeros((count, len(battles))), np.argsort(squads, kind="stable")
    for start in range(0, len(battles), 2048):
        rows = order[start : start + 2048]
        units, counts, terrain = tensors(battles[rows])
        width = squads[rows[-1]]
        logits[:, rows] = torch.stack(networks(units[..., :width], counts[..., :width], terrain)).numpy()
    return logits


def tensors(battles: Battles) -> tuple[Tensor, Tensor, Tensor]:
    return torch.tensor(battles.units), torch.tensor(battles.counts), torch.tensor(battles.terrain)


class PerTerrain(torch.nn.Module):
    """A table of [terrain, ...] values: one that all terrains share, plus each one's own difference."""

    def __init__(self, terrains: int, start: Tensor) -> None:
        super().__init__()
        self.shared, self.own = torch.nn.Parameter(start), torch.nn.Parameter(torch.zeros(terrains, *start.shape))

    def forward(self) -> Tensor:
        return self.shared + 0.3 * self.own


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """table[index], with a much faster gradient."""
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])
