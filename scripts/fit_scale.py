"""`mgce fit` on 200 strategies × 2,000 scenarios, against a tenth as many cells. A tenth of the cells are missing."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd


def timed(strategies: int, scenarios: int) -> None:
    rng = np.random.default_rng(0)
    i, j = np.nonzero(rng.random((strategies, scenarios)) > 0.1)
    skill, difficulty = rng.normal(size=(strategies, 8)), rng.normal(size=scenarios)
    score = 1 / (1 + np.exp(difficulty[j] - skill[i, j % 8])) + rng.normal(0, 0.03, len(i))
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"strategy": i, "scenario": j, "score": score}).to_csv(f"{folder}/scores.csv", index=False)
        pd.DataFrame({"scenario": range(scenarios), "capability": np.arange(scenarios) % 8}).to_csv(
            f"{folder}/tags.csv"
        )
        for command in (
            "fit scores.csv --tags tags.csv --out m",
            "profile m --out p.csv",
            "predict m --out p.csv",
            "plan m --budget 40000 --out p.csv",
            "stats m",
        ):
            start = time.perf_counter()
            child = subprocess.Popen(
                [sys.executable, "-m", "mgce_ray", *command.split()], cwd=folder, stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            print(
                f"{strategies} × {scenarios}: {command.split()[0]} {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    for size in ((200, 200), (20, 2000), (200, 2000)):
        timed(*size)
