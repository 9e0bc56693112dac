"""The findings at the top of a report: plain sentences, each worked out from the data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.common.errors import listing
from mgce_ray.statistics.aggregates import aggregate_scores
from mgce_ray.statistics.curves import OVERALL
from mgce_ray.statistics.means import GroupedMeans, paired_changes
from mgce_ray.statistics.parameters import Sweep, axis_name, value_name
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.tables.numbers_as_text import rounded

NAMED = 4  # strategies in one sentence
WELL_MEASURED = 0.5  # of the scenarios that the best-measured strategy has
NEARLY_LEARNT = 0.9  # of the way from the first score to the best
MIN_TAIL_EPISODES = 10  # fewer have no worst tenth to speak of
_INTERVALS_SHOW = {
    "runs": "how much each strategy's own training runs differ",
    "episodes": "the luck of the episodes. With one training run, they say nothing of how another would turn out",
    "scenarios": "how much the scenarios differ, since they have neither several runs nor standard errors",
}


def by_group(aggregates: pd.DataFrame) -> list[tuple[object, pd.DataFrame]]:
    """The rows of each group of strategies that can be compared. If all can, their group is None."""
    return list(aggregates.groupby("group")) if "group" in aggregates else [(None, aggregates)]


def overall_findings(scores: RunScores, aggregates: pd.DataFrame) -> list[str]:
    return [
        f"{'Overall' if group is None else f'Within group {group}'}, {_ranking(scores, rows)}"
        for group, rows in by_group(aggregates)
    ]


def _ranking(scores: RunScores, rows: pd.DataFrame) -> str:
    """Who leads the aggregates `rows`, and how surely."""
    well_measured = rows[rows["measured"] >= WELL_MEASURED * rows["measured"].max()]
    best = well_measured.iloc[0]
    name, unsure = best["strategy"], best.get("depends_on_scale")
    figure = f"an interquartile mean of {rounded(best['iqm'], best['iqm_low'], best['iqm_high'])} in {scores.units}"
    equals = well_measured["strategy"][well_measured["rank"] == best["rank"]]
    if len(rows) == 1:
        text = f"{name} has {figure}."
    elif len(equals) > 1:
        text = f"{listing(equals, NAMED)} are tied for first, with {figure}."
    elif best["tied_with"]:
        text = f"{name} is tied with {best['tied_with']}: its lead could be chance. It has {figure}."
    else:
        text = f"{name} scores {'highest' if (scores.signs > 0).all() else 'best'}, with {figure}."
        if not unsure:
            text += " Its lead is clear."
    if unsure:
        text += f" Its lead over {unsure} depends on how the scenarios are scaled, since it loses in some."
    if barely_measured := list(rows["strategy"].drop(well_measured.index)):
        text += f" Too few scenarios were measured to rank {listing(barely_measured, NAMED)}."
    return text


def interval_note(scores: RunScores, aggregates: pd.DataFrame) -> str:
    """What the intervals rest on."""
    if aggregates["iqm_low"].isna().all():
        return "There are no intervals: those need several runs, standard errors or several scenarios."
    sentences = [f"Ranges are {100 * scores.confidence:g}% intervals."]
    for unit, rows in aggregates.groupby("resampled"):
        subject = "They" if len(rows) == len(aggregates) else f"Those of {listing(rows['strategy'], NAMED)}"
        sentences.append(f"{subject} show {_INTERVALS_SHOW[str(unit)]}.")
    return " ".join(sentences)


def means_finding(scores: RunScores, means: pd.DataFrame) -> str:
    """`means` are by strategy, best first, in common units."""
    figures = [f"{rounded(row.score, row.low, row.high)} for {row.strategy}" for row in means.head(NAMED).itertuples()]
    text = f"The mean {scores.name} is {', '.join(figures)}"
    if len(means) > NAMED:
        last = means.iloc[-1]
        text += f", and so on to {rounded(last['score'], last['low'], last['high'])} for {last['strategy']}"
    return f"{text}." if scores.in_common_units().sign > 0 else f"{text}. Lower is better."


def learning_finding(scores: RunScores, curves: pd.DataFrame, order: list[str]) -> str:
    scores = scores.in_common_units()
    overall = dict(iter(curves[curves["capability"] == OVERALL].groupby("strategy")))
    names = [name for name in order if name in overall][:NAMED]
    parts = [f"{name} {_progress(overall[name].sort_values('step'), scores.sign)}" for name in names]
    return f"In training, by mean {scores.units}, {'; '.join(parts)}."


def _progress(curve: pd.DataFrame, sign: int) -> str:
    def point(row: pd.Series) -> str:
        return f"{rounded(round(row['score'], 12))} at step {row['step']:,.0f}"

    text = f"goes from {point(curve.iloc[0])} to {point(curve.iloc[-1])}"
    gain = sign * (curve["score"] - curve["score"].iloc[0])
    if gain.max() <= 0:
        return text
    is_learnt = gain >= NEARLY_LEARNT * gain.max()
    if not is_learnt.iloc[-1]:
        return f"{text}, after a best of {point(curve.iloc[gain.argmax()])}"
    reached = curve["step"][is_learnt].iloc[0]
    return text if reached == curve["step"].max() else f"{text}, and makes nine tenths of that gain by {reached:,.0f}"


def parameter_finding(scores: RunScores, sweep: Sweep, parameter: str, order: list[str]) -> list[str]:
    """How far each of the leading strategies falls from its score at the usual value, or else at its best.

    One that lacks a variant is left out, since that may be just where it breaks.
    """
    at, sign = f"at {parameter}", scores.signs[sweep.rows["scenario"].iloc[0]]
    usual = {"scale": 1, "perturb": 0}.get(parameter.partition(".")[0])
    rows = sweep.rows_along(parameter)
    is_whole = rows.groupby("strategy")["scenario"].transform("nunique") == rows["scenario"].nunique()
    of_strategy = dict(iter(rows[is_whole].groupby("strategy")))
    parts, steady = list[str](), list[str]()
    for name in [name for name in order if name in of_strategy][:NAMED]:
        points = _points(of_strategy[name], at)
        means = points.groupby(at)["score"].mean()
        start = usual if usual in means.index else (sign * means).idxmax()
        if worse := _clearly_worse(points, at, start, sign, scores.confidence):
            parts.append(f"{name} {_fall(parameter, means, start, worse, sign, is_short=bool(parts))}")
        else:
            steady.append(name)
    if steady:
        parts.append(f"there is no clear loss for {listing(steady)}")
    axis = axis_name(parameter).removesuffix(" ×")
    return [f"In {sweep.family}, as {axis} varies, {'; '.join(parts)}."] if parts else []


def _points(rows: pd.DataFrame, at: str) -> pd.DataFrame:
    """One strategy's rows, with the scenarios of each value taken as one."""
    squares = rows.assign(error=rows["error"] ** 2).groupby([at, "run"], as_index=False)
    points = squares.agg(
        score=("score", "mean"), error=("error", "mean"), freedom=("freedom", "sum"), n=("score", "size")
    )
    return points.assign(error=np.sqrt(points["error"] / points["n"]), scenario="", predicted=False)


def _clearly_worse(points: pd.DataFrame, at: str, start: object, sign: int, confidence: float) -> list:
    """The values of the column `at` where the score is worse than at `start`, by more than its error if it has one."""
    if (is_start := points[at] == start).all():
        return []
    changes = GroupedMeans(paired_changes(points[is_start], points[~is_start], ["scenario"]), [at])
    change, variance = changes.estimate()
    level = 1 - (1 - confidence) / len(change)  # Bonferroni's, since the worst of several values is picked
    return list(changes.keys[at][-sign * change > np.nan_to_num(variance.margin(level))])


def _fall(parameter: str, means: pd.Series, start: object, worse: list, sign: int, is_short: bool) -> str:
    worst = (sign * means[worse]).idxmin()
    first, last = (f"{rounded(means[at])} at {value_name(parameter, at, is_short=True)}" for at in (start, worst))
    is_numeric = pd.api.types.is_numeric_dtype(means.index) and not pd.api.types.is_bool_dtype(means.index)
    if sign > 0 and is_numeric and 0 <= means[worst] <= means[start] / 2:
        path = means.loc[start:worst] if worst > start else means.loc[worst:start].iloc[::-1]
        last_good = path.index[(path <= means[start] / 2).argmax() - 1]
        side = "beyond" if worst > start else "below"
        if last_good != start:
            return f"falls by half {side} {value_name(parameter, last_good, is_short)}, from {first} to {last}"
    return f"{'falls' if sign > 0 else 'rises'} from {first} to {last}"


def shift_finding(scores: RunScores, shift: str, changes: pd.DataFrame) -> str:
    """`changes` are one shift's, by strategy. Those with failed cells have fewer scenarios, and cannot be ranked."""
    text = f"Under {shift} ({'predicted' if changes['predicted'].any() else 'measured'}), "
    changes = changes[changes["scenarios"] == changes["scenarios"].max()].set_index("strategy")
    if lacking := [name for name in scores.strategies if name not in changes.index]:
        text += f"leaving out {listing(lacking, NAMED)}, for lack of scores, "
    text += _losses(scores.in_common_units(), changes)
    ranked = aggregate_scores(replace(scores, rows=scores.rows[scores.rows["strategy"].isin(changes.index)]), shift)
    if len(ranked) < 2 or "group" in ranked:
        return text
    best = ranked.iloc[0]
    if best["tied_with"]:
        return f"{text} There {best['strategy']} is tied with {best['tied_with']}."
    return f"{text} There {best['strategy']} has the best interquartile mean."


def _losses(scores: RunScores, changes: pd.DataFrame) -> str:
    """How many strategies lose by more than their margin, and the greatest of those losses."""
    loss, margin = -scores.sign * changes["change"], (changes["high"] - changes["change"]).fillna(0)
    if (clear := loss[loss > margin]).empty:
        return "no strategy clearly loses."
    row = changes.loc[clear.idxmax()]
    if len(clear) > 1:
        who = f"{len(clear):,} of {len(changes):,} strategies clearly lose, and {row.name} loses most"
    else:
        who = f"only {row.name} clearly loses" if len(changes) > 1 else f"{row.name} loses"
    return (
        f"{who}: its mean {scores.units} goes from {rounded(row['before'])} to {rounded(row['after'])}, "
        f"a change of {rounded(row['change'], row['low'], row['high'])}."
    )


def rival_finding(scores: RunScores, gaps: pd.DataFrame, leader: str, rival: str) -> str:
    """`gaps` are the `differences` of the `rival` from the `leader`, so a verdict of `worse` is the leader's win."""
    start = f"Of {len(gaps):,} scenarios, {leader}"
    if (gaps["verdict"] == "").any():  # some have no interval
        gain = -gaps["difference"] * scores.signs_of(gaps)
        return f"{start} scores better than {rival} in {(gain > 0).sum():,}, and worse in {(gain < 0).sum():,}."
    wins, losses, ties = ((gaps["verdict"] == word).sum() for word in ("worse", "better", "tied"))
    return f"{start} is clearly better than {rival} in {wins:,}, clearly worse in {losses:,}, and tied in {ties:,}."


def tail_finding(scores: RunScores, tails: pd.DataFrame, strategy: str, names: dict[str, str]) -> list[str]:
    """Where the `strategy`'s bad episodes fall furthest short of its usual ones."""
    cells = tails[(tails["strategy"] == strategy) & (tails["environment"] == scores.base)]
    cells = cells[cells["episodes"] >= MIN_TAIL_EPISODES]
    shortfall = (cells["mean"] - cells["worst_tenth"]).abs()
    if not scores.has_common_units:
        shortfall /= cells["mean"].abs() + 1e-9
    if not (shortfall > 1e-9).any():
        return []
    cell = cells.loc[shortfall.idxmax()]
    text = (
        f"The worst tenth of {strategy}'s episodes falls furthest short in "
        f"{names.get(cell['scenario'], cell['scenario'])}. There it averages {rounded(cell['worst_tenth'])}, "
        f"against {rounded(cell['mean'])} for all episodes"
    )
    failure_rate = cell.get("failure_rate", np.nan)
    return [f"{text}." if np.isnan(failure_rate) else f"{text}, of which {failure_rate:.0%} fail."]
