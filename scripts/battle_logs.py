"""Held-out log loss on public logs, beside what a user would fit instead, for docs/benchmarks.md.

Usage: python scripts/battle_logs.py DATA, where DATA holds the public data sets.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

from mgce_ray import battle

FOLDS, SEED = 5, 7
Predictor = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]  # from the training and the test rows


def random_folds(log: pd.DataFrame) -> Iterator[np.ndarray]:
    fold = np.random.default_rng(SEED).permutation(len(log)) % FOLDS
    return (fold == number for number in range(FOLDS))


def show(case: str, log: pd.DataFrame, won: pd.Series, folds: list[np.ndarray], **predictors: Predictor) -> None:
    for name, predict in predictors.items():
        start = time.perf_counter()
        loss = np.mean([log_loss(won[rows], predict(log[~rows], log[rows]), labels=[False, True]) for rows in folds])
        print(f"{case}, {name}: log loss {loss:.4f}, {(time.perf_counter() - start) / len(folds):.1f} s", flush=True)


def ours(**options: object) -> Predictor:
    return lambda train, test: battle.fit(train, **options).predict(test)["p_a"].to_numpy()


def dota(data: Path) -> None:
    log = pd.read_csv(data / "dota2.csv")

    def logistic(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
        model = LogisticRegressionCV(Cs=20, scoring="neg_log_loss").fit(train.loc[:, "antimage":], train["won"])
        return model.predict_proba(test.loc[:, "antimage":])[:, 1]

    default = ours(signed="antimage:", winner="won", a_wins="1", b_wins="-1")
    show("Dota 2", log, log["won"] == 1, list(random_folds(log)), ours=default, logistic=logistic)


def pokemon(data: Path) -> None:
    log, units = pd.read_csv(data / "pokemon_combats.csv"), pd.read_csv(data / "pokemon.csv")
    table = units.set_index("#").drop(columns="Name").astype({"Type 1": "category", "Type 2": "category"})
    sides, won = ["First_pokemon", "Second_pokemon"], log["Winner"] == log["First_pokemon"]

    def features(rows: pd.DataFrame) -> pd.DataFrame:
        a, b = (table.loc[rows[side]].reset_index(drop=True) for side in sides)
        joined = pd.concat([a, b, a.select_dtypes("number") - b.select_dtypes("number")], axis=1)
        return joined.set_axis(range(joined.shape[1]), axis=1)

    def boosting(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
        model = lightgbm.LGBMClassifier(n_estimators=400, learning_rate=0.05, verbose=-1)
        return model.fit(features(train), won[train.index]).predict_proba(features(test))[:, 1]

    predictors = {"ours": ours(army_a=sides[0], army_b=sides[1], winner="Winner", units=units), "lightgbm": boosting}
    show("Pokémon", log, won, list(random_folds(log))[:1], **predictors)
    newcomers = units["#"].sample(80, random_state=SEED).tolist()
    show("Pokémon that never fought", log, won, [log[sides].isin(newcomers).any(axis=1).to_numpy()], **predictors)


def ladder(data: Path) -> None:
    log = pd.read_csv(data / "bot_ladder.csv")

    def observed_rates(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
        wins = train.value_counts().to_dict()
        pairs = zip(test["winner"], test["loser"], strict=True)
        return np.array([wins.get((a, b), 0) / (wins.get((a, b), 0) + wins.get((b, a), 0)) for a, b in pairs])

    def default(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
        return battle.fit(train).predict(test.set_axis(["army_a", "army_b"], axis=1))["p_a"].to_numpy()

    show("bot ladder", log, log["winner"].notna(), list(random_folds(log)), ours=default, observed=observed_rates)


if __name__ == "__main__":
    for measure in (dota, ladder, pokemon):
        measure(Path(sys.argv[1], "battles"))
