from functools import cache

import numpy as np
import pytest
from helpers import play_cell
from hypothesis import given
from hypothesis import strategies as st

from mgce_ray.core.cells import expand
from mgce_ray.core.study_file import load_play_study
from mgce_ray.games.built_in import pursuit
from mgce_ray.games.built_in.ray_sensors import RAY_RANGE
from mgce_ray.games.catalog import built_in

EVADERS = ["flee", "dodge", "patrol", "hide"]


@cache
def bundled_cells():
    return expand(load_play_study("pursuit"))


def family(name, **changes):
    return next(c for c in bundled_cells() if c.scenario.family == name).scenario.spec.model_dump() | changes


@pytest.mark.parametrize(
    ("name", "specialist"),
    [("hunting", "sweeper"), ("efficiency", "interceptor"), ("collaboration", "voronoi"), ("robustness", "tracker")],
)
def test_each_family_rewards_its_own_skill(name, specialist):
    strategies = ["naive", "sweeper", "interceptor", "voronoi", "tracker", "random"]
    means = {strategy: play_cell(family(name), strategy, range(1000))[1].mean() for strategy in strategies}
    assert max(means, key=means.get) == specialist
    assert means[specialist] > means["naive"] + 0.08 and means["random"] < 0.03


def test_no_single_pursuer_can_catch_in_collaboration():
    arena = built_in("pursuit", family("collaboration")["params"] | {"evader_speed": 0})
    arena.reset(np.arange(2))
    arena.state[:24] = 0  # everyone on top of the evader
    arena.state[6:9, 0] = arena.state[12:15] = 0.9  # but for two pursuers in one episode, and one in the other
    arena.step()
    assert arena.outcomes(arena.agents).success.tolist() == [0, 1]


def test_evaders_behave_differently():
    steps = [play_cell({"game": "pursuit", "params": {"evader": e}}, "naive")[0].steps.sum() for e in EVADERS]
    assert len(set(steps)) == len(EVADERS)


@given(st.sampled_from(EVADERS), st.integers(0, 1), st.integers(0, 2**31 - 100))
def test_bodies_keep_to_the_cube_their_speed_and_out_of_obstacles(evader, obstacles, seed):
    arena = built_in("pursuit", {"evader": evader, "obstacles": obstacles, "captors": 3, "capture_radius": 1e-6})
    arena.reset(seed + np.arange(8))
    rng = np.random.default_rng(seed)
    for _ in range(40):
        arena.submit(arena.agents, rng.normal(0.5, 3, (24, 3)).astype(np.float32))
        arena.step()
        positions, velocities = arena.state[:24].reshape(4, 2, 3, 8).swapaxes(0, 1)
        assert np.abs(positions).max() <= 1 + 1e-9
        assert np.linalg.norm(velocities, axis=1).max() <= 1.1
        if obstacles:
            assert np.linalg.norm(positions - arena.state[pursuit.OBSTACLES :], axis=1).min() >= 0.3 - 1e-9


def test_obstacles_show_on_rays_and_block_sight():
    arena = built_in("pursuit", {"obstacles": 1, "evader_speed": 0})
    arena.reset(np.arange(1))
    arena.state[:] = 0
    arena.state[[0, 6, 12], 0], arena.state[18, 0] = -0.5, 0.5  # the obstacle lies between, at the origin
    arena.step()
    seen = arena.observe(arena.agents).observations[0]
    assert seen[pursuit.RAY_READINGS : pursuit.RAY_READINGS + 6] == pytest.approx([1 - 0.2 / RAY_RANGE, 0, 0, 0, 0, 0])
    assert not seen[pursuit.EVADER_POSITION : pursuit.MATE_POSITIONS].any()


@pytest.mark.parametrize("strategy", ["random", "tracker", "sweeper"])
def test_an_episode_does_not_depend_on_its_batch(strategy):
    scenario = family("robustness", score="return", params={"sight": 0.8, "obstacles": 3, "evader": "patrol"})
    scenario["params"]["capture_radius"] = 0.4
    scenario["perturb"]["action_delay"] = 2
    together = play_cell(scenario, strategy, range(60))[1]
    apart = np.concatenate([play_cell(scenario, strategy, part)[1] for part in (range(1), range(1, 60))])
    assert together.tolist() == apart.tolist() and len(set(together)) > 3
