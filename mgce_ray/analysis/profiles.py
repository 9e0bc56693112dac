"""What each strategy is good at."""

import numpy as np
import pandas as pd
from scipy import sparse, stats

from mgce_ray.core.errors import listing
from mgce_ray.models.evidence import Evidence
from mgce_ray.models.mgce import Mgce

FEW_SCENARIOS = 3


def capability_profile(model: Mgce) -> pd.DataFrame:
    """One row per strategy and capability.

    `theta` and its 90% interval compare strategies within a capability. `expected` is the mean normalised
    score on the capability's scenarios, and `scenarios` how many of those the strategy was measured in.
    """
    evidence, theta = model.evidence, model.theta()
    reach = stats.t.ppf(0.95, len(theta) - 1) * theta.std(0, ddof=1)
    scores, measured = _score_matrix(model)
    covered = measured.astype(int) @ evidence.tags
    index = pd.MultiIndex.from_product([evidence.strategies, evidence.capabilities], names=["strategy", "capability"])
    columns = {
        "theta": theta.mean(0),
        "low": np.maximum(theta.mean(0) - reach, 0),
        "high": np.minimum(theta.mean(0) + reach, 1),
        "expected": scores @ evidence.tags / evidence.tags.sum(0),
        "scenarios": covered,
    }
    profile = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()
    # With no measurement, θ is only the strategy's general level, and the ensemble's agreement means nothing.
    profile.loc[profile["scenarios"] == 0, ["low", "high"]] = 0.0, 1.0
    return profile.assign(note=_cell_notes(evidence, covered))


def caveats(model: Mgce) -> list[str]:
    """What a reader must know before ranking strategies by this model."""
    evidence, notes = model.evidence, []
    if len(groups := strategy_groups(evidence)) > 1:
        named = "; ".join(listing(group) for group in groups)
        notes.append(
            f"These groups of strategies share no scenario, so they cannot be ranked against each other: {named}."
        )
    if flat := list(np.array(evidence.scenarios, object)[~evidence.informative()]):
        notes.append(f"Uninformative scenarios, where no two strategies scored differently: {listing(flat)}.")
    return notes


def strategy_groups(evidence: Evidence) -> list[list[str]]:
    """Strategies linked through shared scenarios."""
    cells = evidence.cells_in(evidence.base)
    played = sparse.csr_array((np.ones(len(cells)), (cells["i"], cells["j"])))
    count, group = sparse.csgraph.connected_components(played @ played.T)
    return [[name for name, own in zip(evidence.strategies, group, strict=True) if own == n] for n in range(count)]


def _score_matrix(model: Mgce) -> tuple[np.ndarray, np.ndarray]:
    """[strategy, scenario]: normalised base scores, predicted where not measured; and which were measured."""
    evidence = model.evidence
    cells = evidence.cells_in(evidence.base)
    scores = np.full((len(evidence.strategies), len(evidence.scenarios)), np.nan)
    scores[cells["i"], cells["j"]] = evidence.normalised(cells["score"].to_numpy(), cells["j"].to_numpy())
    measured = ~np.isnan(scores)
    scores[~measured] = model.expect(*np.nonzero(~measured)).mean(0)
    return scores, measured


def _cell_notes(evidence: Evidence, covered: np.ndarray) -> list[str]:
    tags, groups = evidence.tags, strategy_groups(evidence)
    group_of = {name: n for n, group in enumerate(groups, 1) for name in group}
    twins = [
        [other for b, other in enumerate(evidence.capabilities) if a != b and (tags[:, a] == tags[:, b]).all()]
        for a in range(tags.shape[1])
    ]
    return [
        "; ".join(
            ["not measured"] * (count == 0)
            + ["few scenarios"] * (0 < count < FEW_SCENARIOS)
            + [f"same scenarios as {listing(twin)}"] * bool(twin)
            + [f"comparable only within group {group_of[strategy]}"] * (len(groups) > 1)
        )
        for strategy, counts in zip(evidence.strategies, covered.tolist(), strict=True)
        for count, twin in zip(counts, twins, strict=True)
    ]
