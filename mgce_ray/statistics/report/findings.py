"""The findings at the top of a report: plain sentences, each worked out from the data."""

import numpy as np
import pandas as pd

from mgce_ray.common.errors import listing
from mgce_ray.statistics.curves import OVERALL
from mgce_ray.statistics.means import GroupedMeans, paired_changes
from mgce_ray.statistics.parameters import Sweep, axis_name, value_name
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.tables.numbers_as_text import rounded

NAMED = 4  # strategies in one sentence
WELL_MEASURED = 0.5  # of the scenarios that the best-measured strategy has
NEARLY_LEARNT = 0.9  # of the way from the first score to the best
_UNITS = {
    "runs": "how much each strategy's own training runs differ",
    "episodes": "the luck of the episodes. With one training run, they say nothing of how another would turn out",
    "scenarios": "how much the scenarios differ, since the table has neither runs nor standard errors",
}


def overall_findings(scores: RunScores, aggregates: pd.DataFrame) -> list[str]:
    sentences = []
    for group, rows in aggregates.groupby("group") if "group" in aggregates else [(None, aggregates)]:
        well_measured = rows[rows["measured"] >= WELL_MEASURED * rows["measured"].max()]
        best, place = well_measured.iloc[0], "Overall" if group is None else f"Within group {group}"
        figure = f"an interquartile mean of {rounded(best['iqm'], best['iqm_low'], best['iqm_high'])} in {scores.units}"
        equals, top = (
            well_measured["strategy"][well_measured["rank"] == best["rank"]],
            "highest" if scores.sign > 0 else "lowest",
        )
        if len(rows) == 1:
            text = f"{place}, {best['strategy']} has {figure}."
        elif len(equals) > 1:
            text = f"{place}, {listing(equals, NAMED)} are tied for first, with {figure}."
        elif best["tied_with"]:
            text = f"{place}, {best['strategy']} is tied with {best['tied_with']}: its lead could be chance."
            text += f" It has {figure}."
        else:
            text = f"{place}, {best['strategy']} scores {top}, with {figure}."
            text += "" if best.get("depends_on_scale") else " Its lead is clear."
        if unsure := best.get("depends_on_scale"):
            text += f" Its lead over {unsure} depends on how the scenarios are scaled, since it loses in some."
        if barely_measured := list(rows["strategy"].drop(well_measured.index)):
            text += f" Too few scenarios were measured to rank {listing(barely_measured, NAMED)}."
        sentences.append(text)
    return sentences


def interval_note(scores: RunScores, aggregates: pd.DataFrame) -> str:
    """What the intervals rest on."""
    parts = [
        f"{'Those of ' + listing(rows['strategy'], NAMED) if aggregates['resampled'].nunique() > 1 else 'They'} "
        f"show {_UNITS[str(unit)]}."
        for unit, rows in aggregates.groupby("resampled")
    ]
    return " ".join([f"Ranges are {100 * scores.confidence:g}% intervals.", *parts])


def means_finding(scores: RunScores, means: pd.DataFrame) -> str:
    """`means` are by strategy, best first, in common units."""
    figures = [f"{rounded(row.score, row.low, row.high)} for {row.strategy}" for row in means.itertuples()]
    return f"The mean {scores.name} is {listing(figures, NAMED)}."


def learning_finding(scores: RunScores, curves: pd.DataFrame, order: list[str]) -> str:
    parts, sign = [], scores.in_common_units().sign
    overall = dict(iter(curves[curves["capability"] == OVERALL].groupby("strategy")))
    for name in [name for name in order if name in overall][:NAMED]:
        curve = overall[name].sort_values("step")
        gain, last = sign * (curve["score"] - curve["score"].iloc[0]), curve.iloc[-1]
        reached = curve["step"][gain >= NEARLY_LEARNT * gain.max()].iloc[0]
        first, final = (f"{rounded(row['score'])} at step {row['step']:,.0f}" for row in (curve.iloc[0], last))
        text = f"{name} goes from {first} to {final}"
        if gain.iloc[-1] < NEARLY_LEARNT * gain.max():
            peak = curve.loc[gain.idxmax()]
            text += f", after a best of {rounded(peak['score'])} at {peak['step']:,.0f}"
        elif gain.max() > 0 and reached < last["step"]:
            text += f", and makes nine tenths of that gain by {reached:,.0f}"
        parts.append(text)
    return f"In training, {'; '.join(parts)}."


def parameter_finding(scores: RunScores, sweep: Sweep, parameter: str, order: list[str]) -> str:
    """How far each of the leading strategies falls from its score at the usual value, or else at its best."""
    at, sign = f"at {parameter}", scores.signs[sweep.rows["scenario"].iloc[0]]
    rows = sweep.rows_along(parameter)
    names, parts, steady = [name for name in order if name in set(rows["strategy"].unique())][:NAMED], list[str](), []
    for name in names:
        points = _points(rows[rows["strategy"] == name], at)
        means = points.groupby(at)["score"].mean()
        usual = 1 if parameter.startswith("scale.") else 0 if parameter.startswith("perturb.") else None
        start = usual if usual in means.index else (sign * means).idxmax()
        changes = GroupedMeans(
            paired_changes(points[points[at] == start], points[points[at] != start], ["scenario"]), [at]
        )
        change, variance = changes.estimate() if len(means) > 1 else (np.zeros(0), None)
        # The worst of several values is picked, so each is tested at Bonferroni's level.
        level = 1 - (1 - scores.confidence) / max(len(change), 1)
        worse = changes.keys[at][-sign * change > np.nan_to_num(variance.margin(level))] if variance else []
        if len(worse):
            parts.append(f"{name} {_fall(parameter, means, start, list(worse), sign, is_short=bool(parts))}")
        else:
            steady.append(name)
    parts += [f"there is no clear loss for {listing(steady)}"] * bool(steady)
    return f"In {sweep.family}, as {axis_name(parameter).removesuffix(' ×')} varies, {'; '.join(parts)}."


def _points(rows: pd.DataFrame, at: str) -> pd.DataFrame:
    """One strategy's rows, with the scenarios of each value taken as one."""
    squares = rows.assign(error=rows["error"] ** 2).groupby([at, "run"], as_index=False)
    points = squares.agg(
        score=("score", "mean"), error=("error", "mean"), freedom=("freedom", "sum"), n=("score", "size")
    )
    return points.assign(error=np.sqrt(points["error"] / points["n"]), scenario="", predicted=False)


def _fall(parameter: str, means: pd.Series, start: object, worse: list, sign: int, is_short: bool) -> str:
    worst = (sign * means[worse]).idxmin()
    ends = "from {} to {}".format(
        *(f"{rounded(means[at])} at {value_name(parameter, at, True)}" for at in (start, worst))
    )
    if sign > 0 and 0 <= means[worst] <= means[start] / 2 and pd.api.types.is_numeric_dtype(means.index):
        path = means.loc[start:worst] if worst > start else means.loc[worst:start][::-1]
        last_good = path.index[(path <= means[start] / 2).argmax() - 1]
        side = "beyond" if worst > start else "below"
        return f"falls by half {side} {value_name(parameter, last_good, is_short)}, {ends}"
    return f"{'falls' if sign > 0 else 'rises'} {ends}"


def shift_finding(scores: RunScores, shift: str, changes: pd.DataFrame) -> str:
    """`changes` are one shift's, by strategy. Those with failed cells have fewer scenarios, and cannot be ranked."""
    scores, lead = (
        scores.in_common_units(),
        f"Under {shift} ({'predicted' if changes['predicted'].any() else 'measured'}), ",
    )
    is_whole = changes["scenarios"] == changes["scenarios"].max()
    if lacking := [name for name in scores.strategies if name not in set(changes["strategy"][is_whole])]:
        lead += f"leaving out {listing(lacking, NAMED)}, which lack scores, "
    changes = changes[is_whole].set_index("strategy")
    merit, gain = scores.sign * changes["after"], scores.sign * changes["change"]
    loss = changes.loc[gain.idxmin()]
    if (gain + (changes["high"] - changes["change"]).fillna(0) >= 0).all():
        text = "no strategy clearly loses."
    else:
        text = (
            f"{loss.name} loses{' most' * (len(changes) > 1)}: its mean {scores.units} goes from "
            f"{rounded(loss['before'])} to {rounded(loss['after'])}, a change of "
            f"{rounded(loss['change'], loss['low'], loss['high'])}."
        )
    if len(changes) > 1:
        best, margins = merit.idxmax(), (changes["after_high"] - changes["after_low"]) / 2
        rivals = merit.index[~(merit[best] - merit > np.hypot(margins, margins[best]))].drop(best)
        text += f" There {best} is tied with {listing(rivals, NAMED)}." if len(rivals) else f" There {best} does best."
    return lead + text


def tail_finding(scores: RunScores, tails: pd.DataFrame, strategy: str, names: dict[str, str]) -> list[str]:
    """Where the `strategy`'s bad episodes fall furthest short of its usual ones."""
    cells = tails[(tails["strategy"] == strategy) & (tails["environment"] == scores.base)]
    cells = cells[cells["episodes"] >= 10]
    shortfall = (cells["mean"] - cells["worst_tenth"]).abs() / (
        1 if scores.has_common_units else cells["mean"].abs() + 1e-9
    )
    if not (shortfall > 1e-9).any():
        return []
    cell = cells.loc[shortfall.idxmax()]
    place = names.get(cell["scenario"], cell["scenario"])
    text = (
        f"The worst tenth of {strategy}'s episodes falls furthest short in {place}: "
        f"it averages {rounded(cell['worst_tenth'])}, against {rounded(cell['mean'])} for all."
    )
    return [
        text
        + ("" if np.isnan(cell.get("failure_rate", np.nan)) else f" There {cell['failure_rate']:.0%} of them fail.")
    ]
