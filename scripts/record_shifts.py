"""Records RL Zoo's published agents under shifts, as the tables that scripts/shift_accuracy.py takes.

Usage: python scripts/record_shifts.py AGENTS OUT [GAME...], where AGENTS is a clone of DLR-RM/rl-trained-agents.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import mgce_ray

EPISODES = 48


class Game(NamedTuple):
    played: str
    trained: str  # RL Zoo's name for it
    horizon: int
    variants: int
    families: dict[str, tuple[str, float, float]]  # an attribute, and the range of the factors on it
    heavy: dict[str, float]
    noise: float
    delay: int


MUJOCO = {
    "mass": ("model.body_mass", 0.6, 1.6),
    "friction": ("model.geom_friction", 0.6, 1.8),
    "motor": ("model.actuator_gear", 0.6, 1),
}
CART = {"length": ("length", 0.3, 3), "force": ("force_mag", 0.2, 2), "gravity": ("gravity", 0.5, 3)}
GAMES = {
    "CartPole": Game("CartPole-v1", "CartPole-v1", 200, 8, CART, {"total_mass": 2.5}, 0.15, 2),
    "MountainCar": Game(
        "MountainCar-v0", "MountainCar-v0", 200, 4,
        {"force": ("force", 0.7, 1.5), "gravity": ("gravity", 0.7, 1.3), "speed": ("max_speed", 0.5, 1)},
        {"gravity": 1.15}, 0.02, 4,
    ),
    "MountainCarContinuous": Game(
        "MountainCarContinuous-v0", "MountainCarContinuous-v0", 200, 4,
        {"power": ("power", 0.6, 1.5), "speed": ("max_speed", 0.5, 1), "goal": ("goal_position", 0.6, 1.25)},
        {"power": 0.7}, 0.02, 6,
    ),
    "Walker2d": Game("Walker2d-v4", "Walker2d-v3", 150, 4, MUJOCO, {"model.opt.gravity": 1.3}, 0.1, 1),
}  # fmt: skip


def recorded(agents: Path, game: Game) -> pd.DataFrame:
    common = {"game": f"gymnasium:{game.played}", "horizon": game.horizon, "variants": game.variants}
    study = {
        "episodes": EPISODES,
        "scenarios": {
            name: common | {"scale": {path: {"log_uniform": ends}}} for name, (path, *ends) in game.families.items()
        },
        "strategies": {file.parts[-3]: str(file.parent) for file in sorted(agents.glob(f"*/{game.trained}_1/*.zip"))},
        "shifts": {
            "heavy": {"scale": game.heavy},
            "noise": {"perturb": {"observation_noise": game.noise}},
            "delay": {"perturb": {"action_delay": game.delay}},
        },
    }
    with tempfile.TemporaryDirectory() as run:
        mgce_ray.rollout(study, run)
        episodes, scenarios = mgce_ray.episodes(run), pd.read_csv(f"{run}/scenarios.csv").query("environment == 'base'")
    values = scenarios.set_index("scenario").filter(like="scale.").max(axis=1).round(4)
    named = episodes.assign(family=episodes["scenario"].str.partition("/")[0], value=episodes["scenario"].map(values))
    return named[["strategy", "family", "value", "environment", "episode", "score"]]


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:] or GAMES:
        recorded(Path(sys.argv[1]).resolve(), GAMES[name]).to_parquet(Path(sys.argv[2], f"{name}.parquet"))
