"""A new strategy's θ from its probes, without refitting.

Its scores in every scenario come from a Gaussian process. The logit of θ is taken to be linear in those scores. The map
follows the network's slopes, and ridge regression corrects it to give each known strategy its fitted θ.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logit

from mgce_ray.capability.gp.new_strategy_scores import NewStrategyGp, StrategyPosterior
from mgce_ray.capability.mgce import Mgce, from_response
from mgce_ray.capability.mgce_network import EVEN_THETA_PRIOR, WEAK_PRIOR
from mgce_ray.capability.score_dataset import ScoreDataset

SLOPE_STRATEGIES = 12  # about this many are enough for the mean slopes
RIDGE = 0.01  # as a share of the Gram matrix's mean diagonal


@dataclass(frozen=True)
class ThetaReadout:
    """A linear map from a strategy's scores to each capability's logit of θ, and then to each one's expected score."""

    weights: np.ndarray  # [2 × capability, scenario]
    offset: np.ndarray
    variance: np.ndarray  # before any probe
    residual_variance: np.ndarray  # the error of θ's logit even for the known strategies

    @classmethod
    def of(cls, model: Mgce, gp: NewStrategyGp) -> "ThetaReadout":
        scores, theta = gp.prior.base.mean, model.theta()
        logits, centred = logit(theta.mean(0)), scores - scores.mean(0)
        slopes = _slopes(model, model.dataset)
        count = slopes.shape[1]
        prior = EVEN_THETA_PRIOR * (np.eye(count) - 1 / count) + WEAK_PRIOR / count * np.eye(count)
        inverse = np.linalg.solve(slopes.T @ slopes + prior, slopes.T)
        residuals, gram = logits - logits.mean(0) - centred @ inverse.T, centred @ centred.T
        ridge = RIDGE * gram.diagonal().mean() + 1e-9
        inverse += np.linalg.solve(gram + ridge * np.eye(len(gram)), residuals).T @ centred
        offset = logits.mean(0) - inverse @ scores.mean(0)
        residual_variance = logit(theta).var(0, ddof=1).mean(0) + np.square(logits - offset - scores @ inverse.T).mean(
            0
        )
        weights, zeros = np.vstack([inverse, (model.dataset.tags / model.dataset.tags.sum(0)).T]), np.zeros(count)
        return cls(weights, np.append(offset, zeros), gp.variance_of(weights), np.append(residual_variance, zeros))

    def read(self, posterior: StrategyPosterior, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The map applied to `scores`, and the variance of each result."""
        explained = np.square(posterior.explained @ self.weights.T).sum(0)
        variance = posterior.stretch * np.maximum(self.variance - explained, 0) + self.residual_variance
        return self.weights @ scores + self.offset, variance


def _slopes(model: Mgce, dataset: ScoreDataset) -> np.ndarray:
    """[scenario, capability]: how the normalised score rises with θ's logit, on average over known strategies."""
    network, j = model.network, np.arange(len(dataset.scenarios))
    logits, slopes = network.scenario_logits(), []
    for theta_logits in network.w_theta.unbind(1)[:: max(len(dataset.strategies) // SLOPE_STRATEGIES, 1)]:
        with torch.enable_grad():
            by_scenario = theta_logits[:, None].repeat(1, len(j), 1).requires_grad_()
            slopes.append(
                torch.autograd.grad(network.respond(by_scenario.sigmoid(), torch.tensor(j), logits).sum(), by_scenario)[
                    0
                ].mean(0)
            )
    return torch.stack(slopes).mean(0).numpy() * (from_response(dataset, np.full(len(j), 1.5), j) - 0.5)[:, None]
