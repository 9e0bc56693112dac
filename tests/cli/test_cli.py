import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
from helpers import mgce

from mgce_ray.datasets import make_battles, make_scores


def test_help_imports_nothing_heavy():
    imports = mgce("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules and not modules & {"torch", "numba", "ray", "pandas"}


def test_fit_profile_and_predict(tmp_path):
    scores, tags, _ = make_scores(strategies=4, scenarios=8)
    for name, table in {"scores": scores, "tags": tags, "trials": scores.head(8)}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    fitted = mgce(
        "fit", "scores.csv", "--tags", "tags.csv", "--bounds", "-1", "2", "--out", "m", "--json", cwd=tmp_path
    )
    assert json.loads(fitted.stdout)["validation"]["cells"] == 12
    assert len(json.loads(mgce("profile", "m", "--json", cwd=tmp_path).stdout)) == 16
    assert mgce("predict", "m", "--trials", "trials.csv", "--out", "p.csv", cwd=tmp_path).returncode == 0
    assert list(pd.read_csv(tmp_path / "p.csv"))[:6] == ["strategy", "scenario", "environment", "score", "low", "high"]


def test_battle_fit_and_predict(tmp_path):
    make_battles(count=500).to_csv(tmp_path / "log.csv", index=False)
    assert "auc" in mgce("battle", "fit", "log.csv", "--model", "massne", "--out", "m", cwd=tmp_path).stdout
    answer = mgce("battle", "predict", "m", "--a", "pike=25", "--b", "mage=3", "--json", cwd=tmp_path)
    assert json.loads(answer.stdout)[0]["p_a"] > 0.8


def test_a_mistake_is_one_message_and_status_2(tmp_path):
    result = mgce("run", "pursiut", "--out", "run", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "Did you mean 'pursuit'" in result.stderr and not any(tmp_path.iterdir())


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
