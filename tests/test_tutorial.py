"""The tutorial's commands run as it gives them, on less training."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import mgce_ray

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLE = DOCS / "examples/tutorial"


def code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / "tutorial.md").read_text(encoding="utf-8"), re.S)


def test_the_tutorial_shows_its_study_as_it_is():
    assert code_blocks("yaml") == [(EXAMPLE / "study.yaml").read_text()]


@pytest.mark.slow
def test_the_tutorials_commands_give_curves_a_table_and_a_film(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "tutorial")
    (folder / "study.yaml").write_text((EXAMPLE / "study.yaml").read_text().replace("episodes: 20", "episodes: 5"))
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for command in "".join(code_blocks("sh")).splitlines():
        command = command.replace("train.py", "train.py 3000")
        result = subprocess.run(command.split(), cwd=folder, env=variables, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, (command, result.stderr)
        printed += result.stdout + result.stderr

    replayed = re.search(r"stored_score\n(.*)", printed)[1].split()
    assert replayed[7] == replayed[-1] and Image.open(folder / "worst.gif").n_frames > 1  # `score` and `stored_score`
    assert (
        mgce_ray.stats(folder / "run")["runs"].tolist() == [3, 3, 3] and "trpo & " in (folder / "iqm.tex").read_text()
    )
    assert set(mgce_ray.stats(folder / "run", table="learning")["step"]) == {1000, 2000, 3000}
    gravity = mgce_ray.stats(folder / "run", table="parameters", environment="base").query("family == 'gravity'")
    assert gravity.groupby("value")["score"].mean().is_monotonic_decreasing
    assert (folder / "figures/parameters-mass.pdf").read_bytes().startswith(b"%PDF")
    assert (folder / "run/report.html").read_text().count("data:image/webp") == 3
