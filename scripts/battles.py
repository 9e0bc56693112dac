"""The battle model's figures in docs/benchmarks.md.

Usage: python scripts/battles.py starcraft DATA, or python scripts/battles.py counters RUN, where DATA holds the
public data sets and RUN is what `mgce run battles` wrote.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import mgce_ray
from mgce_ray.battles.army_text import army_texts
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.folds import matchups
from mgce_ray.battles.models.metrics import evaluate
from mgce_ray.workflows.battle_simulation import load_simulation


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mgce_ray", "battle", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def starcraft(data: Path, folder: Path) -> None:
    """Speed, held-out accuracy and explanations on the StarCraft II log."""
    log = pd.read_csv(data / "sc2/battles.csv")
    held_out = (
        matchups(read_log(log).battles) % 97 % 10 == 3
    )  # with their rematches, and unrelated to a fit's own folds
    log[~held_out].to_csv(folder / "train.csv", index=False)
    test = read_log(log[held_out]).battles
    winners = test.swapped(test.outcome < 0.5)
    for name in ("massne", "ensemble"):
        fit_seconds = timed("fit", folder / "train.csv", "--model", name, "--out", folder / name)
        predict_seconds = timed("predict", folder / name, data / "sc2/battles.csv", "--out", folder / "predictions.csv")
        model, start = mgce_ray.load_model(folder / name), time.perf_counter()
        mgce_ray.battle.predict(model, data / "sc2/battles.csv")
        print(
            f"{name}: fit {fit_seconds:.0f} s; predict {predict_seconds:.1f} s by command, {time.perf_counter() - start:.2f} s by library"
        )
        doubled = replace(winners, counts=winners.counts * np.float32([[2], [1]]))
        figures = evaluate(model.odds.logits(test), test) | {
            "doubled winner favoured": np.mean(model.odds.logits(doubled) > 0)
        }
        print(pd.Series(figures).round(4).to_dict())
        explanation = mgce_ray.battle.explain(model)
        for table in (explanation.suppression, *([explanation.learned["suppression"]] if explanation.learned else [])):
            print(" siege tanks against", table.loc["siegetank", ["roach", "ravager", "corruptor"]].round(2).to_dict())
        marginal = explanation.utility.groupby("unit")["marginal"]
        print(
            f" the last unit adds less than the first for {(marginal.last() < marginal.first()).sum()} of {marginal.ngroups}"
        )


def counters(run: Path) -> None:
    """Whether the counters of a run's model hold in the simulator."""
    model, study = mgce_ray.load_model(run), run / "study.yaml"
    simulation = load_simulation(study)
    fresh = simulation.random_battles(2**40 + np.arange(500))
    sides = {
        f"army_{side}": army_texts(fresh.units[:, n], fresh.counts[:, n], fresh.vocabulary)
        for n, side in enumerate("ab")
    }
    pairs = pd.DataFrame(sides | {"terrain": np.array(fresh.vocabulary.terrains)[fresh.terrain]})

    def fought(armies: object, enemies: pd.DataFrame) -> pd.DataFrame:
        return mgce_ray.battle.fight(study, enemies.assign(army_a=armies, army_b=enemies["army"]))

    def best(enemies: pd.DataFrame, **options: object) -> pd.DataFrame:
        answers = [
            mgce_ray.battle.counter(model, e.army, terrain=e.terrain, top=1, **options) for e in enemies.itertuples()
        ]
        return pd.concat(answers, ignore_index=True)

    def show(case: str, answers: pd.DataFrame, enemies: pd.DataFrame) -> None:
        print(
            f"{case}: wins {fought(answers['army'], enemies)['wins'].mean():.3f}, reported {answers['win_rate'].mean():.3f}"
        )

    enemies, start = pairs[:100].assign(army=pairs["army_b"]), time.perf_counter()
    answers = best(enemies)
    print(f"{(time.perf_counter() - start) / len(enemies):.2f} s a search")
    show("new enemies", answers, enemies)
    # One budget for all, so that a fixed army is a fair rival.
    built = enemies.assign(army=best(enemies, budget=2500)["army"])
    answers = best(built, budget=2500)
    show("enemies that counter built", answers, built)
    rivals = {
        *answers["army"],
        *mgce_ray.battle.counter(model, enemies=built[["army", "terrain"]], budget=2500)["army"],
    }
    shortlist = sorted(
        rivals,
        key=lambda a: -mgce_ray.battle.predict(model, built.assign(army_a=a, army_b=built["army"]))["p_a"].mean(),
    )
    print(
        f" the best single army among them wins {max(fought(army, built)['wins'].mean() for army in shortlist[:15]):.3f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1] == "starcraft":
            starcraft(Path(sys.argv[2]), Path(scratch))
        else:
            counters(Path(sys.argv[2]))
