"""A score is the game's own, whatever the factory wraps around it for training."""

import pickle

import awkward
import numpy as np
import pytest
import supersuit
from gymnasium.wrappers.utils import RunningMeanStd
from helpers import play_cell
from mpe2 import simple_spread_v4
from stable_baselines3.common.atari_wrappers import AtariWrapper

from mgce_ray import UserError
from mgce_ray.rollouts.rollout_loop import episode_seeds


def scores(game, strategy="awkward:press", episodes=range(8), **scenario):
    return play_cell({"game": game, **scenario}, strategy, episodes)[1]


@pytest.mark.parametrize("wrapper", ["clip", "normalise", "cleanrl", "sb3", "supersuit"])
def test_reward_wrappers_reach_a_score_only_if_the_study_asks(wrapper):
    assert set(scores("awkward:wrapped_sevens", params={"wrapper": wrapper})) == {42}
    assert 42 not in scores("awkward:wrapped_sevens", params={"wrapper": wrapper}, keep_wrappers=True)


def clipped_spread(parallel):
    return supersuit.clip_reward_v0((simple_spread_v4.parallel_env if parallel else simple_spread_v4.env)(), -0.1, 0.1)


@pytest.mark.parametrize("parallel", [True, False])
def test_supersuit_does_not_clip_a_pettingzoo_games_score(parallel):
    clipped = scores(f"{__name__}:clipped_spread", "random", params={"parallel": parallel})
    assert clipped == pytest.approx(scores("mpe2.simple_spread_v4:parallel_env", "random"))


def test_atari_is_scored_over_all_lives_and_unclipped():
    env = AtariWrapper(awkward.space_invaders().unwrapped, terminal_on_life_loss=False, clip_reward=False)
    expected = []
    for seed in episode_seeds(0, "s", range(3)).tolist():
        env.reset(seed=seed)
        expected.append(0)
        for _ in range(10_000):
            _, reward, over, _, _ = env.step(1)
            expected[-1] += reward
            if over:
                break
    assert scores("awkward:space_invaders", episodes=range(3)).tolist() == expected and min(expected) > 100


def test_observation_statistics_are_the_saved_ones_frozen_or_the_game_is_refused(tmp_path):
    statistics = RunningMeanStd(shape=(1,))
    statistics.mean, statistics.var, statistics.count = np.float64([50]), np.float64([4]), 300
    (file := tmp_path / "obs_rms.pkl").write_bytes(pickle.dumps(statistics))
    named = {"policy": "awkward:positive", "statistics": str(file)}
    assert set(scores("awkward:normalised", named, range(60))) == {5}
    assert set(scores("awkward:AroundFifty", named, range(60))) == {5}
    assert set(scores("awkward:normalised", "awkward:positive", range(60), params={"saved": str(file)})) == {5}
    with pytest.raises(UserError, match="running statistics.*`statistics: obs_rms.pkl`"):
        scores("awkward:normalised", "awkward:positive")
