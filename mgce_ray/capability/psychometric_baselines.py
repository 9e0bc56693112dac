"""The MGCE paper's baselines: matrix factorisation, item response theory and cognitive diagnosis.

Each learns from the scores themselves, not from a threshold on them, and picks its penalty on held-out cells. A shift
tunes its scenarios' parameters from their parents', as MGCE's does.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.mgce import from_response, to_response
from mgce_ray.capability.mgce_network import SHIFT_PRIOR
from mgce_ray.capability.model import (
    CALIBRATION_STEPS,
    CELLS_PER_PASS,
    PEAK_RATE,
    CapabilityModel,
    error_figures,
    schedule,
)
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.fitting.fit_loop import FitJob, Fitter, Learner, Weights, fit_here, fit_loop, seeded
from mgce_ray.fitting.model_folder import StoredModel

PENALTIES = (1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3)
PARTS, FOLDS = 8, 3  # the cells are split into eight parts, of which three are held out in turn
# All penalties are fitted at once, as an ensemble ordered [fold, penalty]. One more "fold" holds nothing out.
MEMBERS = (FOLDS + 1) * len(PENALTIES)
FACTORS = 6  # latent traits, in the models that do not use the tags
MIN_STEPS = 600
LOGISTIC_SCALE = 1.7  # IRT's usual factor, which makes the logistic curve match the normal ogive


class ResponseNetwork(Learner):
    """Parameters are [member, strategy or scenario, trait]. A strategy has `width` traits and a scenario two more."""

    tags: Tensor
    by_capability = False  # whether the traits are the tagged capabilities
    shift_prior = SHIFT_PRIOR  # the weight of the prior that keeps a shifted scenario near its parent

    def __init__(self, strategies: int, tags: Tensor, cells: int) -> None:
        super().__init__()
        self.cells, self.width = cells, tags.shape[1] if self.by_capability else FACTORS
        self.register_buffer("tags", (tags | ~tags.any(1, keepdim=True)).float(), persistent=False)
        self.strategies = nn.Parameter(0.1 * torch.randn(MEMBERS, strategies, self.width))
        self.scenarios = nn.Parameter(0.1 * torch.randn(MEMBERS, len(tags), self.width + 2))
        self.common = nn.Parameter(torch.zeros(MEMBERS, 1, self.width + 2))

    def respond(self, theta: Tensor, traits: Tensor, a: Tensor, b: Tensor, tags: Tensor) -> Tensor:
        """[member, cell]: the response to a scenario's `traits` and its two further parameters, `a` and `b`."""
        raise NotImplementedError

    def forward(self, i: Tensor, j: Tensor, offsets: Tensor | float = 0.0) -> Tensor:
        traits = (self.scenarios + self.common + offsets).index_select(1, j)
        theta = self.strategies.index_select(1, i)
        return self.respond(theta, traits[..., :-2], traits[..., -2], traits[..., -1], self.tags[j])

    def losses(self, *batch: Tensor) -> Tensor:
        i, j, y, weight = batch
        sizes = self.strategies.square().sum((1, 2)) + self.scenarios.square().sum((1, 2))
        penalty = sizes @ sizes.new_tensor(PENALTIES * (FOLDS + 1))
        return (weight * (self(i, j) - y).T.square()).sum(1) + penalty / self.cells


class Svd(ResponseNetwork):
    """Factors, with a bias for each strategy and each scenario."""

    shift_prior = 0.5

    def respond(self, theta: Tensor, traits: Tensor, a: Tensor, b: Tensor, tags: Tensor) -> Tensor:
        return b + theta[..., 0] + (theta * traits)[..., 1:].sum(-1)


class Pmf(ResponseNetwork):
    """Probabilistic matrix factorisation."""

    def respond(self, theta: Tensor, traits: Tensor, a: Tensor, b: Tensor, tags: Tensor) -> Tensor:
        return (theta * traits).sum(-1).sigmoid()


class Irt(ResponseNetwork):
    """The three-parameter logistic model."""

    def respond(self, theta: Tensor, traits: Tensor, a: Tensor, b: Tensor, tags: Tensor) -> Tensor:
        floor = (traits[..., 0] - 3).sigmoid()
        return floor + (1 - floor) * (LOGISTIC_SCALE * softplus(a + 1) * (theta[..., 0] - b)).sigmoid()


class Mirt(ResponseNetwork):
    """Multidimensional item response theory."""

    def respond(self, theta: Tensor, traits: Tensor, a: Tensor, b: Tensor, tags: Tensor) -> Tensor:
        return ((softplus(2 * traits) * theta).sum(-1) - b).sigmoid()


class Dina(ResponseNetwork):
    """A strategy succeeds, unless it slips, if it has mastered every tag; or else only by a guess."""

    by_capability = True

    def respond(self, theta: Tensor, traits: Tensor, a: Tensor, b: Tensor, tags: Tensor) -> Tensor:
        mastered = (tags * logsigmoid(4 * theta)).sum(-1).exp()
        return mastered * (1 - (a - 1).sigmoid()) + (1 - mastered) * (b - 1).sigmoid()


class NeuralCdm(ResponseNetwork):
    """Neural cognitive diagnosis: a network that rises with each tagged capability."""

    by_capability = True

    def __init__(self, strategies: int, tags: Tensor, cells: int) -> None:
        super().__init__(strategies, tags, cells)
        sizes = [(self.width, 16), (16, 8), (8, 1)]
        self.layers = nn.ParameterList(torch.randn(MEMBERS, *size) / size[0] ** 0.5 for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, size[1]) for size in sizes)

    def respond(self, theta: Tensor, traits: Tensor, a: Tensor, b: Tensor, tags: Tensor) -> Tensor:
        x = 4 * a.sigmoid()[..., None] * (theta.sigmoid() - traits.sigmoid()) * tags
        for weight, bias in zip(self.layers, self.biases, strict=True):
            x = (x @ weight.abs() / 2 + bias).tanh()
        return (x[..., 0] + 1) / 2


class ShiftedNetwork(Learner):
    """A frozen network tuned to a shift's trials, by one offset for all scenarios and one for each."""

    def __init__(self, network: ResponseNetwork, trials: int) -> None:
        super().__init__()
        self.network, self.trials = network.requires_grad_(False), trials
        self.common_offset, self.scenario_offsets = (
            nn.Parameter(torch.zeros_like(p)) for p in (network.common, network.scenarios)
        )

    def forward(self, i: Tensor, j: Tensor) -> Tensor:
        return self.network(i, j, self.common_offset + self.scenario_offsets)

    def losses(self, *batch: Tensor) -> Tensor:
        i, j, y = batch
        penalty = self.network.shift_prior * (self.common_offset.square().sum() + self.scenario_offsets.square().sum())
        return (self(i, j) - y).square().sum(0) + penalty / self.trials


@dataclass(frozen=True, eq=False, repr=False)
class PsychometricModel(CapabilityModel):
    network_class: ClassVar[type[ResponseNetwork]]
    network: ResponseNetwork
    member: int  # the one with the best penalty, fitted to all cells

    @classmethod
    def fit(cls, dataset: ScoreDataset, fitter: Fitter = fit_here, seed: int = 0) -> "PsychometricModel":
        cells = dataset.cells_in(dataset.base)
        fold = torch.tensor(np.random.default_rng(seed).permutation(len(cells)) % PARTS)
        held_out = (fold[:, None] == torch.tensor([*range(FOLDS), -1])).repeat_interleave(len(PENALTIES), 1)
        i, j, y = _training_rows(dataset, cells)
        network = cls._network(dataset, seed)
        job = FitJob(network, (i, j, y, ~held_out), *schedule(len(cells), MIN_STEPS), PEAK_RATE, seed=seed)
        network.load(fitter([job])[0])
        errors = (network(i, j) - y).T[held_out].view(-1, len(PENALTIES))
        best = int(errors.square().sum(0).argmin())
        model = cls(dataset, {}, network, FOLDS * len(PENALTIES) + best)
        scenarios = j[fold < FOLDS].numpy()
        return replace(
            model, validation=error_figures(from_response(dataset, 0.5 + errors[:, best].numpy(), scenarios) - 0.5)
        )

    def estimate(self, cells: Cells, trials: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
        network: Learner = self.network
        if trials is not None:
            network = ShiftedNetwork(self.network, len(trials))
            job = FitJob(
                network,
                _training_rows(self.dataset, trials),
                *schedule(len(trials), CALIBRATION_STEPS),
                peak_learning_rate=PEAK_RATE,
            )
            network.load(fit_loop(job, torch.device("cpu")))
        parts = zip(*(torch.tensor(axis).split(CELLS_PER_PASS) for axis in cells), strict=True)
        response = torch.cat([network(*part)[self.member] for part in parts]).numpy().astype(float)
        return from_response(self.dataset, response, cells.j), np.full(len(response), np.nan)

    def parts(self) -> tuple[dict[str, Any], Weights]:
        return {"member": self.member}, self.network.weights()

    @classmethod
    def from_parts(cls, dataset: ScoreDataset, stored: StoredModel) -> "PsychometricModel":
        details = stored.details
        return cls(dataset, details["validation"], cls._network(dataset, 0).load(stored.arrays), details["member"])

    @classmethod
    def _network(cls, dataset: ScoreDataset, seed: int) -> ResponseNetwork:
        with seeded(seed):
            return cls.network_class(
                len(dataset.strategies), torch.tensor(dataset.tags), len(dataset.cells_in(dataset.base))
            )


def _training_rows(dataset: ScoreDataset, cells: pd.DataFrame) -> tuple[Tensor, ...]:
    j = cells["j"].to_numpy()
    y = to_response(dataset, dataset.normalised(cells["score"].to_numpy(), j), j)
    return torch.tensor(cells["i"].to_numpy()), torch.tensor(j), torch.tensor(y).float()


_NETWORKS = {"svd": Svd, "pmf": Pmf, "irt": Irt, "mirt": Mirt, "dina": Dina, "neuralcdm": NeuralCdm}
PSYCHOMETRIC_BASELINES: list[Any] = [
    type(f"{network_class.__name__}Model", (PsychometricModel,), {"name": name, "network_class": network_class})
    for name, network_class in _NETWORKS.items()
]
