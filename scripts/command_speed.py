"""Times each command and its Python function on three sizes of input, for docs/benchmarks.md.

Usage: python scripts/command_speed.py scores|battles|studies

Each of those functions writes its inputs, and returns the commands, each with its Python call or None. A name in
parentheses is a Python call that has no command.
"""

import contextlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import mgce_ray
from mgce_ray.core.study_file import CONFIGS


def scores(scenarios: int) -> dict:
    """A table of up to 200 strategies, with a tenth of its cells missing."""
    rng, strategies = np.random.default_rng(0), min(scenarios, 200)
    i, j = np.nonzero(rng.random((strategies, scenarios)) > 0.1)
    skill, difficulty = rng.normal(size=(strategies, 8)), rng.normal(size=scenarios)
    score = 1 / (1 + np.exp(difficulty[j] - skill[i, j % 8])) + rng.normal(0, 0.03, len(i))
    table = pd.DataFrame({"strategy": i, "scenario": j, "score": score})
    table.to_csv("scores.csv", index=False)
    table.eval("score = score - 0.1").sample(scenarios, random_state=0).to_csv("trials.csv", index=False)
    table[: scenarios // 5].assign(strategy="new").to_csv("probes.csv", index=False)
    pd.DataFrame({"scenario": range(scenarios), "capability": np.arange(scenarios) % 8}).to_csv("tags.csv", index=False)
    return {
        "convert scores.csv --out o.parquet": lambda: mgce_ray.convert("scores.csv", "o.parquet"),
        "fit scores.csv --tags tags.csv --out m": lambda: mgce_ray.fit("scores.csv", tags="tags.csv"),
        "profile m --out o.csv": lambda: mgce_ray.profile("m"),
        "profile m --scores probes.csv --out o.csv": lambda: mgce_ray.profile("m", scores="probes.csv"),
        "predict m --trials trials.csv --out o.csv": lambda: mgce_ray.predict("m", trials="trials.csv"),
        "plan m --budget 40000 --out o.csv": lambda: mgce_ray.plan("m", budget=40_000),
        "plan m --probes 5": lambda: mgce_ray.plan("m", probes=5),
        "stats m": lambda: mgce_ray.stats("m"),
        "report m": lambda: mgce_ray.report("m"),
    }


def battles(count: int) -> dict:
    Path("study.yaml").write_text(f"battles: {{count: {count}}}")
    shutil.copy(CONFIGS / "battle_units.csv", "units.csv")
    return {
        "battle simulate study.yaml --out log.csv": None,
        "battle fit log.csv --units units.csv --out m": None,
        "battle predict m log.csv --out o.csv": lambda: mgce_ray.battle.predict("m", "log.csv"),
        "battle explain m --out why": lambda: mgce_ray.battle.explain("m"),
        "battle counter m --enemy knight=10": lambda: mgce_ray.battle.counter("m", "knight=10"),
        "battle balance m": lambda: mgce_ray.battle.balance("m"),
        f"battle fight study.yaml --a knight=10 --b archer=9 --repeats {count // 100}": lambda: mgce_ray.battle.fight(
            "study.yaml", a="knight=10", b="archer=9", repeats=count // 100
        ),
        "battle compare log.csv --models logistic,massne --folds 2": None,
        "report m": lambda: mgce_ray.report("m"),
    }


def studies(variants: int) -> dict:
    scenario = {"game": "pursuit", "variants": variants, "params": {"evader_speed": {"uniform": [0.6, 1.2]}}}
    study = {"episodes": 100, "scenarios": {"s": scenario}, "shifts": {"rocks": {"params": {"obstacles": 4}}}}
    study["strategies"] = {name: name for name in ("naive", "voronoi", "interceptor", "tracker", "random")}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    plan = pd.DataFrame({"scenario": [f"s/{n}" for n in range(variants)], "episodes": 50})
    return {
        "--help": None,
        "schema": mgce_ray.schema,
        "init pursuit --out new.yaml": None,
        "check study.yaml": None,
        "run study.yaml --out run": None,
        "rollout study.yaml --out all": None,
        "compare all --out c --seeds 1": None,
        "report run": lambda: mgce_ray.report("run"),
        "(episodes)": lambda: mgce_ray.episodes("all"),
        "(probe)": lambda: mgce_ray.probe("voronoi", "run", plan),
    }


def time_command(command: str) -> dict[str, float]:
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "mgce_ray", *shlex.split(command)]
    _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    return {"command": time.perf_counter() - start, "MB": usage.ru_maxrss / 1024}


def time_library_call(call) -> dict[str, float]:
    start = time.perf_counter()
    call()
    return {"library": time.perf_counter() - start}


SIZES = {scores: (10, 200, 2000), battles: (500, 20_000, 200_000), studies: (4, 50, 500)}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    prepare, rows = globals()[sys.argv[1]], {}
    with tempfile.TemporaryDirectory() as scratch:
        # Commands first: a child's peak memory starts from this process's, which the functions raise.
        jobs = {}
        for size in SIZES[prepare]:
            os.mkdir(f"{scratch}/{size}")
            with contextlib.chdir(f"{scratch}/{size}"):
                jobs[size] = prepare(size)
                for n, command in enumerate(jobs[size]):
                    rows[n, size] = {"job": command} | ({} if command.startswith("(") else time_command(command))
        for size in (SIZES[prepare][0], *SIZES[prepare]):  # the first round pays for the imports
            with contextlib.chdir(f"{scratch}/{size}"):
                for n, call in enumerate(jobs[size].values()):
                    rows[n, size] |= time_library_call(call) if call else {}
    print(pd.DataFrame(rows).T.sort_index().infer_objects().round(2).to_string(na_rep=""))
