"""The zoo's mean scores beside `random`'s, and how spread out the bundled studies are: for docs/benchmarks.md."""

import tempfile
from pathlib import Path

import pandas as pd
import yaml

import mgce_ray
from mgce_ray.core.study_file import CONFIGS

for name in ("mpe", "pursuit"):
    study = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
    bundled = list(study["strategies"])
    study["strategies"]["random"] = "random"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(yaml.safe_dump(study))
        scores = mgce_ray.rollout(f"{folder}/study.yaml", f"{folder}/run")
    extreme = ~scores[scores["strategy"].isin(bundled)]["score"].between(0.05, 0.95)
    print(f"{name}: {extreme.mean():.1%} of the cells lie within 0.05 of 0 or 1")
    base = scores.query("environment == 'base'").groupby(["strategy", "game"])
    mean, error = base["score"].mean().unstack(), base["stderr"].agg(lambda e: (e**2).sum() ** 0.5 / len(e)).unstack()
    margin = (mean - 1.96 * error) - (mean + 1.96 * error).loc["random"]
    print(pd.concat({"score": mean, "gap between the 95% intervals": margin}, axis=1).round(2).to_string())
