"""The tutorial's commands run as it gives them, and lead to its conclusions."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import mgce_ray

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLE = DOCS / "examples/tutorial"


def code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / "tutorial.md").read_text(encoding="utf-8"), re.S)


def test_the_tutorial_shows_its_files_as_they_are():
    assert code_blocks("yaml") == [(EXAMPLE / "study.yaml").read_text()]
    [game] = code_blocks("python")
    assert game in (EXAMPLE / "cartpole.py").read_text()


@pytest.mark.slow
def test_the_tutorials_commands_lead_to_its_conclusions(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "tutorial")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for command in "".join(code_blocks("sh")).splitlines():
        result = subprocess.run(command.split(), cwd=folder, env=variables, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, (command, result.stderr)
        printed += result.stdout + result.stderr

    first, second = (int(count.replace(",", "")) for count in re.findall(r"(?m)^Reused ([\d,]+) episodes", printed))
    assert first == 0 and second >= 5 * 9 * 40  # every base cell of the first five strategies
    replayed = re.search(r"stored_score\n(.*)", printed)[1].split()
    assert replayed[5] == replayed[-1]  # `score` and `stored_score`

    ranking = mgce_ray.stats(folder / "run")["strategy"].tolist()
    assert len(ranking) == 6 and ranking.index("sb3/ppo_8k") < ranking.index("random")
    cells = pd.read_csv(folder / "run/predictions.csv").query("strategy == 'sb3/ppo_8k'")
    noisy = cells[cells["scenario"].str.startswith("noisy_sensors")].groupby("environment")["score"].mean()
    assert noisy["laggy"] < noisy["base"] / 2
    assert (folder / "run/verification.csv").is_file() and (folder / "run/report.html").is_file()
