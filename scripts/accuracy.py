"""The capability models' accuracy: the figures in docs/benchmarks.md.

Usage: python scripts/accuracy.py DATA, where DATA holds the public data sets.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import mgce_ray
from mgce_ray.core.scores import CELL
from mgce_ray.core.study_file import find_study


def errors(predictions: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    both = predictions.query("source == 'predicted'").merge(truth[[*CELL, "score"]], on=CELL, suffixes=("", "_true"))
    inside = both["score_true"].between(both["low"], both["high"])
    return {"error": (both["score"] - both["score_true"]).abs().mean(), "coverage": inside.mean()}


def shift_errors(models: list, scores: pd.DataFrame, base: str, shift: str, anchor: str) -> dict[str, float]:
    """MGCE beside the trivial baselines, all from one anchor's trials."""
    wide = scores.pivot(index="scenario", columns=["environment", "strategy"], values="score")
    before, after = wide[base], wide[shift]
    change = after[anchor] - before[anchor]
    guesses = {
        "unchanged": before,
        "anchor": (before * 0).add(after[anchor], axis=0),
        "delta": before.add(change, axis=0),
        "half delta": before.add(change / 2, axis=0),
    }
    trials = scores[(scores["strategy"] == anchor) & (scores["environment"] == shift)]
    trivial = {name: (guess - after).drop(columns=anchor).abs().mean(axis=None) for name, guess in guesses.items()}
    default, paper = (errors(mgce_ray.predict(model, trials=trials), scores) for model in models)
    return default | {"mgce": paper["error"]} | trivial


def both_models(scores: pd.DataFrame, **options: object) -> list:
    return [mgce_ray.fit(scores, **options), mgce_ray.fit(scores, model="mgce", **options)]


def pursuit() -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        study = yaml.safe_load(find_study("pursuit").read_text()) | {"episodes": 500}
        Path(folder, "study.yaml").write_text(yaml.safe_dump(study))
        scores = mgce_ray.rollout(f"{folder}/study.yaml", f"{folder}/run")
        models = both_models(scores.query("environment == 'base'"), tags=f"{folder}/run/tags.csv")
    return {
        f"pursuit, {shift}": shift_errors(models, scores, "base", shift, models[0].anchor())
        for shift in study["shifts"]
    }


def atari(data: Path) -> dict[str, float]:
    scores = pd.read_csv(data / "scores/atari_starts.csv")
    models = both_models(scores.query("environment == 'noop_starts'"))
    anchors = scores["strategy"].unique()
    return (
        pd.DataFrame(shift_errors(models, scores, "noop_starts", "human_starts", a) for a in anchors).mean().to_dict()
    )


def melting_pot(data: Path) -> dict[str, float]:
    scores = (
        pd.read_csv(data / "scores/meltingpot.csv").groupby(["strategy", "scenario"], as_index=False)["score"].mean()
    )
    low, high = (scores.groupby("scenario")["score"].transform(end) for end in ("min", "max"))
    scores = scores.assign(score=((scores["score"] - low) / (high - low)).fillna(0.5), environment="base")
    seen = scores[np.random.default_rng(0).random(len(scores)) >= 0.2]
    return errors(mgce_ray.predict(mgce_ray.fit(seen, tags=data / "scores/meltingpot_tags.csv", bounds=(0, 1))), scores)


def main(data: Path) -> None:
    rows = pursuit() | {"Atari, human starts": atari(data), "Melting Pot, hidden fifth": melting_pot(data)}
    print(pd.DataFrame(rows).T.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
