"""The sentences that sum up a battle model: its accuracy, the seats, counters, balance and patches."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.balance import BUDGET_SHARE
from mgce_ray.battles.analysis.significance import interval
from mgce_ray.battles.battle_arrays import SEAT_A
from mgce_ray.battles.explanation import Explanation
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.errors import listing

NAMED = 3  # pairs or units in one sentence
SEAT_BATTLES = 200  # over which a seat's edge is averaged


def model_findings(model: BattleModel) -> list[str]:
    """What a fit learnt besides the units."""
    findings = []
    if model.odds.has_seats:
        battles = model.examples[:SEAT_BATTLES]
        both = (battles, battles.swapped(np.ones(len(battles), bool)))
        chance = np.mean([model.odds.chance_estimate(replace(b, seat=0 * b.seat + SEAT_A)) for b in both], axis=(0, 1))
        low, high = interval(chance)
        findings.append(f"With armies dealt at random, side A wins {chance[0]:.1%} ({low:.1%} to {high:.1%}).")
    for name, figures in model.margins.validation.items() if model.margins else ():
        findings.append(
            f"It predicts {name} with a mean error of {figures['error']:.3g}, where a constant guess has "
            f"{figures['naive_error']:.3g}."
        )
    return findings + ([patch_finding("The patch", model)] if model.changes else [])


def patch_finding(subject: str, model: BattleModel) -> str:
    """Who gained and who lost. The sentence begins with the `subject`."""
    changes, parts = pd.DataFrame(model.changes), []
    for verdict, verb, order in (("gains", "helps", 1), ("loses", "hurts", -1)):
        rows = changes[changes["verdict"] == verdict][::order]
        if names := [
            f"{r.unit} ({100 * r.change:+.1f} points; {100 * r.low:+.1f} to {100 * r.high:+.1f})"
            for r in rows.itertuples()
        ]:
            parts.append(f"{verb} {listing(names, NAMED)}")
    return f"{subject} {', and '.join(parts) or 'moves no win rate by more than noise could'}."


def battle_findings(model: BattleModel, explanation: Explanation, balance: pd.DataFrame | None) -> list[str]:
    metrics = model.validation
    findings = [
        *model.caveats(),
        f"The model names the winner of {metrics.get('accuracy', 0.5):.0%} of the battles that it did not learn from, "
        f"and its chances are off by {100 * metrics['calibration_error']:.1f} points on average.",
        *model_findings(model),
    ]
    # A unit that no army has twice, such as one that marks a side, is no squad.
    largest = model.odds.roster.coverage.largest_squad
    squads = np.array(model.vocabulary.units)[largest > model.odds.has_squads]
    for name, title, word in (
        ("suppression", "strongest counters", "against"),
        ("cooperation", "best partners", "with"),
    ):
        pairs = explanation.pairs[name].set_axis(["unit", "other", *explanation.pairs[name].columns[2:]], axis=1)
        pairs = pairs[pairs["clear"] & (pairs["log_odds"] > 0) & pairs[["unit", "other"]].isin(squads).all(axis=1)]
        pairs = pairs[pairs["unit"] < pairs["other"]] if name == "cooperation" else pairs
        if best := [f"{row.unit} {word} {row.other}" for row in pairs.nlargest(NAMED, "log_odds").itertuples()]:
            findings.append(f"The {title} are {listing(best)}.")
    return findings + ([] if balance is None or not model.has_signal else [_balance_finding(model, balance)])


def _balance_finding(model: BattleModel, balance: pd.DataFrame) -> str:
    parts = []
    for verdict, order in (("strong", 1), ("weak", -1)):
        rows = balance[balance["verdict"] == verdict][::order]
        if names := [f"{row.unit} ({row.win_rate:.0%})" for row in rows.itertuples()]:
            parts.append(f"{verdict.capitalize()}: {listing(names, NAMED)}.")
    if not parts:
        return "No unit is clearly strong or weak."
    change = f"moves {BUDGET_SHARE:.0%} of its budget to" if model.odds.has_squads else "swaps a pick for"
    return f"{' '.join(parts)} Those are the win rates of a typical army that {change} the unit."
