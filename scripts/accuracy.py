"""The capability models' accuracy: the figures in docs/benchmarks.md.

Usage: python scripts/accuracy.py DATA WORK. DATA holds the public data sets, and WORK keeps the episodes played.
"""

import logging
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import mgce_ray
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.core.study_file import find_study
from mgce_ray.rollouts.cell_scores import pairing
from mgce_ray.tables.score_tables import CELL

BASE_EPISODES, TRUE_EPISODES = 200, 2000  # per cell: to learn from, and as the truth
PER_SCENARIO = 20  # a shift's budget of trial episodes
REPEATS = 5
NAIVE_BASELINES = ["unchanged", "anchor", "delta", "half-delta"]
PAIR = ["strategy", "scenario"]


def errors(predictions: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    both = predictions.merge(truth[[*CELL, "score"]], on=CELL, suffixes=("", "_true"))
    inside = both["score_true"].between(both["low"], both["high"])
    return {"error": (both["score"] - both["score_true"]).abs().mean(), "coverage": inside.mean()}


def means(episodes: pd.DataFrame) -> pd.DataFrame:
    return episodes.groupby(CELL, as_index=False)["score"].agg(score="mean", stderr="sem", episodes="size")


class PlayedStudy:
    """A bundled study: 200 episodes a cell to learn from and draw trials from, and 2,000 others as the truth."""

    def __init__(self, name: str, work: Path) -> None:
        study, self.run = work / f"{name}.yaml", work / name
        declared = yaml.safe_load(find_study(name).read_text()) | {"episodes": BASE_EPISODES + TRUE_EPISODES}
        study.write_text(yaml.safe_dump(declared, sort_keys=False))
        mgce_ray.rollout(study, self.run)
        episodes = mgce_ray.episodes(self.run)
        self.early = episodes.query("episode < @BASE_EPISODES")
        self.truth = means(episodes.query("episode >= @BASE_EPISODES"))
        self.base, self.shifts = means(self.early.query("environment == 'base'")), list(declared["shifts"])

    def fit(self, scores: pd.DataFrame, model: str = "mgce-gp") -> CapabilityModel:
        files = {"tags": self.run / "tags.csv", "scenarios": self.run / "scenarios.csv"}
        return mgce_ray.fit(scores, model=model, bounds=(0, 1), **files)

    def trials(self, plan: pd.DataFrame, shift: str, offset: int, paired: bool = False) -> pd.DataFrame:
        rows = self.early.merge(plan, on=PAIR)
        rows = rows[(rows["episode"] - rows["first_episode"] - offset) % BASE_EPISODES < rows["episodes"]]
        shifted, before = (rows[rows["environment"] == name] for name in (shift, "base"))
        if not paired:
            return means(shifted)
        both = shifted.merge(before[[*PAIR, "episode", "score"]].rename(columns={"score": "base_score"}))
        return means(shifted).merge(pairing(both, self.base))


def shift_errors(played: PlayedStudy, shift: str) -> dict[str, float]:
    models = {name: played.fit(played.base, name) for name in ["mgce-gp", "mgce", *NAIVE_BASELINES]}
    budget, rows = PER_SCENARIO * played.base["scenario"].nunique(), []
    plan, anchored = (mgce_ray.plan(models[name], budget=budget) for name in ("mgce-gp", "mgce"))
    for offset in range(0, BASE_EPISODES, BASE_EPISODES // REPEATS):

        def judged(name: str, plan: pd.DataFrame, offset: int = offset, paired: bool = False) -> dict[str, float]:
            trials = played.trials(plan, shift, offset, paired)
            return errors(mgce_ray.predict(models[name], trials=trials), played.truth)

        even = played.base[PAIR].sample(frac=1, random_state=offset).assign(first_episode=0)
        even["episodes"] = np.diff(np.linspace(0, budget, len(even) + 1).round())
        naive = {name: judged(name, anchored)["error"] for name in NAIVE_BASELINES}
        naive["raw means"] = errors(played.trials(even, shift, offset).assign(low=0, high=0), played.truth)["error"]
        others = {"unpaired": judged("mgce-gp", plan), "same starts": judged("mgce-gp", plan.assign(first_episode=0))}
        others["mgce"] = judged("mgce", anchored)
        rows.append(
            judged("mgce-gp", plan, paired=True) | {name: result["error"] for name, result in others.items()} | naive
        )
    return pd.DataFrame(rows).mean().to_dict()


def new_strategies(played: PlayedStudy, shift: str) -> None:
    """Each strategy in turn is left out. The others have a shift's usual trials."""
    full, profiles, rows, seconds = mgce_ray.profile(played.fit(played.base)), [], [], []
    for name, cells in played.base.groupby("strategy"):
        model = played.fit(played.base[played.base["strategy"] != name])
        plan = mgce_ray.plan(model, budget=BASE_EPISODES * len(cells))
        probes = cells[cells["scenario"].isin(mgce_ray.plan(model, probes=round(len(cells) / 5))["scenario"])]
        mgce_ray.profile(model, scores=probes)
        start = time.perf_counter()
        profiles.append(mgce_ray.profile(model, scores=probes))
        seconds.append(time.perf_counter() - start)
        base = mgce_ray.predict(model, scores=probes)
        shifted = mgce_ray.predict(model, scores=probes, trials=played.trials(plan, shift, 0, paired=True))
        flat = errors(shifted.assign(score=probes["score"].mean()), played.truth)["error"]
        overall = {"placed": base["score"].mean(), "full": cells["score"].mean(), "probes' mean": flat}
        rows.append(overall | errors(shifted, played.truth) | {"base coverage": errors(base, played.truth)["coverage"]})
    table, both = pd.DataFrame(rows), pd.concat(profiles).merge(full, on=["strategy", "capability"])
    print(f"New strategy: rank correlation of the mean score {table['placed'].corr(table['full'], 'spearman'):.3f}")
    for column in ("theta", "expected"):
        pair = f"{column}_x", f"{column}_y"
        ranks = both.groupby("capability").apply(
            lambda cells, x=pair[0], y=pair[1]: cells[x].corr(cells[y], "spearman")
        )
        pooled = both[pair[0]].corr(both[pair[1]], "spearman")
        print(f"  of {column}: {ranks.round(3).to_dict()}; all at once {pooled:.3f}")
    print(f"  θ within its interval: {both['theta_y'].between(both['low_x'], both['high_x']).mean():.2f}")
    print(f"  under {shift}: {table.mean().round(3).to_dict()}; a profile takes {np.median(seconds) * 1000:.0f} ms")


def atari(data: Path) -> dict[str, float]:
    scores = pd.read_csv(data / "scores/atari_starts.csv")
    base, shifted = (scores[scores["environment"] == name] for name in ("noop_starts", "human_starts"))
    by_model = {}
    for name in ["mgce-gp", "mgce", *NAIVE_BASELINES]:
        model = mgce_ray.fit(base, model=name)
        answers = (
            mgce_ray.predict(model, trials=cells).query("strategy != @a") for a, cells in shifted.groupby("strategy")
        )
        by_model[name] = errors(pd.concat(list(answers)), scores)
    return by_model.pop("mgce-gp") | {name: result["error"] for name, result in by_model.items()}


def melting_pot(data: Path) -> dict[str, float]:
    scores = pd.read_csv(data / "scores/meltingpot.csv").groupby(PAIR, as_index=False)["score"].mean()
    low, high = (scores.groupby("scenario")["score"].transform(end) for end in ("min", "max"))
    scores, rows = scores.assign(score=((scores["score"] - low) / (high - low)).fillna(0.5), environment="base"), []
    for seed in range(10, 10 + REPEATS):
        hidden = np.random.default_rng(seed).random(len(scores)) < 0.2
        models = [
            mgce_ray.fit(scores[~hidden], tags=data / "scores/meltingpot_tags.csv", model=name)
            for name in ("mgce-gp", "mgce")
        ]
        models.append(mgce_ray.fit(scores[~hidden], model="unchanged", bounds=(0, 1)))  # it does best on this scale
        default, paper, additive = (errors(mgce_ray.predict(model), scores[hidden]) for model in models)
        rows.append(default | {"mgce": paper["error"], "additive": additive["error"]})
    return pd.DataFrame(rows).mean().to_dict()


def main(data: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    studies = {name: PlayedStudy(name, work) for name in ("pursuit", "mpe")}
    rows = {f"{name}, {shift}": shift_errors(study, shift) for name, study in studies.items() for shift in study.shifts}
    rows |= {"Atari, human starts": atari(data), "Melting Pot, hidden fifth": melting_pot(data)}
    print(pd.DataFrame(rows).T.round(4).to_string(na_rep=""))
    new_strategies(studies["mpe"], "obstacles")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(*map(Path, sys.argv[1:]))
