"""Gymnasium games with several agents."""

import gymnasium
import numpy as np
import pytest
from helpers import play_cell

from mgce_ray.rollouts.rollout_loop import episode_seeds


def wander(observations, action_space):
    return (observations @ np.arange(1, observations.shape[1] + 1) * 7919 % 101).astype(int) % action_space.n


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("game", ["lbforaging:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"])
def test_a_team_scores_what_a_plain_loop_gives(game):
    env, expected = gymnasium.make(game, disable_env_checker=True), []
    for seed in episode_seeds(0, "s", range(6)).tolist():
        (seen, _), total, steps, over = env.reset(seed=seed), 0, 0, False
        while not over:
            seen, rewards, ended, cut, _ = env.step(tuple(wander(np.stack(seen), env.action_space[0])))
            total, steps, over = total + np.mean(rewards), steps + 1, ended or cut
        expected.append((total, steps))
    outcomes, scores = play_cell({"game": f"gymnasium:{game}"}, f"{__name__}:wander", range(6))
    assert np.column_stack([scores, outcomes.steps]) == pytest.approx(np.array(expected))


@pytest.mark.parametrize("name", ["agent_1", "1"])
def test_agents_are_named_by_number(name):
    scenario = {"game": "gymnasium:lbforaging:Foraging-5x5-2p-1f-v3"}
    team = play_cell(scenario, "random", range(40))[1]
    second = play_cell(scenario | {"controls": [name], "others": "random"}, "random", range(40))[1]
    first = play_cell(scenario | {"controls": ["agent_0"], "others": "random"}, "random", range(40))[1]
    assert (first + second) / 2 == pytest.approx(team) and (first != second).any()
