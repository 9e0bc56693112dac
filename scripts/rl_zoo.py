"""Plays RL Zoo's published classic-control agents with `mgce run`, and compares the means with RL Zoo's own.

    python scripts/rl_zoo.py rl-trained-agents rl-baselines3-zoo/benchmark.md

Both are repositories of github.com/DLR-RM. Exits with 1 if a mean differs by more than sampling error explains.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy import stats

import mgce_ray

GAMES = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")
FALSE_ALARM = 0.05  # over the whole table
ROUNDING = 0.0005  # benchmark.md has three decimals


def published(benchmark: Path) -> pd.DataFrame:
    """By algorithm and game: RL Zoo's mean return and its standard error."""
    lines = [line.strip().strip("|") for line in benchmark.read_text().splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    table = pd.DataFrame(rows, columns=header).set_index(["algo", "env_id"])
    mean, deviation, episodes = (table[name].astype(float) for name in ("mean_reward", "std_reward", "eval_episodes"))
    return pd.DataFrame({"published": mean, "published_stderr": deviation / np.sqrt(episodes)})


def played(agents: Path, game: str, episodes: int, out: Path) -> pd.DataFrame:
    """The mean return and its standard error from one study, whose strategies are the published folders as they are."""
    folders = {model.parts[-3]: str(model.parent) for model in sorted(agents.glob(f"*/{game}_1/{game}.zip"))}
    if not folders:
        sys.exit(f"{agents} has no ALGORITHM/{game}_1/{game}.zip. Name a clone of rl-trained-agents.")
    study = {"episodes": episodes, "scenarios": {game: {"game": f"gymnasium:{game}"}}, "strategies": folders}
    (file := out / f"{game}.yaml").write_text(yaml.safe_dump(study))
    scores = mgce_ray.run(file, out / game).scores
    return scores.set_index(["strategy", "scenario"]).rename_axis(["algo", "env_id"])[["score", "stderr"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agents", type=Path, help="a clone of rl-trained-agents")
    parser.add_argument("benchmark", type=Path, help="RL Zoo's benchmark.md")
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--out", type=Path, help="keep the studies, runs and reports in this folder")
    options = parser.parse_args()
    theirs = published(options.benchmark)
    with tempfile.TemporaryDirectory() as temporary:
        (out := options.out or Path(temporary)).mkdir(parents=True, exist_ok=True)
        ours = pd.concat(played(options.agents.resolve(), game, options.episodes, out) for game in GAMES)
    table = ours.join(theirs, how="inner")
    error = np.hypot(table["stderr"], table["published_stderr"]).clip(lower=ROUNDING)
    table["z"] = (table["score"] - table["published"]) / error
    limit, distances = stats.norm.isf(FALSE_ALARM / 2 / len(table)), table["z"].abs()  # Bonferroni's correction
    print(table.round(3).to_string())
    print(f"\n{len(table)} agents. z is the difference in standard errors of that difference.")
    print(
        f"{(distances <= 1.96).sum()} are within 1.96, and {(distances <= limit).sum()} within {limit:.2f}, the limit for all."
    )
    sys.exit(int((distances > limit).any()))


if __name__ == "__main__":
    main()
