"""Stands in for your own training. `python train.py ppo_8k` trains PPO for 8,000 steps into checkpoints/ppo_8k.zip."""

import sys
from pathlib import Path

import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env

ALGORITHMS = {"a2c": (A2C, {}), "ppo": (PPO, {"n_steps": 128, "batch_size": 128})}

torch.set_num_threads(1)
Path("checkpoints").mkdir(exist_ok=True)
for name in sys.argv[1:]:
    algorithm, thousands = name.removesuffix("k").split("_")
    learner, settings = ALGORITHMS[algorithm]
    model = learner("MlpPolicy", make_vec_env("CartPole-v1", n_envs=4, seed=0), seed=0, device="cpu", **settings)
    model.learn(1000 * int(thousands)).save(f"checkpoints/{name}.zip")
    print(f"Wrote checkpoints/{name}.zip")
