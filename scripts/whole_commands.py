"""Whole commands beside what a user would do otherwise: the median of `RUNS` alternating runs, by default 3.

Give it a checkout of an earlier release, to time the demo beside that too.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MGCE = [sys.executable, "-m", "mgce_ray"]
TRAIN = "from stable_baselines3 import PPO; PPO('MlpPolicy', 'CartPole-v1', seed=0).learn(8000).save('model')"
EVALUATE = """
import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
print(evaluate_policy(PPO.load("model"), gymnasium.make("CartPole-v1"), 100))
"""
SLOW_GAME = """
import time, gymnasium
class Slow(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1"))
    def step(self, action):
        end = time.process_time() + 0.005
        while time.process_time() < end:
            pass
        return self.env.step(action)
"""
FILES = {
    "small.yaml": "episodes: 100\nscenarios: {s: {game: 'gymnasium:CartPole-v1'}}\nstrategies: {a: model.zip}",
    "slow.yaml": "episodes: 50\nscenarios: {s: {game: 'slow:Slow'}}\nstrategies: {a: random}",
    "slow.py": SLOW_GAME,
}


def seconds(command: list[str], keep: bool = False, package: str | None = None) -> float:
    """With `keep`, the command finds the folder that it wrote last time."""
    if "--out" in command and not keep:
        shutil.rmtree(command[command.index("--out") + 1], ignore_errors=True)
    start, variables = time.perf_counter(), os.environ | ({"PYTHONPATH": package} if package else {})
    subprocess.run(command, check=True, capture_output=True, env=variables)
    return time.perf_counter() - start


def compare(case: str, ours: Callable[[], float], other: Callable[[], float], runs: int) -> None:
    pairs = [(ours(), other()) for _ in range(runs)]
    mine, theirs = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"{case}: {mine:.1f} s against {theirs:.1f} s, which is {mine / theirs:.2f} of the time", flush=True)


def main(earlier: str | None, runs: int) -> None:
    for name, text in FILES.items():
        Path(name).write_text(text)
    subprocess.run([sys.executable, "-c", TRAIN], check=True)
    small = [*MGCE, "run", "small.yaml", "--out", "small"]
    compare("SB3 checkpoint", lambda: seconds(small), lambda: seconds([sys.executable, "-c", EVALUATE]), runs)
    slow = [*MGCE, "rollout", "slow.yaml", "--out", "slow_run", "--workers"]
    compare("50 slow episodes, two actors", lambda: seconds([*slow, "2"]), lambda: seconds([*slow, "1"]), runs)
    if earlier:
        new, old = ([*MGCE, "run", "pursuit", "--out", out] for out in ("new", "old"))
        compare("demo", lambda: seconds(new), lambda: seconds(old, package=earlier), runs)
        compare("demo again", lambda: seconds(new, True), lambda: seconds(old, True, earlier), runs)


if __name__ == "__main__":
    checkout = os.path.abspath(sys.argv[1]) if len(sys.argv) > 1 else None
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(checkout, int(os.environ.get("RUNS", 3)))
