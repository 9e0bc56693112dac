"""The how-to's examples, run as it says."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import mgce

pytestmark = pytest.mark.slow
DOCS = Path(__file__).parents[1] / "docs"


def run_example(name, tmp_path):
    folder = shutil.copytree(DOCS / "examples" / name, tmp_path / name)
    assert (folder / "study.yaml").read_text() in (DOCS / "how-to.md").read_text()
    if (folder / "train.py").exists():
        subprocess.run([sys.executable, "train.py"], cwd=folder, check=True)
    result = mgce("run", "study.yaml", "--out", "run", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert (folder / "run/report.html").is_file()
    return pd.read_csv(folder / "run/predictions.csv").groupby(["strategy", "environment"])["score"].mean()


def test_a_stable_baselines3_checkpoint(tmp_path):
    scores = run_example("single_agent", tmp_path)
    assert scores["mine", "base"] > 3 * scores["random", "base"] and scores["mine", "laggy"] < scores["mine", "base"]


def test_an_opponent_shift(tmp_path):
    scores = run_example("opponent_shift", tmp_path)
    assert scores["lead", "base"] > scores["lead", "smart_prey"] > scores["random", "smart_prey"]


def test_the_learning_example(tmp_path):
    study = (DOCS / "learning.md").read_text().split("```yaml")[1].split("```")[0]
    (tmp_path / "study.yaml").write_text(study.replace("  slow: {learn: iql}\n", ""))
    assert "quick" in mgce("learn", "study.yaml", cwd=tmp_path).stdout
    assert mgce("rollout", "study.yaml", "--out", "run", cwd=tmp_path).returncode == 0
    quick, random = pd.read_csv(tmp_path / "run/scores.csv")["score"]
    assert quick > 5 * random


def test_ray_tune_picks_a_policy_from_probes(tmp_path):
    said = subprocess.check_output(
        [sys.executable, DOCS / "examples/tuning/choose_policy.py", tmp_path, "8"], text=True
    )
    picked, best, median = map(float, re.findall(r"\d\.\d{3}", said.splitlines()[-1]))
    assert median <= picked <= best and "Probes took 1,200 episodes, and playing everything 57,600." in said
