"""The battle model where the truth is known, for docs/benchmarks.md: intervals, false verdicts and patches.

Usage: python scripts/battle_truths.py intervals|shuffled|patch [FIRST_SEED]. Defaults were chosen on seeds below 100.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from mgce_ray import battle
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.workflows.battle_simulation import load_simulation

QUERIES, REPEATS = 400, 200  # battles with a known truth, and the fights that measure it in the simulator
# Picks, team size, battles, and the standard deviations of a pick's and of a pair's effect in log odds.
MADE_UP = {
    "drafts": [(30, 5, 600, 0.5, 0), (30, 5, 4000, 0.4, 0), (30, 5, 4000, 0.3, 0.15), (100, 5, 8000, 0.2, 0.05)],
    "decks": [(12, 1, 6000, 0.3, 1), (12, 1, 3000, 0.5, 0), (30, 1, 3000, 0.5, 0.3), (5, 1, 1000, 0.3, 1)],
}
PATCH = {"scale": {"archer": {"ground_damage": 1.4}, "knight": {"hit_points": 0.7}}}


def made_up_log(picks: int, size: int, battles: int, pick_sd: float, pair_sd: float, seed: int) -> pd.DataFrame:
    """Random teams, with the `truth` that decided who won."""
    rng = np.random.default_rng(seed)
    strength, (allies, enemies) = rng.normal(0, pick_sd, picks), np.triu(rng.normal(0, pair_sd, (2, picks, picks)), 1)
    teams = rng.random((battles, picks)).argsort(1)[:, : 2 * size].reshape(-1, 2, size)
    power = strength[teams].sum(2) + allies[teams[..., None], teams[:, :, None]].sum((2, 3))
    truth = expit(power @ [1, -1] + (enemies - enemies.T)[teams[:, 0, :, None], teams[:, 1, None]].sum((1, 2)))
    a, b = ([" ".join(f"u{pick}=1" for pick in team) for team in teams[:, side]] for side in (0, 1))
    winner = np.where(rng.random(battles) < truth, "a", "b")
    return pd.DataFrame({"army_a": a, "army_b": b, "winner": winner, "truth": truth})


def simulated_log(study: dict, count: int, first: int, shift: str | None = None) -> pd.DataFrame:
    simulation, numbers = load_simulation(study, shift), first * 10**6 + np.arange(count)
    return simulation.fought(simulation.random_battles(numbers), numbers).iloc[:, :4]


def with_truth(study: dict, log: pd.DataFrame, shift: str | None = None) -> pd.DataFrame:
    fights = battle.fight(study, log, repeats=REPEATS, shift=shift)
    return log.assign(truth=(fights["wins"] + fights["draws"] / 2).to_numpy())


def accuracy(model: BattleModel, queries: pd.DataFrame, resolution: float = 0) -> pd.Series:
    """`resolution` is how finely the truth was measured: no interval holds a rate of exactly 0 or 1."""
    predicted, truth = model.predict(queries.drop(columns="truth")), queries["truth"].to_numpy()
    low, high = predicted["p_a_low"], predicted["p_a_high"]
    covered = (low - resolution <= truth) & (truth <= high + resolution)
    return pd.DataFrame({"covered": covered, "width": high - low, "error": (predicted["p_a"] - truth).abs()}).mean()


def intervals(seed: int) -> None:
    for kind, cases in MADE_UP.items():
        figures = {}
        for picks, size, battles, *spreads in cases:
            logs = [made_up_log(picks, size, battles + QUERIES, *spreads, seed + n) for n in range(8)]
            rows = [accuracy(battle.fit(log[:battles].drop(columns="truth")), log[battles:]) for log in logs]
            figures[str((picks, size, battles, *spreads))] = pd.DataFrame(rows).mean()
        print(kind, pd.DataFrame(figures).assign(all=lambda table: table.mean(axis=1)).T.round(3), flush=True)
    study = {"seed": seed, "battles": {}}
    queries = with_truth(study, simulated_log(study, QUERIES, 1))
    for battles in (2000, 10_000, 30_000):
        figures = accuracy(battle.fit(simulated_log(study, battles, 0)), queries, 1 / REPEATS)
        print(f"simulator, {battles:,} battles", figures.round(3).to_dict(), flush=True)


def shuffled(seed: int) -> None:
    """Ten logs of each kind."""
    verdicts, study = {}, {"seed": seed, "battles": {}}
    makers = {
        "small drafts": lambda n: made_up_log(30, 5, 600, 0.5, 0, n),
        "drafts": lambda n: made_up_log(100, 5, 8000, 0.2, 0, n),
        "decks": lambda n: made_up_log(12, 1, 3000, 0.3, 1, n),
        "simulator": lambda n: simulated_log(study, 1500, n),
    }
    for kind, make in makers.items():
        for n in range(seed, seed + 10):
            log = make(n).drop(columns="truth", errors="ignore")
            model = battle.fit(log.assign(winner=np.random.default_rng(n).permutation(log["winner"])))
            costs = load_simulation(study).units[["cost"]].reset_index() if kind == "simulator" else None
            verdicts[kind, n] = model.balance(units=costs)["verdict"].isin(["strong", "weak"]).any()
    print("logs with any verdict:", pd.Series(verdicts).groupby(level=0).sum().to_dict())


def patch(seed: int) -> None:
    """The error on battles with the patched units, of an adapted model and of fresh fits."""
    study = {"seed": seed, "battles": {}, "shifts": {"patch": PATCH}}
    before, after = load_simulation(study), load_simulation(study, "patch")
    old_units, new_units = (simulation.units.reset_index() for simulation in (before, after))
    log = simulated_log(study, 4 * QUERIES, 1, "patch")
    has_unit = (log["army_a"] + log["army_b"]).str.contains("|".join(PATCH["scale"]))
    queries = with_truth(study, log[has_unit][:QUERIES], "patch")

    def show(case: str, model: BattleModel) -> None:
        print(case, accuracy(model, queries, 1 / REPEATS).round(4).to_dict(), flush=True)

    base = battle.fit(simulated_log(study, 30_000, 0), units=old_units)
    show("the old model", base)
    show("with the new statistics", base.with_units(after.units))
    with tempfile.TemporaryDirectory() as folder:
        for count in (30, 100, 300, 1000):
            planned = base.plan(units=new_units, count=count, seed=seed)
            battle.fight(study, planned, repeats=1, shift="patch", out=(fought := Path(folder, f"{count}.csv")))
            show(f"adapted from {count} planned", battle.fit(fought, from_model=base, units=new_units))
            show(" without statistics", battle.fit(fought, from_model=base, changed=list(PATCH["scale"])))
            show(" random, told nothing", battle.fit(simulated_log(study, count, 2, "patch"), from_model=base))
    for count in (1000, 3000, 10_000, 30_000):
        show(f"fresh from {count:,}", battle.fit(simulated_log(study, count, 2, "patch"), units=new_units))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    {"intervals": intervals, "shuffled": shuffled, "patch": patch}[sys.argv[1]](int((*sys.argv[2:], 100)[0]))
