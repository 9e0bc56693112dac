"""Capability profiles: each strategy's θ, rank and weak spots by capability, and the caveats of a ranking."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import special

from mgce_ray.capability.ability_protocols import methods_for
from mgce_ray.capability.analysis.expected_scores import expected_scores
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import listing
from mgce_ray.common.intervals import Z

FEW_SCENARIOS = 3  # a capability measured in fewer gets a note
WEAKEST_LISTED = 2
_FIGURES = ("theta", "low", "high", "expected", "expected_low", "expected_high")


class StrategyProfile(NamedTuple):
    """One strategy's figures, each by capability unless its comment says otherwise."""

    theta: np.ndarray
    low: np.ndarray
    high: np.ndarray
    expected: np.ndarray  # the mean normalised score in the capability's scenarios
    expected_half_width: np.ndarray
    scenario_counts: np.ndarray  # of those measured
    scores: np.ndarray  # by scenario
    tied: np.ndarray  # [known strategy, capability]
    comparable: np.ndarray  # by known strategy: whether shared scenarios link the two


class Ranking:
    """The known strategies, against which any strategy is ranked."""

    def __init__(self, model: CapabilityModel) -> None:
        self.dataset, self.samples = model.dataset, methods_for(model, Ability.PROFILES).theta()
        self.theta, self.tags = self.samples.mean(0), model.dataset.tags.astype(float)
        self.expected = expected_scores(model)
        # The error of θ that comes from a strategy's training runs. The paper's ensemble has drawn it already.
        self.run_margin = _theta_per_score(self.theta, self.expected.mean) * self.expected.run_margin
        self.run_margin *= model.name != Mgce.name
        self.logits, self.logit_variance = special.logit(self.theta), special.logit(self.samples).var(0, ddof=1)
        self.logit_variance += np.square(self.run_margin / Z / (self.theta * (1 - self.theta)))
        self.groups, self.measured, self.scores = model.dataset.groups, model.measured, model.base_scores
        if model.can(Ability.NEW_STRATEGIES):  # a new strategy's estimates are compared with the others' estimates
            every_cell = Cells.where(np.ones(model.measured.shape))
            self.estimated_scores = model.estimate(every_cell)[0].reshape(model.measured.shape)
        self._best_scores = model.base_scores.max(0)
        self.scenario_counts = model.measured @ self.tags
        self._tagged_scenarios = [np.flatnonzero(tagged) for tagged in self.tags.T]
        self._names = np.array(model.dataset.strategies, object)
        counts = self.tags.sum(0)
        same_scenarios = self.tags.T @ self.tags == np.maximum.outer(counts, counts)
        np.fill_diagonal(same_scenarios, False)
        self._duplicates = [listing(np.array(model.dataset.capabilities, object)[row]) for row in same_scenarios]
        self._bounds = (0, 1) if model.dataset.declared.all() else (-np.inf, np.inf)

    def comparable_with(self, j: np.ndarray) -> np.ndarray:
        """By known strategy: whether shared scenarios link it to a strategy that played the scenarios `j`."""
        if not self.groups.any():
            return self.groups == 0
        return np.isin(self.groups, self.groups[self.measured[:, j].any(1)])

    def rows(self, name: str, profile: StrategyProfile) -> list[dict[str, Any]]:
        """The strategy's rows of the profile table, one for each capability."""
        rivals = profile.comparable[:, None] & (self.scenario_counts > 0)
        rank = 1 + ((self.theta > profile.theta) & rivals).sum(0)
        tied, gap_to_best = (profile.tied & rivals).T, profile.scores - self._best_scores
        expected, half_width = profile.expected, profile.expected_half_width
        expected_ends = np.clip([expected - half_width, expected + half_width], *self._bounds)
        figures = np.vstack([profile.theta, profile.low, profile.high, expected, expected_ends]).T.tolist()
        group = None if profile.comparable.all() else self.groups[profile.comparable][0] + 1
        rows = []
        for k, capability in enumerate(self.dataset.capabilities):
            count, tagged = int(profile.scenario_counts[k]), self._tagged_scenarios[k]
            weakest = tagged[gap_to_best[tagged].argsort()[:WEAKEST_LISTED]].tolist()
            rows.append(
                {
                    "strategy": name,
                    "capability": capability,
                    **dict(zip(_FIGURES, figures[k], strict=True)),
                    "rank": int(rank[k]),
                    "scenarios": count,
                    "tied_with": listing(self._names[tied[k]]),
                    "weakest": ", ".join(self.dataset.scenarios[j] for j in weakest if gap_to_best[j] < 0),
                    "note": _note(count, self._duplicates[k], group),
                }
            )
        return rows


def _theta_per_score(theta: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """By capability, how θ rises with the expected score: the ratio of their spreads, half pooled over capabilities."""
    of_theta, of_score = (values.var(0) + values.var(0).mean() + np.finfo(float).eps for values in (theta, expected))
    return np.sqrt(of_theta / of_score)


def _note(scenario_count: int, duplicates: str, group: int | None) -> str:
    notes = []
    if scenario_count < FEW_SCENARIOS:
        notes.append("few scenarios" if scenario_count else "not measured")
    if duplicates:
        notes.append(f"same scenarios as {duplicates}")
    if group is not None:
        notes.append(f"comparable only within group {group}")
    return "; ".join(notes)


_RANKINGS: WeakKeyDictionary[CapabilityModel, Ranking] = WeakKeyDictionary()


def ranking_of(model: CapabilityModel) -> Ranking:
    """Built once for each model."""
    return _RANKINGS.get(model) or _RANKINGS.setdefault(model, Ranking(model))


def capability_profile(model: CapabilityModel) -> pd.DataFrame:
    """One row per strategy and capability."""
    ranking, rows = ranking_of(model), []
    freedom = len(ranking.samples) - 1
    # Scaled so that their squares add up to the square of a 90% margin.
    deviations = (ranking.samples - ranking.theta) * special.stdtrit(freedom, 0.95) / np.sqrt(freedom)
    squared_margins = np.square(deviations).sum(0) + ranking.run_margin**2
    for i, name in enumerate(model.dataset.strategies):
        theta, counts = ranking.theta[i], ranking.scenario_counts[i]
        # With no measurement, θ is only the strategy's general level, and the samples' agreement means nothing.
        half_width = np.where(counts > 0, np.sqrt(squared_margins[i]), 1)
        low, high = np.clip([theta - half_width, theta + half_width], 0, 1)
        of_difference = squared_margins + squared_margins[i] - 2 * np.einsum("msk,mk->sk", deviations, deviations[:, i])
        tied = (np.square(ranking.theta - theta) <= np.maximum(of_difference, 0)) | (counts == 0)
        tied[i] = False
        profile = StrategyProfile(
            theta=theta, low=low, high=high, expected=ranking.expected.mean[i],
            expected_half_width=ranking.expected.margin[i], scenario_counts=counts, scores=ranking.scores[i],
            tied=tied, comparable=ranking.groups == ranking.groups[i],
        )  # fmt: skip
        rows += ranking.rows(name, profile)
    return pd.DataFrame(rows)


def caveats(model: CapabilityModel) -> list[str]:
    """What a reader must know before ranking strategies by this model."""
    dataset, notes = model.dataset, []
    if (groups := dataset.groups).any():
        named = "; ".join(listing(np.array(dataset.strategies, object)[groups == n]) for n in np.unique(groups))
        notes.append(
            f"These groups of strategies share no scenario, so they cannot be ranked against each other: {named}."
        )
    if dataset.drifts:
        notes.append(
            "Many strategies share no scenario, and are compared only through chains of others, as in a ladder. Trust "
            "the expected scores more than θ, and measure a few cells between the far ends."
        )
        if not dataset.declared.all():
            notes[-1] += f" If the scores have limits, give {argument('bounds')}, or the far cells may pass them."
    if flat := list(np.array(dataset.scenarios, object)[~dataset.informative()]):
        notes.append(f"Uninformative scenarios, where no two strategies scored differently: {listing(flat)}.")
    return notes
