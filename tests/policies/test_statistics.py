"""Saved observation statistics and frame stacking, for any kind of policy."""

import json
import pickle

import numpy as np
import pytest
import toys
from gymnasium import spaces
from gymnasium.wrappers.utils import RunningMeanStd
from helpers import play_cell
from stable_baselines3.common.vec_env import DummyVecEnv, StackedObservations, VecNormalize

from mgce_ray import UserError
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.games.space_batches import stack
from mgce_ray.policies.frame_stack import with_frame_stack
from mgce_ray.policies.observation_statistics import load_statistics
from mgce_ray.policies.policy import Policy

MEAN, VAR = np.array([2.0, 1.0]), np.array([4.0, 9.0])


def written(folder, name):
    running, env = RunningMeanStd(shape=(2,)), VecNormalize(DummyVecEnv([toys.Toy]))
    running.mean, running.var = env.obs_rms.mean, env.obs_rms.var = MEAN, VAR
    {
        "running.pkl": lambda file: file.write_bytes(pickle.dumps(running)),
        "plain.pkl": lambda file: file.write_bytes(pickle.dumps({"obs_rms": {"mean": MEAN, "var": VAR}})),
        "vecnormalize.pkl": env.save,
        "var.npz": lambda file: np.savez(file, mean=MEAN, var=VAR),
        "std.json": lambda file: file.write_text(json.dumps({"mean": list(MEAN), "std": list(VAR**0.5)})),
    }[name](folder / name)
    return folder / name


@pytest.mark.parametrize("name", ["running.pkl", "plain.pkl", "vecnormalize.pkl", "var.npz", "std.json"])
def test_every_format_normalises_one_observation_or_a_batch(tmp_path, name):
    normalise = load_statistics(written(tmp_path, name), toys.Toy.observation_space)
    assert normalise(np.array([4.0, -2.0])) == pytest.approx([1, -1])
    assert normalise(np.array([[4.0, -2.0], [2.0, 7.0]])) == pytest.approx(np.array([[1, -1], [0, 2]]))


def test_only_the_keys_that_training_normalised_change(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: toys.Spaces("dict", "box")]), norm_obs_keys=["z"], clip_obs=0.5)
    env.obs_rms["z"].mean += 1
    env.save(tmp_path / "saved.pkl")
    batch = stack(env.observation_space, [env.observation_space.sample() for _ in range(9)])
    np.testing.assert_equal(
        load_statistics(tmp_path / "saved.pkl", env.observation_space)(batch), env.normalize_obs(batch)
    )


def test_a_python_policy_gets_normalised_and_stacked_observations(tmp_path):
    (tmp_path / "rising.py").write_text("def act(seen):\n    return (seen[:, -2] > 0) + 1 * (seen[:, 0] < 0)\n")
    strategy = {"policy": "rising:act", "statistics": written(tmp_path, "var.npz").name, "frame_stack": 2}
    # The clock runs from 0 to 4. It is above its mean of 2 twice, and the frame before is below it twice.
    assert set(play_cell({"game": "toys:Toy"}, strategy, range(4), tmp_path)[1]) == {4}


def test_unsuitable_files_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"shape \(2,\), but the game's have shape \(3,\)"):
        load_statistics(written(tmp_path, "var.npz"), spaces.Box(0, 1, (3,)))
    for content in ('{"mean": [0, 0]}', '{"mean": [0, 0], "var": [-1, 1]}', "[1, 2]", ""):
        (tmp_path / "bad.json").write_text(content)
        with pytest.raises(UserError, match="with `mean` and `var`"):
            load_statistics(tmp_path / "bad.json", toys.Toy.observation_space)


class Echo(Policy):
    def act(self, turn):
        return turn.observations


@pytest.mark.parametrize("shape", [(3,), (2, 3), (8, 8, 1), (3, 8, 8)])
def test_frames_are_stacked_as_vec_frame_stack_does_while_episodes_drop_out(shape):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    policy, theirs = with_frame_stack(Echo, 3, Seat(("agent",), space, ())), StackedObservations(4, 3, space)
    policy.start(np.arange(4))
    for slots in map(np.array, ([0, 1, 2, 3], [0, 1, 3], [1, 3], [3], [3])):
        frames = stack(space, [space.sample() for _ in range(4)])
        expected = theirs.update(frames, np.zeros(4, bool), [{}] * 4)[0]
        np.testing.assert_array_equal(policy.act(Turn(frames[slots], slots)), expected[slots], strict=True)
