"""Predictors that know units only by their statistics, and so answer alike for those that never fought."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.predictor import MAX_REPEATED_BATTLES, ArrayPredictor, Predictor, PredictorConfig
from mgce_ray.battles.models.terms import standardised
from mgce_ray.fitting.fit_loop import FitJob, Learner, Weights

MAX_CONTEXT_CATEGORIES = 30  # of one column, as inputs; the effects model has no such limit
WIDTH = 96


class Inputs(NamedTuple):
    """One row for each battle."""

    numbers: np.ndarray  # [battle, side, feature]: the army's log size, and the means of its units' numbers
    shares: np.ndarray  # [battle, side, category]: of the army
    setting: np.ndarray  # [battle, feature]: the seat, and then the terrain and the context


def statistics_inputs(battles: Battles, features: np.ndarray, config: PredictorConfig) -> Inputs:
    """What these predictors see of `battles`, whose units have these [unit, feature] `features`."""
    size = battles.counts.sum(2, keepdims=True)
    means = np.einsum("bsq,bsqf->bsf", battles.counts / np.maximum(size, 1e-9), features[battles.units])
    numbers, shares = np.split(means, [len(config.statistics.numbers)], axis=2)
    setting = [battles.seat[:, None], np.eye(config.n_terrains)[battles.terrain, 1:]]
    for kind, values, knots in zip(battles.vocabulary.context.values(), battles.context.T, config.knots, strict=True):
        if isinstance(kind, str):
            setting.append(standardised(values, knots or [0.0])[:, None])
        else:
            setting.append(values[:, None] == np.arange(min(len(kind), MAX_CONTEXT_CATEGORIES)))
    numbers = np.concatenate([np.log(size + 1e-3), numbers], 2)
    return Inputs(*(part.astype(np.float32) for part in (numbers, shares, np.hstack(setting))))


class StatisticsPredictor(Predictor):
    """Its log odds are g(A, B, seat) − g(B, A, −seat), for a g that a subclass learns."""

    config: PredictorConfig
    needs_statistics = True

    @abstractmethod
    def logits_from(self, inputs: Inputs) -> np.ndarray: ...

    def logits(self, battles: Battles) -> np.ndarray:
        return self.logits_from(self._inputs(battles))

    def _inputs(self, battles: Battles) -> Inputs:
        return statistics_inputs(battles, self.config.features, self.config)


def _both_orders(inputs: Iterable[Tensor], with_signs: bool) -> Tensor:
    """[order, battle, input]. Much in games turns on who has more of something, such as speed, so leads are inputs."""
    numbers, shares, setting = inputs
    own = torch.cat([numbers, shares], 2).transpose(0, 1)
    lead = numbers.transpose(0, 1) - numbers.flip(1).transpose(0, 1)
    settings = torch.stack([setting, torch.cat([-setting[:, :1], setting[:, 1:]], 1)])
    return torch.cat([own, own.flip(0), lead, *[lead.sign()] * with_signs, settings], 2)


class StatisticsBoosting(ArrayPredictor, StatisticsPredictor):
    """LightGBM, with each battle in both orders."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        import lightgbm

        data = lightgbm.Dataset(_rows(self._inputs(battles)), np.concatenate([battles.outcome, 1 - battles.outcome]))
        leaves = int(np.clip(len(battles) ** 0.5 / 4, 4, 48))
        options = {"objective": "cross_entropy", "num_leaves": leaves, "learning_rate": 0.1, "lambda_l2": 1}
        repeatable = {"verbose": -1, "seed": seed % 2**31, "deterministic": True, "num_threads": 1}
        booster = lightgbm.train(options | repeatable, data, int(np.clip(len(battles) / 60, 60, 300)))
        return {"trees": np.frombuffer(booster.model_to_string().encode(), np.uint8)}

    def logits_from(self, inputs: Inputs) -> np.ndarray:
        if not len(inputs.setting):
            return np.zeros(0)
        as_given, swapped = self._booster.predict(_rows(inputs), raw_score=True, num_threads=1).reshape(2, -1)
        return (as_given - swapped) / 2

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.arrays["trees"].tobytes().decode())


def _rows(inputs: Inputs) -> np.ndarray:
    return _both_orders(map(torch.from_numpy, inputs), with_signs=False).flatten(0, 1).numpy()


class StatisticsNetwork(Learner, StatisticsPredictor):
    """An MLP."""

    epochs, batch_size, peak_learning_rate, weight_decay = 30, 256, 0.01, 0.1

    def __init__(self, config: PredictorConfig) -> None:
        super().__init__()
        self.config = config
        nothing = np.zeros((0, 2, 1), np.int64)
        no_inputs = self._inputs(Battles.of(config.vocabulary, nothing, nothing, nothing[:, 0, 0]))
        inputs = _both_orders(map(torch.from_numpy, no_inputs), with_signs=True).shape[-1]
        self.layers = nn.Sequential(
            nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1)
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        as_given, swapped = self.layers(_both_orders(inputs, with_signs=True))[..., 0]
        return as_given - swapped

    def learn(self, battles: Battles, seed: int) -> FitJob:
        rows = *map(torch.from_numpy, self._inputs(battles)), torch.tensor(battles.outcome).float()
        batch_size = int(np.clip(len(battles) // 50, 32, self.batch_size))
        steps = math.ceil(
            max(self.epochs * min(len(battles), MAX_REPEATED_BATTLES // 4), 2 * len(battles)) / batch_size
        )
        return FitJob(self, rows, steps, batch_size, self.peak_learning_rate, self.weight_decay, seed, 1.0)

    def losses(self, *batch: Tensor) -> Tensor:
        *inputs, outcome = batch
        return binary_cross_entropy_with_logits(self(*inputs), outcome, reduction="none")

    @torch.inference_mode()
    def logits_from(self, inputs: Inputs) -> np.ndarray:
        return self(*map(torch.from_numpy, inputs)).numpy().astype(float)
