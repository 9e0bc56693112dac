"""marl-eval's JSON, both ways."""

import json

import numpy as np
import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError
from mgce_ray.tables.score_tables import read_scores

RUNS = pd.DataFrame(
    [(a, x, f"{a}{x}{run}", step, run + step) for a in "ab" for x in "xy" for run in (0, 1) for step in (10, 20)],
    columns=["strategy", "scenario", "run", "step", "score"],
)


def written(tmp_path, run):
    (file := tmp_path / "in.json").write_text(json.dumps({"smac": {"3m": {"qmix": {"0": run, "1": run}}}}))
    return file


def exported(tmp_path, table):
    """By algorithm: [run, task, step], the final score last. As in marl-eval, all keys are the first cell's."""
    mgce_ray.convert(table, tmp_path / "out.json")
    [tasks] = json.loads((tmp_path / "out.json").read_text()).values()
    algorithms = next(iter(tasks.values()))
    runs = next(iter(algorithms.values()))
    steps = next(iter(runs.values()))
    return {
        name: [
            [[np.mean(task[name][run][step]["return"]) for step in steps] for task in tasks.values()] for run in runs
        ]
        for name in algorithms
    }


@pytest.mark.parametrize("step", ["step_{}", "STEP_{}"])
@pytest.mark.parametrize("final", [{}, {"absolute_metrics": {}}])
def test_without_absolute_metrics_the_last_step_counts(tmp_path, step, final):
    run = {step.format(n): {"step_count": n, "return": [n, n + 1], "win_rate": [0.5]} for n in (10, 2, 9)}
    [cell] = read_scores(file := written(tmp_path, final | run)).itertuples()
    assert (cell.strategy, cell.scenario, cell.game, cell.score, len(cell.runs)) == ("qmix", "3m", "smac", 10.5, 2)
    assert read_scores(file, "win_rate")["score"].item() == 0.5


def test_absolute_metrics_are_final_and_the_curve_keeps_every_step(tmp_path):
    steps = {f"step_{n}": {"step_count": 100 * n, "return": [n]} for n in (1, 2)}
    file = written(tmp_path, {"absolute_metrics": {"return": [7, 9]}, **steps})
    for source in (file, mgce_ray.convert(file)):
        assert [read_scores(source, step=step)["score"].item() for step in (None, 100, 200)] == [8, 1, 2]
    assert exported(tmp_path, file) == {"qmix": [[[1, 2, 8]]] * 2}


def test_runs_whose_names_differ_by_cell_are_numbered(tmp_path):
    assert exported(tmp_path, RUNS)["b"] == [[[10, 20, 20]] * 2, [[11, 21, 21]] * 2]
    assert mgce_ray.convert(tmp_path / "out.json")["step"].tolist() == [10, 20] * 8


def test_a_scripted_strategy_is_repeated_and_uneven_curves_are_cut(tmp_path):
    scripted = pd.DataFrame({"strategy": "c", "scenario": ["x", "y"], "score": 5})
    arrays = exported(tmp_path, pd.concat([RUNS.drop(0), scripted]))
    assert (arrays["a"][0], arrays["c"]) == ([[20, 20]] * 2, [[[5, 5]] * 2] * 2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (RUNS[2:], "'a' has 1 of 2 in 'x'"),
        (RUNS[4:], "'a' has 0 of 2 in 'x'"),
        (RUNS.replace("b", "A"), "ignores case"),
        (RUNS.replace("b", "b,c"), "no comma"),
    ],
)
def test_what_marl_eval_would_misread_is_not_written(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        exported(tmp_path, table)


def test_a_real_file_gives_its_absolute_metrics(public_data):
    [tasks] = json.loads((file := public_data / "formats/marl_eval_lbf.json").read_text()).values()
    for cell in read_scores(file).itertuples():
        finals = [
            run["absolute_metrics"]["mean_episode_return"] for run in tasks[cell.scenario][cell.strategy].values()
        ]
        assert cell.score == pytest.approx(np.mean(finals))
