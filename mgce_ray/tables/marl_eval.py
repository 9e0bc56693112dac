"""Reading and writing marl-eval's JSON, which nests suite, task, algorithm, run, step and metric."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location
from mgce_ray.tables.table_files import column_key

RETURNS = ("score", "return", "mean_episode_return", "episode_return")
# marl-eval needs a step in every run, so scores without any are written as the one step 0.
_NO_STEP = 0

Curve = dict[float, float]  # scores by step


def read_marl_eval(file: Location, metric: str) -> pd.DataFrame:
    """A row per value. Those of `absolute_metrics` have no step. The metric `score` is the return."""
    try:
        suites = json.loads(file.read_text())
        runs = [
            (algorithm, f"{suite}/{task}" if len(suites) > 1 else task, suite, run, entries)
            for suite, tasks in suites.items()
            for task, algorithms in tasks.items()
            for algorithm, by_run in algorithms.items()
            for run, entries in by_run.items()
        ]
        rows = [
            (*names, step, value)
            for *names, entries in runs
            for step, values in _evaluations(entries, metric, f"{file}: {'/'.join(names)}")
            for value in values
        ]
    except UserError:
        raise
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise UserError(
            f"{file}: this is not marl-eval's JSON, which nests suite, task, algorithm, run and step_N. "
            "For one object a line, name the file .jsonl."
        ) from error
    return pd.DataFrame(rows, columns=["strategy", "scenario", "game", "run", "step", metric])


def _evaluations(entries: dict[str, Any], metric: str, place: str) -> list[tuple[float, list[float]]]:
    """One run's values by step, and last those of its final evaluation, unless they repeat the last step's."""
    by_key = {key.lower(): {column_key(name): value for name, value in entry.items()} for key, entry in entries.items()}
    logged = [name for entry in by_key.values() for name in entry]
    name = next((name for name in (RETURNS if metric == "score" else [metric]) if name in logged), None)
    if name is None:
        raise UserError(
            f"{place} has no metric {metric!r}; name one with {argument('score')}. {suggest(metric, logged)}"
        )
    steps, final = [], []
    for key, entry in by_key.items():
        if not (values := np.ravel(np.array(entry.get(name, []), float)).tolist()):
            continue
        if "absolute" in key:
            final = values
        elif number := re.fullmatch(r"step_(\d+)", key):
            steps.append((float(np.mean(entry.get("step_count", int(number[1])))), values))
        else:
            raise ValueError(key)
    steps.sort(key=lambda evaluation: evaluation[0])
    if steps == [(_NO_STEP, final)]:
        steps = []
    return steps if steps and final in ([], steps[-1][1]) else [*steps, (np.nan, final)]


def marl_eval_json(runs: pd.DataFrame, finals: pd.DataFrame, suite: str, source: str) -> str:
    """From a row per run and step of each cell, and the one of those per run that is its final score.

    marl-eval looks up the first cell's names of runs and steps in every other cell, so all get the same ones.
    """
    _check_names(finals, source)
    curves: dict[tuple[str, str, str], Curve] = {
        key: dict(zip(own["step"], own["score"], strict=True))
        for key, own in runs.dropna(subset="step").sort_values("step").groupby(["scenario", "strategy", "run"])
    }
    curves = _aligned(curves, source)
    usual_steps = list(next(iter(curves.values()), [_NO_STEP]))
    tasks: dict[str, Any] = {}
    for name, row in _named_runs(finals, source):
        # A strategy that was not trained scores the same at every step.
        curve = curves.get((row.scenario, row.strategy, row.run)) or dict.fromkeys(usual_steps, row.score)
        entries = {
            f"step_{n}": {"step_count": int(step) if step % 1 == 0 else step, "return": [score]}
            for n, (step, score) in enumerate(curve.items(), 1)
        }
        by_run = tasks.setdefault(row.scenario, {}).setdefault(row.strategy, {})
        by_run[name] = entries | {"absolute_metrics": {"return": [row.score]}}
    return json.dumps({suite: tasks}, indent=1)


def _check_names(finals: pd.DataFrame, source: str) -> None:
    for column in ("strategy", "scenario"):
        names = finals[column].drop_duplicates()
        if len(clashes := names[names.str.lower().duplicated(keep=False)]):
            raise UserError(f"{source}: marl-eval ignores case, and would merge {listing(clashes)}. Rename one.")
    if len(commas := finals["strategy"][finals["strategy"].str.contains(",")]):
        raise UserError(f"{source}: marl-eval allows no comma in a name such as {commas.iloc[0]!r}. Rename it.")


def _aligned(curves: dict[tuple[str, str, str], Curve], source: str) -> dict[tuple[str, str, str], Curve]:
    """marl-eval matches runs' steps by position, so curves of different lengths keep only the steps that all have."""
    if len({len(curve) for curve in curves.values()}) <= 1:
        return curves
    shared = sorted(set.intersection(*map(set, curves.values())))
    log.warning("%s: marl-eval needs as many steps in every run, so it gets the %d that all have.", source, len(shared))
    return {key: {step: curve[step] for step in shared} for key, curve in curves.items() if shared}


def _named_runs(finals: pd.DataFrame, source: str) -> Iterator[tuple[str, Any]]:
    """Each run with its name in the file: its own if every cell has the same names, and otherwise its number."""
    cells = {key: list(own.itertuples()) for key, own in finals.groupby(["scenario", "strategy"])}
    count = max(map(len, cells.values()))
    untrained = [key for key, rows in cells.items() if [row.run for row in rows] == [""]]
    if untrained and count > 1:
        names = listing(dict.fromkeys(strategy for _, strategy in untrained))
        log.warning(
            "%s: marl-eval needs as many runs of every strategy, so it gets %d copies of %s.", source, count, names
        )
        cells |= {key: cells[key] * count for key in untrained}
    for key in pd.MultiIndex.from_product([finals["scenario"].unique(), finals["strategy"].unique()]):
        if (found := len(cells.get(key, []))) < count:
            raise UserError(
                f"{source}: marl-eval needs as many runs of every strategy in every scenario, and {key[1]!r} has "
                f"{found} of {count} in {key[0]!r}. Add them, or use `mgce stats`."
            )
    names_agree = finals["run"].nunique() == finals["run"].str.lower().nunique() == count
    for rows in cells.values():
        for number, row in enumerate(rows):
            yield (row.run if names_agree and not untrained else str(number)), row
