"""Ray Tune picks a policy's settings by the predicted score in its worst shift, from a few probe episodes.

Usage: python choose_policy.py WORK [CANDIDATES]
"""

import os
import sys
from pathlib import Path

import numpy as np
import yaml
from ray import tune

import mgce_ray
from mgce_ray.distributed.runtime import ray_session

HERE = Path(__file__).parent.resolve()
PARAMS = {"goal_radius": {"uniform": [0.15, 0.4]}, "horizon": {"choice": [20, 40]}}
STUDY = {
    "root": str(HERE),
    "episodes": 200,
    "scenarios": {"spread": {"game": "spread", "score": "speed", "variants": 12, "params": PARAMS}},
    "shifts": {"laggy": {"perturb": {"action_delay": 2}}, "foggy": {"perturb": {"observation_noise": 0.4}}},
}


def measured(folder, names):
    """The scores of every cell."""
    study = folder.with_suffix(".yaml")
    study.write_text(yaml.safe_dump(STUDY | {"strategies": {name: f"steering:{name}" for name in names}}))
    return mgce_ray.rollout(study, folder)


def worst_shift(scores):
    return scores.groupby(["strategy", "environment"])["score"].mean().groupby("strategy").min()


def trial(config, run, model, plan):
    probes = mgce_ray.probe(f"steering:{config['name']}", run, plan)
    return {"worst": worst_shift(model.predict(scores=probes)).item()}  # or a served one, from mgce_ray.connect


def main(work, count):
    work.mkdir(parents=True, exist_ok=True)
    field = measured(work / "field", [f"gain_{g}_brake_{b}" for g in (5, 15, 40) for b in (0, 4, 12)])
    model = mgce_ray.fit(work / "field")
    plan, rng = model.plan(probes=3, budget=150), np.random.default_rng(0)
    names = sorted({f"gain_{rng.integers(4, 45)}_brake_{rng.integers(0, 14)}" for _ in range(count)})
    results = tune.Tuner(
        tune.with_parameters(trial, run=str(work / "field"), model=model, plan=plan),
        param_space={"name": tune.grid_search(names)},
        tune_config=tune.TuneConfig(metric="worst", mode="max", reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(work), verbose=0),
    ).fit()
    picked = results.get_best_result().config["name"]

    everything = measured(work / "everything", names)
    truth, probed = worst_shift(everything), len(names) * plan["episodes"].sum()
    print(f"Probes took {probed:,} episodes, and playing everything {everything['episodes'].sum():,}.")
    print(f"The field took {field['episodes'].sum():,}, once.")
    print(f"Picked {picked}: {truth[picked]:.3f}. Best: {truth.max():.3f}. Median: {truth.median():.3f}.")


if __name__ == "__main__":
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    with ray_session():  # or your own ray.init()
        main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 40)
