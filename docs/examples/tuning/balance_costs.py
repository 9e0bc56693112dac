"""Optuna sets unit costs so that each unit wins half its battles at an equal budget, by asking a served model.

Usage: python balance_costs.py URL NAME [TRIALS], with a model from `mgce run battles`. Needs `pip install optuna`.
"""

import sys

import numpy as np
import optuna
import pandas as pd

import mgce_ray
from mgce_ray.core.study_file import CONFIGS

START = pd.read_csv(CONFIGS / "battle_units.csv").set_index("unit")["cost"][:5]
BUDGET, ENEMIES = 1200, 40


def battles(costs, seed):
    """For each unit, armies that spend half their budget on it, against armies of the other units."""
    rng, rows = np.random.default_rng(seed), []
    for unit in costs.index:
        for _ in range(ENEMIES):
            ally, *enemies = rng.choice(costs.index.drop(unit), 3, replace=False)
            sides = ({name: round(BUDGET / 2 / costs[name]) for name in side} for side in ([unit, ally], enemies))
            rows.append((unit, *sides))
    return pd.DataFrame(rows, columns=["unit", "army_a", "army_b"])


def imbalance(costs, win_rates, seed=0):
    table = battles(costs, seed)
    return (win_rates(table).groupby(table["unit"]).mean() - 0.5).abs().mean()


def tuned(win_rates, trials):
    search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    search.optimize(
        lambda trial: imbalance(START * [trial.suggest_float(u, 0.5, 2, log=True) for u in START.index], win_rates),
        trials,
    )
    return START * pd.Series(search.best_params)


def main(url, name, trials):
    model = mgce_ray.connect(url, name, pin=True)

    def simulated(table):
        fights = mgce_ray.battle.fight("battles", table, repeats=3)
        return fights["wins"] + fights["draws"] / 2

    found = {"start": START, "model": tuned(lambda table: model.predict(table)["p_a"], trials)}
    found["simulator"] = tuned(simulated, trials)
    print(pd.DataFrame(found).round())
    print(f"Asking the model took no fights, and the simulator {3 * trials * ENEMIES * len(START):,}.")
    judged = {
        source: np.mean([imbalance(costs, simulated, seed) for seed in (1, 2, 3)]) for source, costs in found.items()
    }
    print("Mean distance from a 50% win rate, on fresh fights: " + ", ".join(f"{k} {v:.3f}" for k, v in judged.items()))


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 150)
