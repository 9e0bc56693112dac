"""What each strategy is good at."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import special

from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import listing
from mgce_ray.common.intervals import Z

FEW_SCENARIOS = 3
WEAKEST = 2


class Standing(NamedTuple):
    """One strategy, by capability unless said."""

    theta: np.ndarray
    low: np.ndarray
    high: np.ndarray
    expected: np.ndarray
    reach: np.ndarray  # of the expected score's interval
    covered: np.ndarray
    scores: np.ndarray  # by scenario
    tied: np.ndarray  # [known strategy, capability]
    rivals: np.ndarray  # by known strategy: whether the two can be compared


class Field:
    """The known strategies, against which any strategy is ranked."""

    def __init__(self, model: Mgce) -> None:
        self.dataset, self.members = model.dataset, model.theta()
        self.theta, self.tags = self.members.mean(0), model.dataset.tags.astype(float)
        self.logits, self.logit_variance = special.logit(self.theta), special.logit(self.members).var(0, ddof=1)
        self.groups, self._measured, self._best = (
            model.dataset.groups,
            model.measured,
            model.base_scores.max(0),
        )
        self._covered = model.measured @ self.tags > 0
        self._tested = [np.flatnonzero(tagged) for tagged in self.tags.T]
        self._names = np.array(model.dataset.strategies, object)
        same = self.tags.T @ self.tags == np.maximum.outer(*[self.tags.sum(0)] * 2)
        np.fill_diagonal(same, False)
        self._twins = [listing(np.array(model.dataset.capabilities, object)[row]) for row in same]
        self._bounds = (0, 1) if model.dataset.declared.all() else (-np.inf, np.inf)

    def rivals(self, j: np.ndarray) -> np.ndarray:
        """The strategies that shared scenarios link to one that played these."""
        if not self.groups.any():
            return self.groups == 0
        return np.isin(self.groups, self.groups[self._measured[:, j].any(1)])

    def rows(self, name: str, own: Standing) -> list[dict[str, Any]]:
        rivals = own.rivals[:, None] & self._covered
        rank = 1 + ((self.theta > own.theta) & rivals).sum(0)
        tied, behind = (own.tied & rivals).T, own.scores - self._best
        ends = np.clip([own.expected - own.reach, own.expected + own.reach], *self._bounds)
        figures = np.vstack([own.theta, own.low, own.high, own.expected, ends]).T.tolist()
        apart = [] if own.rivals.all() else [f"comparable only within group {self.groups[own.rivals][0] + 1}"]
        rows = []
        for k, capability in enumerate(self.dataset.capabilities):
            count, tested, twins = int(own.covered[k]), self._tested[k], self._twins[k]
            notes = ["not measured"] * (count == 0) + ["few scenarios"] * (0 < count < FEW_SCENARIOS)
            weakest = [j for j in tested[behind[tested].argsort()[:WEAKEST]].tolist() if behind[j] < 0]
            rows.append(
                {"strategy": name, "capability": capability}
                | dict(
                    zip(("theta", "low", "high", "expected", "expected_low", "expected_high"), figures[k], strict=True)
                )
                | {
                    "rank": int(rank[k]),
                    "scenarios": count,
                    "tied_with": listing(self._names[tied[k]]),
                    "weakest": ", ".join(self.dataset.scenarios[j] for j in weakest),
                    "note": "; ".join(notes + [f"same scenarios as {twins}"] * bool(twins) + apart),
                }
            )
        return rows


_FIELDS: WeakKeyDictionary[Mgce, Field] = WeakKeyDictionary()


def field_of(model: Mgce) -> Field:
    return _FIELDS.get(model) or _FIELDS.setdefault(model, Field(model))


def capability_profile(model: Mgce) -> pd.DataFrame:
    """One row per strategy and capability."""
    field, shares = field_of(model), model.dataset.tags / model.dataset.tags.sum(0)
    t, variance = special.stdtrit(len(field.members) - 1, 0.95), base_variance(model)
    rows = []
    for i, name in enumerate(model.dataset.strategies):
        theta, covered, scores = field.theta[i], model.measured[i] @ field.tags, model.base_scores[i]
        # With no measurement, θ is only the strategy's general level, and the ensemble's agreement means nothing.
        reach = np.where(covered > 0, t * field.members[:, i].std(0, ddof=1), 1)
        tied = np.abs(field.theta - theta) <= t * (field.members - field.members[:, [i]]).std(0, ddof=1)
        tied |= covered == 0
        tied[i] = False
        # The errors of predicted cells are taken to go together, and those of measured ones not.
        guessed = (np.sqrt(variance[i]) * ~model.measured[i]) @ shares
        error = np.sqrt((variance[i] * model.measured[i]) @ shares**2 + guessed**2 + model.dataset.run_errors[i] ** 2)
        ends = np.clip([theta - reach, theta + reach], 0, 1)
        own = Standing(theta, *ends, scores @ shares, Z * error, covered, scores, tied, field.groups == field.groups[i])  # type: ignore[call-arg]
        rows += field.rows(name, own)
    return pd.DataFrame(rows)


def base_variance(model: CapabilityModel) -> np.ndarray:
    """[strategy, scenario]: of the normalised base scores. A cell whose noise is unknown gets the held-out error."""
    dataset, variance = model.dataset, np.zeros(model.measured.shape)
    cells = dataset.standard_errors(dataset.cells_in(dataset.base))
    own = (cells["stderr"] / dataset.span(cells["j"].to_numpy())).fillna(model.validation.get("error_90", np.nan) / Z)
    variance[cells["i"], cells["j"]] = own**2
    if not model.measured.all():
        variance[~model.measured] = model.estimate(Cells.where(~model.measured))[1]
    return variance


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
            + f" If the scores have limits, give {argument('bounds')}, or the far cells may pass them."
            * (not dataset.declared.all())
        )
    if flat := list(np.array(dataset.scenarios, object)[~dataset.informative()]):
        notes.append(f"Uninformative scenarios, where no two strategies scored differently: {listing(flat)}.")
    return notes
