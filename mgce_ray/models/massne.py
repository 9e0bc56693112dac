"""MassNE as a battle model."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize_scalar

from mgce_ray.core.battles import Battles, Vocabulary
from mgce_ray.core.errors import UserError
from mgce_ray.core.model_folder import StoredModel
from mgce_ray.models.battle_model import BattleModel, assess, canonical, folds, log_hash, log_loss
from mgce_ray.models.fitting import FitJob, Fitter, fit_here, seeded
from mgce_ray.models.massne_network import CURVES, MassneNetwork

EPOCHS = 10
BATCH_SIZE = 512


@dataclass(frozen=True, eq=False, repr=False)
class Massne(BattleModel):
    name: ClassVar[str] = "massne"
    vocabulary: Vocabulary
    largest: np.ndarray
    network: MassneNetwork
    sharpness: float  # multiplies the log odds, so that they are calibrated on held-out battles
    data_hash: str
    validation: dict[str, float]

    @classmethod
    def fit(cls, battles: Battles, fitter: Fitter = fit_here, seed: int = 0) -> "Massne":
        battles = canonical(battles)
        held_out = folds(battles, 10) == 0
        if held_out.mean() > 0.5:
            raise UserError("the log is mostly rematches of one pair of armies. Add battles of other armies.")
        train, test = battles[~held_out], battles[held_out]
        largest = np.zeros(len(battles.vocabulary.units), np.float32)
        np.maximum.at(largest, train.units, train.counts)
        network = _network(battles.vocabulary, largest, seed)
        batch_size = min(BATCH_SIZE, math.ceil(len(train) / 16))
        rows = (*_tensors(train), torch.tensor(train.outcome).float())
        steps = EPOCHS * math.ceil(len(train) / batch_size)
        network.load(fitter(FitJob(network, rows, steps, batch_size, 0.03, weight_decay=0.01, seed=seed)))
        model = cls(battles.vocabulary, largest, network, 1.0, log_hash(battles), {})
        logits = model.logits(test)
        sharpness = float(minimize_scalar(lambda s: log_loss(s * logits, test.outcome), bounds=(0.01, 1.2)).x)
        return replace(model, sharpness=sharpness, validation=assess(sharpness * logits, test))

    def logits(self, battles: Battles) -> np.ndarray:
        parts = zip(*(column.split(8192) for column in _tensors(battles)), strict=True)
        return self.sharpness * torch.cat([self.network(*part) for part in parts]).numpy().astype(float)

    def utility_curves(self) -> pd.DataFrame:
        """Each unit's four curves on each terrain, at up to 32 counts from 1 to its largest squad."""
        points = pd.DataFrame(
            (terrain, unit, count)
            for terrain in range(len(self.vocabulary.terrains))
            for unit, largest in enumerate(self.largest)
            for count in np.unique(np.geomspace(1, max(largest, 1), 32).round().astype(int))
        ).to_numpy().T  # fmt: skip
        terrain, unit, count = torch.tensor(points)
        curves = pd.DataFrame(self.network.utilities(unit, count.float(), terrain).numpy(), columns=list(CURVES))
        names = {
            "terrain": pd.Index(self.vocabulary.terrains)[points[0]],
            "unit": pd.Index(self.vocabulary.units)[points[1]],
        }
        return pd.DataFrame(names | {"count": points[2]}).join(curves)

    def to_stored(self) -> StoredModel:
        details = {"vocabulary": vars(self.vocabulary), "data_hash": self.data_hash, "sharpness": self.sharpness}
        arrays = self.network.weights() | {"largest": self.largest}
        return StoredModel(self.name, details | {"validation": self.validation}, arrays)

    @classmethod
    def from_stored(cls, stored: StoredModel) -> "Massne":
        details, largest = stored.details, stored.arrays["largest"]
        vocabulary = Vocabulary(**details["vocabulary"])
        network = _network(vocabulary, largest, 0).load(stored.arrays)
        return cls(vocabulary, largest, network, details["sharpness"], details["data_hash"], details["validation"])


def _network(vocabulary: Vocabulary, largest: np.ndarray, seed: int) -> MassneNetwork:
    with seeded(seed):
        return MassneNetwork(len(vocabulary.terrains), torch.tensor(largest).clamp(min=1))


def _tensors(battles: Battles) -> tuple[torch.Tensor, ...]:
    return torch.tensor(battles.units), torch.tensor(battles.counts), torch.tensor(battles.terrain)
