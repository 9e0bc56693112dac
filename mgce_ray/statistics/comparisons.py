"""One strategy against another: the probability of improvement, and their difference in each scenario."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtr

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.statistics.means import GroupedMeans, Variance, wilson_interval
from mgce_ray.statistics.run_matrix import RunMatrix, run_matrices
from mgce_ray.statistics.run_scores import RunScores

MAX_FOR_ALL_PAIRS = 24  # with more strategies, each is compared only with the one whose mean is best


def improvement(scores: RunScores, environment: str | None = None, against: str | None = None) -> pd.DataFrame:
    """The chance that a run of one strategy beats a run of another, in a scenario that both were measured in."""
    rows, table = scores.rows_in(environment).query("not predicted"), []
    matrices = run_matrices(rows.assign(score=rows["score"] * scores.signs_of(rows)))
    for first, second in _pairs(scores, rows, against):
        if len(both := matrices[first].scenarios.intersection(matrices[second].scenarios)):
            a, b = (matrices[name].of_scenarios(both) for name in (first, second))
            table.append((first, second, *_improvement(a, b, scores.confidence), len(both)))
    return pd.DataFrame(table, columns=["strategy", "against", "probability", "low", "high", "scenarios"])


def differences(scores: RunScores, environment: str | None = None, against: str | None = None) -> pd.DataFrame:
    """For each pair and scenario, the first strategy's mean score less the second's, in the score's own units."""
    rows = scores.rows_in(environment).query("not predicted")
    cells = GroupedMeans(rows, ["strategy", "scenario"])
    mean, variance = cells.estimate()
    own = cells.keys.assign(mean=mean, **variance._asdict(), runs=cells.table(scores.confidence)["runs"])
    pairs = pd.DataFrame(_pairs(scores, rows, against), columns=["strategy", "against"], dtype="str").merge(own)
    pairs = pairs.merge(own.rename(columns={"strategy": "against"}), on=["against", "scenario"])
    first, second = (Variance(*(pairs[f"{name}_{side}"].to_numpy() for name in Variance._fields)) for side in "xy")
    margin, difference = first.plus(second).margin(scores.confidence), pairs["mean_x"] - pairs["mean_y"]
    is_single = ((pairs["runs_x"] == 1) & (pairs["runs_y"] == 1)).to_numpy()
    if is_single.any() and scores.episodes is not None and "episode" in scores.episodes:
        episodes = scores.episodes[scores.episodes["environment"] == (environment or scores.base)]
        margin[is_single] = _paired_margins(episodes, pairs[is_single], margin[is_single], scores.confidence)
    gain = difference * scores.signs_of(pairs)
    verdict = np.select([np.isnan(margin), gain > margin, gain < -margin], ["", "better", "worse"], "tied")
    figures = {"difference": difference, "low": difference - margin, "high": difference + margin, "verdict": verdict}
    return pairs[["strategy", "against", "scenario"]].assign(**figures)


def _pairs(scores: RunScores, rows: pd.DataFrame, against: str | None) -> list[tuple[str, str]]:
    """The stronger of each comes first, unless one strategy is in all."""
    means = scores.normalised(rows).groupby(["strategy", "scenario"])["score"].mean().groupby("strategy").mean()
    order = list((scores.sign * means).sort_values(ascending=False, kind="stable").index)
    if against is not None and against not in order:
        raise UserError(f"{argument('against')}: there is no strategy {against!r}. {suggest(against, order)}")
    if against is None and len(order) <= MAX_FOR_ALL_PAIRS:
        return list(combinations(order, 2))
    other = order[0] if against is None else against
    return [(name, other) for name in order if name != other]


def _paired_margins(episodes: pd.DataFrame, pairs: pd.DataFrame, unpaired: np.ndarray, confidence: float) -> np.ndarray:
    """From the differences in each episode, where two cells met the same starts."""
    episodes = episodes[~episodes.duplicated(["strategy", "scenario", "episode"], keep=False)]
    wide, margins = episodes.pivot(index=["scenario", "episode"], columns="strategy", values="score"), unpaired.copy()
    for (first, second), rows in pairs.reset_index(drop=True).groupby(["strategy", "against"]):
        if first in wide and second in wide:
            gaps = (wide[first] - wide[second]).groupby("scenario").agg(["var", "count"]).reindex(rows["scenario"])
            is_same = (wide[first].isna() == wide[second].isna()).groupby("scenario").all().reindex(rows["scenario"])
            paired = Variance.of((gaps["var"] / gaps["count"]).to_numpy(), gaps["count"].to_numpy() - 1)
            margins[rows.index] = np.where(is_same.eq(True), paired.margin(confidence), margins[rows.index])
    return margins


def _improvement(a: RunMatrix, b: RunMatrix, confidence: float) -> np.ndarray:
    """The probability and its interval.

    With few runs, all of one strategy's may beat all of the other's by luck, and ranks then show no variance. So the
    interval also holds what the probability would be if the lead were at either end of its own interval.
    """
    lead, scenarios = np.nan_to_num(a.scores[:, :, None] - b.scores[:, None]), len(a.scenarios)

    def by_scenario(wins: np.ndarray) -> np.ndarray:
        return np.einsum("jab,ja,jb->j", wins, a.shares, b.shares)

    chance = by_scenario(wins := _wins(lead)).mean()
    if "scenarios" in (a.unit, b.unit):
        variance = Variance.of(by_scenario(wins).var(ddof=1) / scenarios if scenarios > 1 else np.nan, scenarios - 1)
        margin, (low, high) = variance.margin(confidence), wilson_interval(chance, scenarios, confidence)
        # Winning in all of a few scenarios shows no variance, and is still no certainty.
        return np.clip([chance, np.fmin(low, chance - margin), np.fmax(high, chance + margin)], 0, 1)
    # The episodes' own noise turns a close scenario's result.
    errors = np.hypot(a.errors, b.errors)[:, None, None]
    close = ndtr(lead / (errors + 1e-300))
    noise = np.square(by_scenario(np.sqrt(close * (1 - close)) * (errors > 0))).sum() / scenarios**2
    own_wins = np.einsum("jab,jb->ja", wins, b.shares), np.einsum("jab,ja->jb", wins, a.shares)
    margin = _of_runs(a, b, own_wins).plus(Variance.of(noise, np.inf)).margin(confidence)
    spread = np.sqrt(sum((np.square(matrix.residuals) * matrix.shares).sum(1, keepdims=True) for matrix in (a, b)))
    standardised = tuple(matrix.residuals / (spread + 1e-300) for matrix in (a, b))
    shift = _of_runs(a, b, standardised).margin(confidence) * spread[..., None]
    low, high = (by_scenario(_wins(lead + sign * shift)).mean() for sign in (-1, 1))
    return np.clip([chance, min(low, chance - margin), max(high, chance + margin)], 0, 1)


def _wins(lead: np.ndarray) -> np.ndarray:
    return (1 + np.sign(lead)) / 2


def _of_runs(a: RunMatrix, b: RunMatrix, values: tuple[np.ndarray, ...]) -> Variance:
    """Of the sum of two means, from each strategy's [scenario, run] `values`. It has the fewer degrees of freedom."""
    total, freedoms = 0.0, []
    for matrix, own in zip((a, b), values, strict=True):
        left_out, factors = matrix.jackknife()
        total += factors @ np.square(((left_out - matrix.shares) * own).sum(2).mean(1))
        freedoms += [factors.sum()] * bool(factors.any())
    return Variance.of(total, min(freedoms, default=1))
