"""Stands in for your own training: it writes model.zip and its normalisation statistics."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

env = VecNormalize(make_vec_env("CartPole-v1", n_envs=4, seed=0))
PPO("MlpPolicy", env, n_steps=256, seed=0).learn(8000).save("model.zip")
env.save("model_vecnormalize.pkl")
