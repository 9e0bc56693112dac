"""Games whose habits would give a wrong mean, if they were played naively."""

import awkward
import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces, wrappers

import mgce_ray
from mgce_ray import UserError


def mean(game, policy=awkward.press, episodes=200, **scenario):
    study = {"episodes": episodes, "scenarios": {"s": {"game": game, **scenario}}, "strategies": {"r": "random"}}
    return mgce_ray.probe(policy, study, pd.DataFrame({"scenario": ["s"]}))["score"].item()


class Windy(awkward.Game):
    def __init__(self):
        self.wind = np.random.default_rng(42)

    def pay(self, action):
        return self.wind.random()


def test_a_generator_that_is_seeded_only_when_the_game_is_built_is_refused():
    with pytest.raises(UserError, match="generator `wind` ignores the seed"):
        mean(lambda: wrappers.TimeLimit(Windy(), 9))


class Goalkeeper(awkward.Game):
    def __init__(self):
        self.action_space = spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.t, self.draw = 0, self.np_random.integers(4)
        return self.observe(), {}

    def pay(self, action):
        return float(self.draw != self.action_space.sample())


def test_the_action_space_draws_apart_from_the_game_and_the_policy():
    def sampler(observations, action_space):
        return [action_space.sample() for _ in observations]

    assert mean(Goalkeeper) == pytest.approx(0.75, abs=0.1)
    assert mean(Goalkeeper, sampler) == mean(Goalkeeper)


BOARD = []


class SharesABoard(awkward.Game):
    length = 4

    def reset(self, **options):
        BOARD.clear()
        return super().reset(**options)

    def pay(self, action):
        BOARD.append(self.seed)
        return len(BOARD)


def test_copies_that_share_state_play_one_at_a_time():
    assert mean(SharesABoard) == 1 + 2 + 3 + 4


class RarelyDamaged(awkward.Game):
    damage = 0

    def pay(self, action):
        cost, self.damage = self.damage, 100 * (self.draw < 0.05)
        return -cost


def test_state_that_few_episodes_leave_behind_is_found():
    assert mean(RarelyDamaged) == 0


def test_a_game_that_allows_only_a_few_copies_is_played_on_those():
    ports = []

    class Listens(awkward.Game):
        def __init__(self):
            assert len(ports) < 3, "address in use"
            ports.append(self)

        def close(self):
            ports.remove(self)

    assert mean(Listens) == 1


class ScalesInStep(gymnasium.RewardWrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward / 100, *rest


class Adapter(gymnasium.Env):
    observation_space, action_space = awkward.Game.observation_space, awkward.Game.action_space

    def __init__(self):
        self.inner = awkward.wrapped_sevens("clip")
        self.reset, self.step = self.inner.reset, self.inner.step


class AsksAHelper(gymnasium.RewardWrapper):
    def reward(self, reward):
        return self.progress()

    def progress(self):
        return self.unwrapped.t


def with_a_closure():
    game = awkward.Sevens()
    return wrappers.TransformReward(game, lambda _: game.t)


def test_reward_wrappers_are_found_in_any_form_and_one_that_could_be_the_task_is_asked_about():
    assert mean(lambda: ScalesInStep(awkward.Sevens()), episodes=2) == mean(Adapter, episodes=2) == 42
    for game in (lambda: AsksAHelper(awkward.Sevens()), with_a_closure):
        with pytest.raises(UserError, match="could be the task"):
            mean(game)
        assert mean(game, episodes=2, keep_wrappers=True) == 21


class SkipsFrames(gymnasium.Wrapper):
    def step(self, action):
        return [self.env.step(action) for _ in range(2)][-1]


def test_speed_is_measured_against_the_limit_that_ends_the_episode():
    def limited():
        return wrappers.TimeLimit(awkward.Reports("is_success", [0, 0, 0, 1]), 8)

    assert mean(lambda: wrappers.TimeLimit(limited(), 1000), score="speed", episodes=2) == 0.5
    with pytest.raises(UserError, match="counted 4 where its agent took 2. Add `horizon`"):
        mean(lambda: SkipsFrames(limited()), score="speed")
    assert mean(lambda: SkipsFrames(limited()), score="speed", horizon=4, episodes=2) == 0.5
