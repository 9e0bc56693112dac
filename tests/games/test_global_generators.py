"""An episode's draws from the global generators are its own, whatever batch it is played in."""

import itertools
import random

import awkward
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from helpers import TESTS

from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.games import global_generators
from mgce_ray.games.arena import Repeatability
from mgce_ray.games.global_generators import SEED_RANGE, TRIAL_CALLS
from mgce_ray.learning.training_jobs import training_jobs
from mgce_ray.learning.training_loop import Trainer
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage


def from_numpys_state():
    own = np.random.RandomState()
    own.set_state(np.random.get_state())
    return own.random()


DRAWS = {
    "random": random.random,
    "gauss": lambda: random.gauss(0, 1),  # it keeps every second number for the next call
    "numpy": np.random.random,
    "numpy's state": from_numpys_state,
    "torch": lambda: torch.rand(()).item(),
}


class Draws(awkward.Game):
    """Draws in every step, or only in the last three of the episode with the seed `only`."""

    length = 12

    def __init__(self, source, only=None):
        self.source, self.only = source, only

    def pay(self, action):
        return DRAWS[self.source]() if self.only is None or (self.seed == self.only and self.t > 9) else 0.0


class HidesANumber(awkward.Game):
    def __init__(self, source):
        self.source = source

    def pay(self, action):
        return float(action == (DRAWS[self.source]() < 0.5))


def guess_with_random(observations):
    return np.array([DRAWS["random"]() < 0.5 for _ in observations], int)


def guess_with_torch(observations):
    return np.array([DRAWS["torch"]() < 0.5 for _ in observations], int)


class SamplesItself(awkward.Game):
    length = 3

    def __init__(self, space):
        self.action_space = SPACES[space]()

    def pay(self, action):
        return float(spaces.flatten(self.action_space, self.action_space.sample()).cumsum().sum())


SPACES = {
    "discrete": lambda: spaces.Discrete(9),
    "box": lambda: spaces.Box(0, 1, (2,)),
    "choices": lambda: spaces.MultiDiscrete([3, 4]),
    "bits": lambda: spaces.MultiBinary(5),
    "dict": lambda: spaces.Dict(a=spaces.Discrete(9)),
}


@pytest.fixture(autouse=True)
def nothing_found_yet():
    global_generators._findings.clear()


def played(game, batch, episodes, strategy="random", **params):
    """Each episode's score, by its seed."""
    scenario = {"game": f"{game.__module__}:{game.__name__}", "params": params}
    study = Study.model_validate({"scenarios": {"s": scenario}, "strategies": {"p": strategy}, "root": str(TESTS)})
    stage, cell, scores = Stage(study), expand(study)[0], {}
    for first in range(0, episodes, batch):
        result = stage.play(Shard(cell, range(first, first + batch), batch=batch))
        scores |= dict(zip(result.seeds.tolist(), result.scores.tolist(), strict=True))
    assert len(scores) == episodes and stage.arena(cell).repeatability is Repeatability.SEEDED
    return scores


def plain_loop(env, seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed + SEED_RANGE)
    env.action_space.seed(seed + SEED_RANGE)
    env.reset(seed=seed)
    return sum(env.step(0)[1] for _ in range(env.length))


@pytest.mark.parametrize(("source", "batch"), list(itertools.product(DRAWS, [1, 4, 50])))
def test_an_episode_equals_a_plain_loop(source, batch):
    scores = played(Draws, batch, 100, source=source)
    assert scores == pytest.approx({seed: plain_loop(Draws(source), seed) for seed in scores})


@pytest.mark.parametrize(("source", "batch"), list(itertools.product(DRAWS, [1, 4, 50])))
def test_so_does_the_only_one_that_draws_long_after_the_trial(source, batch):
    only = list(played(awkward.Game, 200, 200))[190]
    assert 150 * Draws.length > TRIAL_CALLS
    scores = played(Draws, batch, 200, source=source, only=only)
    assert scores.pop(only) == pytest.approx(plain_loop(Draws(source, only), only)) and not any(scores.values())


@pytest.mark.parametrize("source", ["random", "torch"])
def test_a_policy_does_not_draw_the_games_numbers(source):
    scores = played(HidesANumber, 1, 200, f"{__name__}:guess_with_{source}", source=source)
    assert np.mean(list(scores.values())) == pytest.approx(0.5, abs=0.15)


class PaysTheAction(awkward.Game):
    length = 12

    def pay(self, action):
        return action


@pytest.mark.parametrize("source", ["random", "torch"])
def test_a_policys_draws_repeat_and_are_not_taken_for_the_games(source):
    first, second = (played(PaysTheAction, 50, 200, f"{__name__}:guess_with_{source}") for _ in range(2))
    assert first == second and len(set(first.values())) > 3
    assert not any(found.drawn_from for found in global_generators._findings.values())


@pytest.mark.parametrize("space", SPACES)
def test_a_game_that_samples_its_action_space_equals_a_plain_loop(space):
    scores = played(SamplesItself, 4, 12, space=space)
    assert scores == pytest.approx({seed: plain_loop(SamplesItself(space), seed) for seed in scores})


class DrawsAtTheEnd(awkward.Game):
    length = TRIAL_CALLS // 2

    def pay(self, action):
        return random.random() if self.t == self.length else 0.0


@pytest.mark.slow
def test_a_learners_record_starts_again_with_its_batch():
    study = {"scenarios": {"s": {"game": f"{__name__}:DrawsAtTheEnd"}}, "strategies": {"p": {"learn": "iql"}}}
    [job] = training_jobs(Study.model_validate(study))
    assert len(Trainer(job)._collect(0, 3, 1.0)) == 3 * DrawsAtTheEnd.length


def limited(patched):
    env = wrappers.TimeLimit(wrappers.OrderEnforcing(wrappers.TimeLimit(awkward.Sevens(), 4)), 5)
    if patched:
        env.step = lambda action: (awkward.Game.observation_space.low, 1.0, True, False, {})
    return env


def test_wrappers_that_are_stepped_past_still_count():
    assert set(played(limited, 4, 8, patched=False).values()) == {28}
    assert set(played(limited, 4, 8, patched=True).values()) == {1}
