"""Stands in for your own training: three algorithms, with three seeds each. `python train.py 3000` is quicker."""

import sys

import torch
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

STEPS, COPIES, CHECKPOINTS = int(sys.argv[1]) if sys.argv[1:] else 24_000, 8, 3
ALGORITHMS = {
    "a2c": (A2C, {}),
    "ppo": (PPO, {"n_steps": 125, "batch_size": 125}),
    "trpo": (TRPO, {"n_steps": 125, "batch_size": 125}),
}

torch.set_num_threads(1)
for name, (algorithm, settings) in ALGORITHMS.items():
    for seed in range(3):
        games = make_vec_env("InvertedPendulum-v5", n_envs=COPIES, seed=seed)
        saver = CheckpointCallback(STEPS // CHECKPOINTS // COPIES, f"{name}/seed{seed}", "model")
        algorithm("MlpPolicy", games, seed=seed, device="cpu", **settings).learn(STEPS, saver)
        print(f"Wrote {name}/seed{seed}")
