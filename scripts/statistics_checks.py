"""The figures on `stats` in docs/benchmarks.md: its intervals where the truth is known, and its speed beside rliable.

Usage: python scripts/statistics_checks.py intervals|speed. The second needs `pip install rliable`.
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.special import ndtr

import mgce_ray

SCENARIOS, COPIES, REPEATS, RESAMPLES = 20, 500, 200, 2000
SPREADS = {"narrow": 0.02, "wide": 0.2}
LEVELS = np.linspace(0, 1, SCENARIOS)


def table_of(arrays: dict[str, np.ndarray]) -> pd.DataFrame:
    """From each strategy's [run, scenario] scores."""
    frames = {name: pd.DataFrame(a).rename_axis(index="run", columns="scenario").stack() for name, a in arrays.items()}
    return pd.concat(frames, names=["strategy"]).rename("score").reset_index()


def runs_of(rng: np.random.Generator, count: int, spread: float, shared: float) -> np.ndarray:
    """`shared` is the part of a run's variance that all scenarios have."""
    common, own = rng.standard_normal((count, 1)), rng.standard_normal((count, SCENARIOS))
    return LEVELS + spread * (shared**0.5 * common + (1 - shared) ** 0.5 * own)


def intervals() -> None:
    rng, rows = np.random.default_rng(100), []
    for shared in (0, 0.5, 0.95):
        for runs in (3, 5, 10):
            arrays = {
                f"{kind} {n}": runs_of(rng, runs, SPREADS[kind], shared) for kind in SPREADS for n in range(COPIES)
            }
            table, row = mgce_ray.stats(table_of(arrays), raw=True), {"shared": shared, "runs": runs}
            for statistic in ("iqm", "mean", "median"):
                covered = (table[f"{statistic}_low"] <= 0.5) & (table[f"{statistic}_high"] >= 0.5)
                row[statistic] = covered.groupby(table["strategy"].str.split().str[0]).mean().round(2).tolist()
            called, beaten, covered_chance = [], [], []
            for _ in range(REPEATS):
                same = table_of({name: runs_of(rng, runs, 0.1, shared) for name in "abc"})
                called.append((mgce_ray.stats(same, raw=True)["tied_with"].str.len() < len("a, b")).any())
                better = table_of({"d": runs_of(rng, runs, 0.1, shared) + 0.1})
                pairs = mgce_ray.stats(pd.concat([same, better]), against="a").set_index("strategy")
                beaten += [not pairs.loc[name, "low"] <= 0.5 <= pairs.loc[name, "high"] for name in "bc"]
                covered_chance.append(pairs.loc["d", "low"] <= ndtr(0.5**0.5) <= pairs.loc["d", "high"])
            figures = {"any pair untied": called, "P excludes a half": beaten, "P covered": covered_chance}
            rows.append(row | {name: round(float(np.mean(values)), 3) for name, values in figures.items()})
            print(rows[-1], flush=True)


def speed() -> None:
    from arch.bootstrap import IIDBootstrap
    from rliable import library, metrics

    start_bootstrap = IIDBootstrap.__init__  # rliable passes an option that arch 8 has dropped
    IIDBootstrap.__init__ = lambda self, *arrays, random_state=None: start_bootstrap(self, *arrays)

    rng = np.random.default_rng(0)
    arrays = {f"s{n}": rng.lognormal(size=(10, 50)) for n in range(10)}
    names = "iqm", "mean", "median", "optimality_gap"
    table = table_of(arrays)
    mgce_ray.stats(table, raw=True)  # its imports
    start = time.process_time()
    ours = mgce_ray.stats(table, raw=True).set_index("strategy")[list(names)]
    middle = time.process_time()
    theirs, _ = library.get_interval_estimates(
        arrays,
        lambda scores: np.array([getattr(metrics, f"aggregate_{name}")(scores) for name in names]),
        reps=RESAMPLES,
    )
    seconds = middle - start, time.process_time() - middle
    print("ours {:.3f} s, rliable {:.1f} s".format(*seconds), f"{seconds[1] / seconds[0]:.0f} times as fast")
    print(
        "largest difference of a point estimate:", max(np.abs(ours.loc[name] - theirs[name]).max() for name in arrays)
    )


if __name__ == "__main__":
    {"intervals": intervals, "speed": speed}[sys.argv[1]]()
