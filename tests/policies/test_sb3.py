"""Checkpoints that Stable-Baselines3 wrote, against its own `predict` in a plain loop."""

import base64
import io
import json
import pickle
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
import toys
from helpers import play_cell
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from mgce_ray import UserError
from mgce_ray.policies.checkpoints.sb3_models import PRIVATE_NAMES, PRIVATE_POLICY_NAMES
from mgce_ray.rollouts.rollout_loop import episode_seeds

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
        (DDPG, "MlpPolicy", PENDULUM),
        (TQC, "MlpPolicy", PENDULUM),
        (CrossQ, "MlpPolicy", PENDULUM),
        (QRDQN, "MlpPolicy", CARTPOLE),
        (TRPO, "MlpPolicy", CARTPOLE),
        (ARS, "LinearPolicy", PENDULUM),
        (RecurrentPPO, "MlpLstmPolicy", CARTPOLE),
        (RecurrentPPO, "MlpLstmPolicy", PENDULUM),
        (PPO, "CnnPolicy", {"game": "toys:Spaces", "params": {"seen": "image", "acts": "box"}}),
        (PPO, "MultiInputPolicy", {"game": "toys:Spaces", "params": {"seen": "dict", "acts": "multi_discrete"}}),
    ],
)
def test_returns_match_predict(tmp_path, algorithm, policy, scenario):
    model = algorithm(policy, make(scenario), seed=0, **({"zero_policy": False} if algorithm is ARS else {}))
    if hasattr(model.policy, "value_net"):
        model.policy.action_net.weight.data *= 100  # as initialised, its actions hardly depend on its input
    model.save(tmp_path / "model.zip")
    assert ours(scenario, tmp_path / "model.zip") == pytest.approx(plain_returns(model, scenario), abs=1e-3)


@pytest.mark.parametrize("algorithm", [A2C, DQN])
def test_the_private_names_that_loading_uses_exist(algorithm):
    model = algorithm("MlpPolicy", make(CARTPOLE))
    assert [name for name in PRIVATE_NAMES if not hasattr(model, name)] == []
    assert [name for name in PRIVATE_POLICY_NAMES if not hasattr(model.policy, name)] == []


def test_statistics_are_found_applied_and_frozen(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: make(PENDULUM)]))
    model = SAC("MlpPolicy", env, seed=0, buffer_size=100, learning_starts=1000)
    model.learn(60, callback=CheckpointCallback(60, tmp_path, save_vecnormalize=True))
    checkpoint, normalised = tmp_path / "rl_model_60_steps.zip", plain_returns(model, PENDULUM, env.normalize_obs)
    assert ours(PENDULUM, checkpoint) == pytest.approx(normalised, abs=1e-3)
    (tmp_path / "rl_model_vecnormalize_60_steps.pkl").rename(tmp_path / "moved.pkl")
    named, raw = (
        ours(PENDULUM, {"policy": str(checkpoint), "statistics": s}) for s in (str(tmp_path / "moved.pkl"), "none")
    )
    assert named == pytest.approx(normalised, abs=1e-3) and raw != pytest.approx(normalised, abs=0.1)


@pytest.mark.parametrize("algorithm", [PPO, DQN, QRDQN, ARS, MaskablePPO, RecurrentPPO])
def test_masks_are_obeyed(tmp_path, algorithm):
    scenario = {"game": "toys:Masked", "params": {"where": "info"}}
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    algorithm(policy, make(scenario), seed=0).save(tmp_path / "model.zip")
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


def test_a_mask_keeps_a_recurrent_policys_memory(tmp_path):
    class AllLegal(gymnasium.Wrapper):
        def action_masks(self):
            return np.ones(2, bool)

    gymnasium.register("AllLegal-v0", lambda: AllLegal(gymnasium.make("CartPole-v1").unwrapped))
    model = RecurrentPPO("MlpLstmPolicy", make(CARTPOLE), seed=0)
    model.save(tmp_path / "model.zip")
    masked = {**CARTPOLE, "game": "gymnasium:AllLegal-v0"}
    assert ours(masked, tmp_path / "model.zip") == plain_returns(model, CARTPOLE)


@pytest.mark.parametrize(("algorithm", "scenario"), [(SAC, PENDULUM), (TD3, PENDULUM), (DQN, CARTPOLE)])
@pytest.mark.parametrize("steps", [20, 30])  # within an episode, and at the end of one
def test_an_off_policy_model_trained_without_statistics_plays(tmp_path, algorithm, scenario, steps):
    model = algorithm("MlpPolicy", make(scenario), seed=0).learn(steps)
    model.save(tmp_path / "model.zip")
    assert ours(scenario, tmp_path / "model.zip") == pytest.approx(plain_returns(model, scenario), abs=1e-3)


@pytest.mark.parametrize("algorithm", [A2C, SAC])
def test_missing_statistics_are_refused_where_the_model_shows_them(tmp_path, algorithm):
    env = VecNormalize(DummyVecEnv([lambda: make(PENDULUM)]))
    env.obs_rms.mean, env.obs_rms.count = env.obs_rms.mean + 3, 1e6  # so that a cosine leaves its bounds
    algorithm("MlpPolicy", env, seed=0).learn(20).save(tmp_path / "model.zip")
    with pytest.raises(UserError, match="trained under VecNormalize"):
        ours(PENDULUM, tmp_path / "model.zip")


def test_loose_statistics_are_an_off_policy_models_if_they_explain_its_last_step(tmp_path):
    scenario = {"game": "gymnasium:MountainCarContinuous-v0", "horizon": 30}
    env = VecNormalize(DummyVecEnv([lambda: make(scenario)]))
    env.obs_rms.mean[0], env.obs_rms.count = -0.2, 1e6  # so that observations stay within their bounds
    model = SAC("MlpPolicy", env, seed=1).learn(24)
    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "vecnormalize.pkl")
    expected = pytest.approx(plain_returns(model, scenario, env.normalize_obs), rel=1e-3)
    assert ours(scenario, tmp_path / "model.zip") == expected and plain_returns(model, scenario) != expected
    env.obs_rms.mean[0] = -0.5
    env.save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(UserError, match="nothing shows whether"):
        ours(scenario, tmp_path / "model.zip")


@pytest.mark.parametrize("order", [(VecNormalize, VecFrameStack), (VecFrameStack, VecNormalize)])
def test_frames_are_stacked_on_either_side_of_the_statistics(tmp_path, order):
    env = DummyVecEnv([lambda: make(PENDULUM)])
    for wrapper in order:
        env = VecFrameStack(env, 3) if wrapper is VecFrameStack else VecNormalize(env, norm_reward=False)
    model = A2C("MlpPolicy", env, seed=0).learn(50)
    model.policy.action_net.weight.data *= 20
    model.save(tmp_path / "model.zip")
    model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    model.get_vec_normalize_env().training, expected = False, []
    for seed in episode_seeds(0, "s", range(6)).tolist():
        env.seed(seed)
        seen, total = env.reset(), 0.0
        for _ in range(PENDULUM["horizon"]):
            seen, reward, *_ = env.step(model.predict(seen, deterministic=True)[0])
            total += reward[0]
        expected.append(total)
    assert ours(PENDULUM, {"policy": str(tmp_path / "model.zip"), "frame_stack": 3}) == pytest.approx(
        expected, abs=1e-2
    )
    with pytest.raises(UserError, match="set `frame_stack`"):
        ours(PENDULUM, tmp_path / "model.zip")


def pickled(value):
    content = value if isinstance(value, bytes) else pickle.dumps(value)
    return {":type:": "<class 'object'>", ":serialized:": base64.b64encode(content).decode()}


def rewritten(file, data, weights=lambda name, state: state):
    with zipfile.ZipFile(file) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    entries["data"] = json.dumps(json.loads(entries["data"]) | data)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            if name.endswith(".pth"):
                state, buffer = torch.load(io.BytesIO(content)), io.BytesIO()
                torch.save(weights(name, state), buffer)
                content = buffer.getvalue()
            archive.writestr(name, content)


def old_weights(name, state):
    """ARS's linear layer had no number, and optimisers held other parameters."""
    if "optimizer" in name:
        return {"state": {}, "param_groups": []}
    return {key.replace("action_net.0.", "action_net."): value for key, value in state.items()}


@pytest.mark.parametrize(
    ("algorithm", "policy", "options", "old_data"),
    [
        (PPO, "MlpPolicy", {"net_arch": [8]}, {"policy_kwargs": {"net_arch": [{"pi": [8], "vf": [8]}]}}),
        (SAC, "MlpPolicy", {}, {"policy_kwargs": {"device": "cuda", "use_sde": False, "sde_net_arch": None}}),
        (TQC, "MlpPolicy", {}, {"replay_buffer_class": pickled(HerReplayBuffer), "buffer_size": 10**15}),
        (ARS, "LinearPolicy", {}, {"delta_std_schedule": pickled(b"cgone\nschedule\n.")}),
    ],
)
def test_checkpoints_from_before_gymnasium_play(tmp_path, algorithm, policy, options, old_data):
    import gym

    env = make(PENDULUM)
    model = algorithm(
        policy, env, seed=0, policy_kwargs=options, **({"zero_policy": False} if algorithm is ARS else {})
    )
    model.save(tmp_path / "model.zip")
    spaces = {name: getattr(env, name) for name in ("observation_space", "action_space")}
    old_spaces = {name: pickled(gym.spaces.Box(space.low, space.high)) for name, space in spaces.items()}
    rewritten(tmp_path / "model.zip", old_spaces | old_data | {"lr_schedule": pickled(b"old bytecode")}, old_weights)
    assert ours(PENDULUM, tmp_path / "model.zip") == pytest.approx(plain_returns(model, PENDULUM), abs=1e-3)


def test_an_overwritten_model_plays_its_new_weights(tmp_path):
    for seed in (0, 1):
        model = SAC("MlpPolicy", make(PENDULUM), seed=seed)
        model.save(tmp_path / "latest.zip")
        assert ours(PENDULUM, tmp_path / "latest.zip") == pytest.approx(plain_returns(model, PENDULUM), abs=1e-3)
