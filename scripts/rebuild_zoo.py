"""Train the zoo again, on the base environments of the bundled studies.

Usage: python scripts/rebuild_zoo.py FOLDER [STUDY...]. FOLDER keeps the work, so an interrupted run goes on.
"""

import logging
import shutil
import sys
from pathlib import Path

import yaml

import mgce_ray
from mgce_ray.core.study_file import CONFIGS
from mgce_ray.policies.catalog import ZOO

# Every algorithm has the same budget of steps within a game.
BUDGET = {"steps": 1_500_000, "minibatch": 512, "steps_per_update": 140, "discount": 0.9, "learning_rate": 0.0015}
TRAINING = {"pursuit": BUDGET | {"batch": 6000, "replay": 300_000}, "mpe": BUDGET | {"batch": 5000, "replay": 100_000}}


def rebuild(name: str, folder: Path) -> None:
    study = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
    algorithms = [policy.removeprefix("zoo:") for policy in study["strategies"].values() if policy.startswith("zoo:")]
    study["strategies"] = {a: {"learn": {"algorithm": a, **TRAINING[name]}} for a in algorithms}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    mgce_ray.learn(folder / "study.yaml")
    for weights in folder.glob("learned/*/*.safetensors"):
        (ZOO / weights.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(weights, ZOO / weights.parent.name)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mgce_ray").setLevel(logging.INFO)
    for study in sys.argv[2:] or TRAINING:
        rebuild(study, Path(sys.argv[1], study))
