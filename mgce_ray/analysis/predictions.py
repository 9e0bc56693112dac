"""Every cell's score with a 90% interval: measured where it was played, predicted where it was not."""

import numpy as np
import pandas as pd
from scipy import stats

from mgce_ray.core.errors import UserError
from mgce_ray.core.scores import CELL, read_scores
from mgce_ray.core.tables import TableSource
from mgce_ray.models.evidence import Evidence
from mgce_ray.models.mgce import Mgce

COLUMNS = [*CELL, "score", "low", "high", "source"]
UNNAMED_SHIFT = "shift"
Z = stats.norm.ppf(0.95)
# Before any trial, a shift is thought to move a score by about this share of its range, on the word of two trials.
PRIOR_CHANGE, PRIOR_TRIALS = 0.3, 2


def predict_cells(model: Mgce, trials: TableSource | None = None, score: str | None = None) -> pd.DataFrame:
    """All cells of the model's environments or, with `trials`, of theirs."""
    evidence = model.evidence
    # Nothing can be said of a shift in which no trial was played.
    environments = [name for name in evidence.environments if len(evidence.cells_in(name))]
    if trials is not None:
        cells = read_scores(trials, score or evidence.column, UNNAMED_SHIFT)
        shifted = cells[cells["environment"] != evidence.base]
        if shifted.empty:
            raise UserError(
                f"{cells.attrs['source']}: every trial is in {evidence.base!r}, the environment that the model "
                "was fitted to. Give the new environment's name in the environment column."
            )
        evidence, environments = evidence.with_shifts(shifted), list(shifted["environment"].unique())
    return pd.concat([_environment(model, evidence, name) for name in environments], ignore_index=True)


def measured_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Student's intervals for cells as `read_scores` gives them. They are empty where the error is unknown."""
    reach = stats.t.ppf(0.95, cells["freedom"]) * cells["stderr"]
    # A bounded score that came out the same every time may still differ in a share of episodes too small to see.
    unseen = (1 - 0.05 ** (1 / cells["episodes"])) * (cells["scale_high"] - cells["scale_low"])
    reach = reach.mask((reach == 0) & unseen.notna(), unseen)
    return _table(cells, cells["score"], reach, "measured")


def _table(cells: pd.DataFrame, score: pd.Series, reach: pd.Series, source: str) -> pd.DataFrame:
    values = {"score": score, "low": score - reach, "high": score + reach}
    kept = {name: value.clip(cells["scale_low"], cells["scale_high"]) for name, value in values.items()}
    return cells.assign(**kept | {"score": score if source == "measured" else kept["score"]}, source=source)[COLUMNS]


def _environment(model: Mgce, evidence: Evidence, environment: str) -> pd.DataFrame:
    played = evidence.standard_errors(evidence.cells_in(environment))
    wanted = np.isin(evidence.scenarios, evidence.scopes.get(environment, evidence.scenarios))
    unplayed = np.tile(wanted, (len(evidence.strategies), 1))
    unplayed[played["i"], played["j"]] = False
    # With no replicate anywhere, the model's own error is the only bound that the data put on their noise.
    unknown = played["stderr"].isna()
    noise = model.validation["error_90"] / Z * np.abs(evidence.span(played["j"].to_numpy()))
    bounded = played.assign(
        stderr=played["stderr"].mask(unknown, noise), freedom=played["freedom"].mask(unknown, np.inf)
    )
    parts = [measured_cells(_with_bounds(evidence, bounded))]
    if unplayed.any():
        i, j = np.nonzero(unplayed)
        parts.append(_predicted(model, evidence, environment, i, j, played))
    return pd.concat(parts).sort_values(["strategy", "scenario"])


def _predicted(
    model: Mgce, evidence: Evidence, environment: str, i: np.ndarray, j: np.ndarray, played: pd.DataFrame
) -> pd.DataFrame:
    if environment == evidence.base:
        members = model.expect(i, j)
        # The held-out error already holds the ensemble's usual disagreement.
        variance = np.maximum(members.var(0, ddof=1), (model.validation["error_90"] / Z) ** 2)
    else:
        members = model.expect(i, j, played)
        variance = model.carried_error()[i, j] ** 2 + _shift_variance(model, played)[j]
    names = {"strategy": pd.Index(evidence.strategies)[i], "scenario": pd.Index(evidence.scenarios)[j]}
    cells = _with_bounds(evidence, pd.DataFrame(names | {"environment": environment, "j": j}))
    reach = Z * np.sqrt(variance) * np.abs(evidence.span(j))
    return _table(cells, pd.Series(evidence.in_units(members.mean(0), j)), pd.Series(reach), "predicted")


def _shift_variance(model: Mgce, trials: pd.DataFrame) -> np.ndarray:
    """Per scenario, normalised: what a shift does to one strategy alone, which another's trials cannot show.

    It is taken to be as large as the changes that they did show, in the same scenario and in all
    alike. A scenario with no trial gets twice the latter.
    """
    i, j = trials["i"].to_numpy(), trials["j"].to_numpy()
    before = model.expect(i, j).mean(0) + model.misses[i, j]
    change = pd.Series((model.evidence.normalised(trials["score"].to_numpy(), j) - before) ** 2)
    overall = (change.sum() + PRIOR_TRIALS * PRIOR_CHANGE**2) / (len(change) + PRIOR_TRIALS)
    local = change.groupby(j).mean().reindex(range(len(model.evidence.scenarios)), fill_value=3 * overall)
    return (local.to_numpy() + overall) / 2


def _with_bounds(evidence: Evidence, cells: pd.DataFrame) -> pd.DataFrame:
    declared = evidence.scale[["low", "high"]].where(evidence.scale["declared"], axis=0).to_numpy()[cells["j"]]
    return cells.assign(scale_low=declared[:, 0], scale_high=declared[:, 1])
