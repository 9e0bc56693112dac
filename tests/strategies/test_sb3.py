"""Checkpoints that Stable-Baselines3 wrote, against its own `predict` in a plain loop."""

import gymnasium
import numpy as np
import pytest
import toys
from helpers import play_cell
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from mgce_ray import UserError
from mgce_ray.rollouts.play import episode_seeds

PENDULUM = {"game": "gymnasium:Pendulum-v1", "horizon": 30}
CARTPOLE = {"game": "gymnasium:CartPole-v1", "horizon": 60}


def make(scenario):
    if scenario["game"].startswith("toys"):
        return getattr(toys, scenario["game"].partition(":")[2])(**scenario["params"])
    return gymnasium.make(scenario["game"].partition(":")[2], max_episode_steps=scenario["horizon"])


def plain_returns(model, scenario, normalise=lambda seen: seen):
    env, returns = make(scenario), []
    for seed in episode_seeds(0, "s", range(6)).tolist():
        seen, state, total, over = env.reset(seed=seed)[0], None, 0.0, False
        while not over:
            action, state = model.predict(normalise(seen), state, deterministic=True)
            seen, reward, *ends, _ = env.step(action)
            total, over = total + reward, any(ends)
        returns.append(total)
    return returns


def ours(scenario, strategy):
    return play_cell(scenario, str(strategy) if not isinstance(strategy, dict) else strategy, range(6))[1].tolist()


@pytest.mark.parametrize(
    ("algorithm", "policy", "scenario"),
    [
        (PPO, "MlpPolicy", CARTPOLE),
        (A2C, "MlpPolicy", PENDULUM),
        (DQN, "MlpPolicy", CARTPOLE),
        (SAC, "MlpPolicy", PENDULUM),
        (TD3, "MlpPolicy", PENDULUM),
        (RecurrentPPO, "MlpLstmPolicy", CARTPOLE),
        (RecurrentPPO, "MlpLstmPolicy", PENDULUM),
        (PPO, "CnnPolicy", {"game": "toys:Spaces", "params": {"seen": "image", "acts": "box"}}),
        (PPO, "MultiInputPolicy", {"game": "toys:Spaces", "params": {"seen": "dict", "acts": "multi_discrete"}}),
    ],
)
def test_returns_match_predict(tmp_path, algorithm, policy, scenario):
    model = algorithm(policy, make(scenario), seed=0, **({"buffer_size": 10} if algorithm in (DQN, SAC, TD3) else {}))
    if hasattr(model.policy, "action_net"):
        model.policy.action_net.weight.data *= 100  # as initialised, its actions hardly depend on its input
    model.save(tmp_path / "model.zip")
    assert ours(scenario, tmp_path / "model.zip") == pytest.approx(plain_returns(model, scenario), abs=1e-3)


def test_statistics_are_found_applied_and_frozen(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: make(PENDULUM)]))
    model = SAC("MlpPolicy", env, seed=0, buffer_size=100, learning_starts=1000)
    model.learn(60, callback=CheckpointCallback(60, tmp_path, save_vecnormalize=True))
    checkpoint, normalised = tmp_path / "rl_model_60_steps.zip", plain_returns(model, PENDULUM, env.normalize_obs)
    assert ours(PENDULUM, checkpoint) == pytest.approx(normalised, abs=1e-3)
    (tmp_path / "rl_model_vecnormalize_60_steps.pkl").rename(tmp_path / "moved.pkl")
    with pytest.raises(UserError, match="trained under VecNormalize"):
        ours(PENDULUM, checkpoint)
    named, raw = (
        ours(PENDULUM, {"policy": str(checkpoint), "statistics": s}) for s in (str(tmp_path / "moved.pkl"), "none")
    )
    assert named == pytest.approx(normalised, abs=1e-3) and raw != pytest.approx(normalised, abs=0.1)


@pytest.mark.parametrize("algorithm", [PPO, DQN, MaskablePPO])
def test_masks_are_obeyed(tmp_path, algorithm):
    scenario = {"game": "toys:Masked", "params": {"where": "info"}}
    algorithm("MlpPolicy", make(scenario), seed=0).save(tmp_path / "model.zip")
    assert ours(scenario, tmp_path / "model.zip") == [5] * 6


def test_sampling_repeats_and_differs_from_greedy(tmp_path):
    PPO("MlpPolicy", make(PENDULUM), seed=0).save(tmp_path / "model.zip")
    sampled = {"policy": str(tmp_path / "model.zip"), "sample": True}
    assert ours(PENDULUM, sampled) == ours(PENDULUM, sampled) != ours(PENDULUM, tmp_path / "model.zip")


def test_another_games_spaces_are_refused(tmp_path):
    PPO("MlpPolicy", gymnasium.wrappers.RescaleAction(make(PENDULUM), np.float32(-1), np.float32(1))).save(
        tmp_path / "model.zip"
    )
    with pytest.raises(UserError, match=r"shape \(3,\), but the game's have shape \(4,\)"):
        ours(CARTPOLE, tmp_path / "model.zip")
    with pytest.raises(UserError, match="rescale: true"):
        ours(PENDULUM, tmp_path / "model.zip")
    assert np.isfinite(ours(PENDULUM, {"policy": str(tmp_path / "model.zip"), "rescale": True})).all()


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_model_trained_without_statistics_ignores_stray_ones(tmp_path, algorithm):
    model = algorithm("MlpPolicy", make(CARTPOLE), seed=0, **({"n_steps": 64} if algorithm is PPO else {})).learn(64)
    model.save(tmp_path / "model.zip")
    stray = VecNormalize(DummyVecEnv([lambda: make(CARTPOLE)]))
    stray.obs_rms.mean += 3
    stray.save(tmp_path / "vecnormalize.pkl")
    assert ours(CARTPOLE, tmp_path / "model.zip") == plain_returns(model, CARTPOLE)
