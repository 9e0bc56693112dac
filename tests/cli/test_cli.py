import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest
from helpers import mgce
from typer.testing import CliRunner

import mgce_ray
from mgce_ray.cli import app
from mgce_ray.datasets import make_battles, make_scores


def output_of(*arguments):
    """What the command prints, run in this process."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def json_table(*arguments):
    return pd.DataFrame(json.loads(output_of(*arguments, "--json")))


def test_help_imports_nothing_heavy():
    imports = mgce("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules and not modules & {"torch", "numba", "ray", "pandas"}


def test_fit_profile_and_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores, tags, _ = make_scores(strategies=4, scenarios=8)
    for name, table in {"scores": scores, "tags": tags, "trials": scores.head(8)}.items():
        table.to_csv(f"{name}.csv", index=False)
    fitted = mgce("fit", "scores.csv", "--tags", "tags.csv", "--bounds", "-1", "2", "--out", "m", "--json")
    assert json.loads(fitted.stdout)["validation"]["cells"] == 16
    assert len(json_table("profile", "m")) == 16
    output_of("predict", "m", "--trials", "trials.csv", "--out", "p.csv")
    assert list(pd.read_csv("p.csv"))[:6] == ["strategy", "scenario", "environment", "score", "low", "high"]


def test_stats_prints_aggregates_and_pairs(capability_model, tmp_path):
    capability_model.save(tmp_path)
    expected = mgce_ray.stats(capability_model)
    pd.testing.assert_frame_equal(json_table("stats", tmp_path), expected)
    header, *lines = output_of("stats", tmp_path).splitlines()
    assert header.split() == list(expected) and [line.split()[0] for line in lines] == list(expected["strategy"])
    assert len(json_table("stats", tmp_path, "--pairs")) == 8 * 7 / 2
    assert json_table("stats", tmp_path, "--against", "s03")["against"].tolist() == ["s03"] * 7


def test_plan_prints_and_writes_trials_and_probes(capability_model, tmp_path):
    capability_model.save(folder := tmp_path / "model")
    expected = capability_model.plan(budget=90)
    printed = output_of("plan", folder, "--budget", 90, "--out", tmp_path / "plan.csv")
    assert printed.startswith(f"Wrote {len(expected)} rows") and expected["episodes"].sum() == 90
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "plan.csv"), expected)
    probes = json_table("plan", folder, "--probes", 3, "--budget", 30)
    assert probes["scenario"].nunique() == 3 and probes["episodes"].tolist() == [10] * 3


@pytest.mark.usefixtures("ray_running")
def test_compare_finds_the_model_that_a_shift_follows(tmp_path):
    scores = make_scores(strategies=4, scenarios=6)[0].assign(environment="base")
    shifted = scores.assign(environment="fog", score=scores["score"] - 0.25)
    pd.concat([scores, shifted]).rename(columns={"strategy": "algo"}).to_csv(tmp_path / "scores.csv", index=False)
    options = "--strategy", "algo", "--models", "unchanged,delta", "--seeds", 1, "--workers", 1
    header, *lines = output_of("compare", tmp_path / "scores.csv", *options, "--out", tmp_path / "out").splitlines()
    assert header.split()[:4] == ["environment", "anchor", "model", "mae"]
    assert [line.split()[:3] for line in lines] == [
        ["fog", anchor, model] for anchor in ("chosen", "each") for model in ("delta", "unchanged")
    ]
    assert pd.read_csv(tmp_path / "out/comparison.csv")["mae"].tolist() == pytest.approx([0, 0.25] * 2)
    assert "Predicted against true" in (tmp_path / "out/comparison.html").read_text()


def test_battle_fit_and_predict(tmp_path):
    make_battles(count=500).to_csv(tmp_path / "log.csv", index=False)
    assert "auc" in output_of("battle", "fit", tmp_path / "log.csv", "--model", "massne", "--out", tmp_path / "m")
    assert json_table("battle", "predict", tmp_path / "m", "--a", "pike=25", "--b", "mage=3")["p_a"][0] > 0.8


def test_a_mistake_is_one_message_and_status_2(tmp_path):
    result = mgce("run", "pursiut", "--out", "run", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "Did you mean 'pursuit'" in result.stderr and not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_wheel_runs_the_main_job_from_another_folder(tmp_path):
    """The new environment borrows this one's libraries, but not its mgce-ray: `.pth` files do not nest."""
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, Path(__file__).parents[2]], check=True, capture_output=True)
    venv.create(tmp_path / "env", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")], check=True, capture_output=True
    )
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "env": os.environ | {"PYTHONPATH": ""}}
    assert subprocess.run([tmp_path / "env/bin/mgce", "init"], **options).returncode == 0
    result = subprocess.run([tmp_path / "env/bin/mgce", "run", "pursuit", "--out", "run"], **options)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("voronoi", "collaboration", "run/report.html"))
    assert str(packages) in (tmp_path / "run/study.yaml").read_text()
    wanted = {"study.yaml", "episodes", "scores.csv", "predictions.csv", "model", "report.html"}
    assert wanted <= {file.name for file in (tmp_path / "run").iterdir()}
