import numpy as np
import pytest
from helpers import play_cell
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test

from mgce_ray import parallel_env
from mgce_ray.games.catalog import BUILT_IN, built_in
from mgce_ray.rollouts.rollout_loop import episode_seeds

REFERENCES = {"spread": simple_spread_v4, "speaker_listener": simple_speaker_listener_v4, "tag": simple_tag_v4}
HARDER = {"walls": True, "sensors": True, "obstacles": 3}


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    ("game", "ours", "theirs"),
    [
        *((game, {}, {}) for game in REFERENCES),
        ("spread", {"agents": 5, "local_ratio": 0.2}, {"N": 5, "local_ratio": 0.2}),
        ("tag", {"adversaries": 5, "landmarks": 4}, {"num_adversaries": 5, "num_obstacles": 4}),
    ],
)
def test_whole_episodes_match_mpe2(game, ours, theirs, continuous):
    reference = REFERENCES[game].parallel_env(continuous_actions=continuous, **theirs)
    env = parallel_env(game, continuous_actions=continuous, **ours)
    for agent in reference.possible_agents:
        assert env.action_space(agent) == reference.action_space(agent)
        assert env.observation_space(agent) == reference.observation_space(agent)
        env.action_space(agent).seed(len(agent) + int(agent[-1]))
    for seed in range(30):
        expected, world = reference.reset(seed=seed), reference.unwrapped.world
        start = {group: [thing.state.p_pos for thing in getattr(world, group)] for group in ("agents", "landmarks")}
        if game == "speaker_listener":
            start["goal"] = world.landmarks.index(world.agents[0].goal_b)
        actual = env.reset(options={"start": start})
        assert_same(actual[:1], expected[:1])
        while reference.agents:
            actions = {agent: env.action_space(agent).sample() for agent in env.agents}
            assert_same(env.step(actions)[:4], reference.step(actions)[:4])
        assert not env.agents


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert list(ours) == list(theirs)
        for agent in theirs:
            np.testing.assert_allclose(ours[agent], theirs[agent], atol=1e-4, rtol=0)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("game", BUILT_IN)
def test_every_game_is_a_parallel_env_that_renders(game, continuous):
    params = HARDER if game in REFERENCES else {"obstacles": 3}
    parallel_api_test(parallel_env(game, continuous, **params), num_cycles=200)
    parallel_seed_test(lambda: parallel_env(game, continuous, **params))
    env = parallel_env(game, continuous, **params)
    env.reset(seed=0)
    before = env.render()
    env.reset(seed=1)
    assert before.shape == (448, 448, 3) and before.dtype == np.uint8 and (before != env.render()).any()


def test_an_episodes_seed_replays_it_in_the_parallel_env():
    returns = play_cell({"game": "spread", "params": HARDER}, "toys:ones", range(3))[0].returns
    env = parallel_env("spread", **HARDER)
    env.reset(seed=episode_seeds(0, "s", range(3))[2])
    steps = [np.mean(list(env.step(dict.fromkeys(env.agents, 1))[1].values())) for _ in range(25)]
    assert sum(steps) == pytest.approx(returns[2])


@pytest.mark.parametrize("game", REFERENCES)
def test_walls_hold_and_obstacles_change_neither_shapes_nor_starts(game):
    plain, rocky = (built_in(game, HARDER | {"obstacles": obstacles}) for obstacles in (0, 3))
    mover = (plain.agents[-1],)
    for arena in (plain, rocky):
        arena.reset(np.arange(50))
    assert plain.spaces(*mover) == rocky.spaces(*mover)
    np.testing.assert_array_equal(plain.state, rocky.state[: len(plain.state)])
    assert rocky.observe(mover).observations[:, -8:].any() and not plain.observe(mover).observations[:, -8:].any()
    for _ in range(24):
        for arena in (plain, rocky):
            for agent in arena.agents:
                arena.submit((agent,), np.full(50, 2))
            arena.step()
    row = plain.body_rows[-1]
    assert plain.state[row].max() == 1 and (plain.state[row + 1] != rocky.state[row + 1]).any()


@pytest.mark.parametrize(
    "scenario",
    [
        {"game": "spread"},
        {"game": "spread", "params": {"agents": 4}},
        {"game": "speaker_listener"},
        {"game": "tag", "controls": ["adversary_*"], "others": "scripted", "params": {"walls": True}},
        {"game": "tag", "controls": ["agent_0"], "others": "scripted"},
    ],
)
def test_scripted_strategies_succeed_far_more_than_random(scenario):
    scripted, random = (play_cell(scenario | {"score": "success"}, p, range(300))[1] for p in ("scripted", "random"))
    assert scripted.mean() > 0.3 and random.mean() < 0.1
