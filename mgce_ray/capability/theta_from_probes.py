"""A new strategy's capabilities from its probes, without refitting.

Its scores everywhere come from a Gaussian process. Its θ is then linear in those scores before the sigmoid: the map
follows the network's own slopes, and is bent to give each known strategy its fitted θ.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logit

from mgce_ray.capability.gp.new_strategy_scores import Newcomers, Placed
from mgce_ray.capability.mgce import Mgce, from_response
from mgce_ray.capability.mgce_network import EVEN_THETA, WEAK
from mgce_ray.capability.score_dataset import ScoreDataset

SLOPE_STRATEGIES = 12


@dataclass(frozen=True)
class Reading:
    """Sums of a strategy's scores: each capability's logit of θ, and then each capability's expected score."""

    weights: np.ndarray  # [2 × capability, scenario]
    offset: np.ndarray
    variance: np.ndarray  # before any probe
    misfit: np.ndarray  # what even the known strategies' θ is unsure by

    @classmethod
    def of(cls, model: Mgce, newcomers: Newcomers) -> "Reading":
        scores, theta = newcomers.ground.table.mean, model.theta()
        logits, centred = logit(theta.mean(0)), scores - scores.mean(0)
        slopes = _slopes(model, model.dataset)
        count = slopes.shape[1]
        prior = EVEN_THETA * (np.eye(count) - 1 / count) + WEAK / count * np.eye(count)
        inverse = np.linalg.solve(slopes.T @ slopes + prior, slopes.T)
        left_over, gram = logits - logits.mean(0) - centred @ inverse.T, centred @ centred.T
        ridge = 0.01 * gram.diagonal().mean() + 1e-9
        inverse += np.linalg.solve(gram + ridge * np.eye(len(gram)), left_over).T @ centred
        offset = logits.mean(0) - inverse @ scores.mean(0)
        misfit = logit(theta).var(0, ddof=1).mean(0) + np.square(logits - offset - scores @ inverse.T).mean(0)
        weights, zeros = np.vstack([inverse, (model.dataset.tags / model.dataset.tags.sum(0)).T]), np.zeros(count)
        return cls(weights, np.append(offset, zeros), newcomers.variance_of(weights), np.append(misfit, zeros))

    def read(self, placed: Placed, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sums of `scores`, and their variance."""
        explained = np.square(placed.explained @ self.weights.T).sum(0)
        return self.weights @ scores + self.offset, placed.stretch * np.maximum(
            self.variance - explained, 0
        ) + self.misfit


def _slopes(model: Mgce, dataset: ScoreDataset) -> np.ndarray:
    """[scenario, capability]: how the normalised score rises with θ's logit, on average over known strategies."""
    network, j = model.network, np.arange(len(dataset.scenarios))
    logits, slopes = network.scenario_logits(), []
    for own in network.w_theta.unbind(1)[:: max(len(dataset.strategies) // SLOPE_STRATEGIES, 1)]:
        with torch.enable_grad():
            each = own[:, None].repeat(1, len(j), 1).requires_grad_()
            slopes.append(
                torch.autograd.grad(network.respond(each.sigmoid(), torch.tensor(j), logits).sum(), each)[0].mean(0)
            )
    return torch.stack(slopes).mean(0).numpy() * (from_response(dataset, np.full(len(j), 1.5), j) - 0.5)[:, None]
