"""What importing `mgce_ray.battle` loads, and what adding a predictor takes."""

import shutil
import subprocess
import sys
from pathlib import Path

import mgce_ray

HEADCOUNT = """
import numpy as np

from mgce_ray.battles.models.predictor import ArrayPredictor


class Headcount(ArrayPredictor):
    def learn(self, battles, seed):
        return {"offset": np.ones(1)}

    def logits(self, battles):
        strength = np.log(battles.counts.sum(2) + self.arrays["offset"])
        return strength[:, 0] - strength[:, 1]
"""
USE_HEADCOUNT = """
from mgce_ray import battle, load_model
from mgce_ray.datasets import UNITS, make_battles

battle.fit(make_battles(count=200), "model", model="headcount")
model = load_model("model")
assert model.name == "headcount" and model.validation["auc"] > 0.85
assert model.predict(a="pike=20", b="mage=5")["p_a"].item() > 0.8
assert model.counter("pike=9", costs=dict.fromkeys(UNITS, 10) | {"mage": 5})["army"][0] == "mage=18"
assert (battle.explain(model).utility["utility"] > 0).all()
"""


def run_python(code, folder):
    result = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_the_battle_functions_loads_neither_ray_nor_numba(tmp_path):
    code = "import sys; from mgce_ray.battle import fit; print(fit.__name__, *{'ray', 'numba'} & set(sys.modules))"
    assert run_python(code, tmp_path).split() == ["fit"]


def test_a_new_predictor_is_one_file_and_one_row(tmp_path):
    """In a copy of the package, which Python then finds first in its working folder."""
    models = shutil.copytree(Path(mgce_ray.__file__).parent, tmp_path / "mgce_ray") / "battles/models"
    (models / "headcount.py").write_text(HEADCOUNT)
    catalog = (models / "catalog.py").read_text().replace('    "ltd2":', '    "headcount": Headcount,\n    "ltd2":')
    (models / "catalog.py").write_text("from mgce_ray.battles.models.headcount import Headcount\n" + catalog)
    run_python(USE_HEADCOUNT, tmp_path)
