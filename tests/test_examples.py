"""The how-to's examples, run as it says."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
from helpers import mgce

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
