"""Reading and writing marl-eval's JSON, which nests suite, task, algorithm, run, step and metric."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.storage import Location

RETURNS = ("score", "return", "mean_episode_return", "episode_return")


def read_marl_eval(file: Location, metric: str) -> pd.DataFrame:
    """A row per value of each run's last step. The metric `score` is the return, under any of its usual names."""
    try:
        suites = json.loads(file.read_text())
        runs = [
            (algorithm, f"{suite}/{task}" if len(suites) > 1 else task, suite, run, steps)
            for suite, tasks in suites.items()
            for task, algorithms in tasks.items()
            for algorithm, by_run in algorithms.items()
            for run, steps in by_run.items()
        ]
        rows = [
            (*names, value)
            for *names, steps in runs
            for value in _final_values(steps, metric, f"{file}: {'/'.join(names)}")
        ]
    except UserError:
        raise
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise UserError(
            f"{file}: this is not marl-eval's JSON, which nests suite, task, algorithm, run and step_N. "
            "For one object a line, name the file .jsonl."
        ) from error
    return pd.DataFrame(rows, columns=["strategy", "scenario", "game", "run", metric])


def marl_eval_json(runs: pd.DataFrame, suite: str) -> str:
    """From a row per run of each cell."""
    tasks: dict[str, Any] = {}
    for row in runs.itertuples():
        result = {"return": [row.score]}
        by_run = tasks.setdefault(row.scenario, {}).setdefault(row.strategy, {})
        by_run[row.run or "0"] = {"step_1": {"step_count": 0, **result}, "absolute_metrics": result}
    return json.dumps({suite: tasks}, indent=1)


def _final_values(steps: dict[str, Any], metric: str, place: str) -> list[float]:
    numbered = {int(match[1]): key for key in steps if (match := re.fullmatch(r"step_(\d+)", key.lower()))}
    metrics = {re.sub(r"\s+", "_", name.lower()): values for name, values in steps[numbered[max(numbered)]].items()}
    for name in RETURNS if metric == "score" else [metric]:
        if name in metrics:
            return np.ravel(np.array(metrics[name], float)).tolist()
    raise UserError(f"{place} has no metric {metric!r}; name one with {argument('score')}. {suggest(metric, metrics)}")
