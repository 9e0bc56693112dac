"""The time that `mgce check` estimates, beside what `mgce rollout` then takes, on studies of many kinds.

Arguments, if any, name the cases to run. The games sleep, so that a busy machine changes little but the start.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

MGCE = [sys.executable, "-m", "mgce_ray"]
UNITS = {"s": 1, "min": 60, "h": 3600}
GAME = """
import time, gymnasium, numpy as np
class Game(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    def __init__(self, building=0, stepping=0, length=20, is_random=False):
        self.stepping, self.length, self.is_random = stepping, length, is_random
        time.sleep(building)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.geometric(1 / self.length) if self.is_random else self.length
        return np.float32([self.np_random.random()]), {}
    def step(self, action):
        self.left -= 1
        if self.stepping:
            time.sleep(self.stepping)
        return np.float32([0]), 1.0, self.left <= 0, False, {}
"""
HEAVY = "import time\ntime.sleep(6)\ndef act(seen): return (seen[:, 0] > 0.5).astype(int)"
LOADING = """
import time, numpy as np
class Policy:
    def __init__(self): time.sleep(0.5)
    def initial_state(self, rows): return np.zeros(rows)
    def act(self, seen, state): return (seen[:, 0] > 0.5).astype(int), state
"""


def study(episodes: int, policies: list[str], game: str = "game:Game", **scenario: Any) -> dict[str, Any]:
    strategies = {f"p{number}": policy for number, policy in enumerate(policies)}
    return {"episodes": episodes, "scenarios": {"s": {"game": game, **scenario}}, "strategies": strategies}


ONE = ["random"]
CASES = {
    "tiny": study(20, ONE, "gymnasium:CartPole-v1"),
    "many-variants": study(50, 3 * ONE, variants=400, params={"length": {"choice": [10, 20, 30]}}),
    "unlike-variants": study(50, ONE, params={"stepping": 0.002, "length": {"grid": [1, 10, 100, 300]}}),
    "slow-building": study(20, ONE, params={"building": 2.5, "length": {"grid": list(range(10, 20))}}),
    "slow-copies": study(100, 2 * ONE, params={"building": 0.05, "length": {"grid": list(range(10, 70))}}),
    "slow-steps": study(50, ONE, params={"stepping": 0.005, "length": 200}),
    "far-horizon": study(40, ONE, horizon=2000, params={"stepping": 0.02, "length": 40}),
    "random-lengths": study(60, ONE, horizon=2000, params={"stepping": 0.02, "length": 40, "is_random": True}),
    "heavy-import": study(200, ["heavy:act"], variants=10, params={"length": {"choice": [10, 20]}}),
    "slow-loading": study(20, ["loading:Policy"], params={"length": {"grid": list(range(10, 90))}}),
    "built-in": study(40_000, ["naive", "voronoi", "zoo:ppo"], "pursuit", params={"obstacles": {"grid": [0, 4, 16]}}),
    "batched": study(400_000, 2 * ONE, "envpool:CartPole-v1"),
}


def compare(name: str) -> None:
    Path(file := f"{name}.yaml").write_text(yaml.safe_dump(CASES[name]))
    said = subprocess.run([*MGCE, "check", file], check=True, capture_output=True, text=True).stderr
    number, unit = re.findall(r"takes about ([\d.]+) (\w+)", said)[0]
    start, estimate = time.perf_counter(), float(number) * UNITS[unit]
    subprocess.run([*MGCE, "rollout", file, "--out", name], check=True, capture_output=True)
    taken = time.perf_counter() - start
    print(f"{name:<16} estimated {estimate:5.0f} s   took {taken:5.1f} s   ratio {estimate / taken:.2f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for module, text in {"game": GAME, "heavy": HEAVY, "loading": LOADING}.items():
            Path(f"{module}.py").write_text(text)
        for case in sys.argv[1:] or CASES:
            compare(case)
