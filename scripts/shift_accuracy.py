"""`mgce run`'s predictions of shifts on recorded episodes of real policies, against even sampling.

Usage: python scripts/shift_accuracy.py SEEDS BUDGET_SHARE TABLE..., with tables as scripts/record_shifts.py writes them.
A budget share of 1 is the default budget. A game that deals out recorded scores has true means that are known exactly.
"""

import logging
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import mgce_ray

EPISODES, DRAWS = 30, 500


class Recorded(gymnasium.Env):
    """One step, whose action says which strategy plays. `scores` is by environment and variant, [strategy, start]."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(64)

    def __init__(self, scores: dict, value: float, environment: str = "base") -> None:
        self._scores = scores[environment, value]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        return 0, float(self.np_random.choice(self._scores[action])), True, False, {}


def constant(action: int, seen: np.ndarray) -> np.ndarray:
    return np.full(len(seen), action)


def study_of(table: pd.DataFrame, seed: int) -> dict:
    scenarios = {}
    for family, rows in table.groupby("family"):
        groups = rows.groupby(["environment", "value"])
        scores = {key: own.pivot(index="strategy", columns="episode", values="score").to_numpy() for key, own in groups}
        scenarios[family] = {"game": partial(Recorded, scores), "params": {"value": {"grid": np.unique(rows["value"])}}}
    names = np.unique(table["strategy"])
    return {
        "seed": seed,
        "episodes": EPISODES,
        "scenarios": scenarios,
        "strategies": {str(name): partial(constant, n) for n, name in enumerate(names)},
        "shifts": {name: {"params": {"environment": name}} for name in set(table["environment"]) - {"base"}},
    }


def even_error(cells: list[np.ndarray], budget: int) -> float:
    """Of raw means, where some cells get one episode more than the others."""
    rng, (each, more) = np.random.default_rng(0), divmod(budget, len(cells))
    errors = [np.mean([np.abs(rng.choice(x, (DRAWS, n)).mean(1) - x.mean()) for x in cells]) for n in (each, each + 1)]
    return float(np.average(errors, weights=[len(cells) - more, more]))


def measured(file: Path, seed: int, budget_share: float) -> Iterator[dict]:
    table = pd.read_parquet(file).astype({"strategy": "str", "environment": "str"})
    variant = table.groupby("family")["value"].rank(method="dense").astype(int) - 1
    cells = table.groupby(["environment", "strategy", table["family"] + "/" + variant.astype(str)])["score"].apply(
        np.array
    )
    budget = round(budget_share * EPISODES * cells.index.levshape[2])
    with tempfile.TemporaryDirectory() as run:
        predictions = mgce_ray.run(study_of(table, seed), run, budget=budget).predictions
    for shift, rows in predictions.query("environment != 'base'").groupby("environment"):
        rows, truth = rows.set_index(["strategy", "scenario"]).loc[cells[shift].index], cells[shift].map(np.mean)
        errors = {"ours": (rows["score"] - truth).abs().mean(), "even": even_error(list(cells[shift]), budget)}
        yield {"game": file.stem, "shift": shift, **errors, "coverage": truth.between(rows["low"], rows["high"]).mean()}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    seeds, share, *files = sys.argv[1:]
    rows = [row for file in files for seed in range(int(seeds)) for row in measured(Path(file), seed, float(share))]
    result = pd.DataFrame(rows).groupby(["game", "shift"]).mean().eval("ratio = ours / even")
    print(result.round(3), f"\ngeometric mean of the ratio {np.exp(np.log(result['ratio']).mean()):.3f}")
