"""Users' games give the numbers that a plain loop over them gives."""

import gymnasium
import numpy as np
import pytest
import toys
from helpers import play_cell
from mpe2 import simple_spread_v4

from mgce_ray import UserError
from mgce_ray.common.errors import PlayError
from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.games.env_reuse import RECORDINGS
from mgce_ray.rollouts.dry_runs import dry_run, dry_run_shard, inspect
from mgce_ray.rollouts.rollout_loop import episode_seeds
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage


def scores(game, strategy="random", episodes=range(20), **scenario):
    return play_cell({"game": game, **scenario}, strategy, episodes)[1]


def seeds(count=20):
    return episode_seeds(0, "s", range(count)).tolist()


def test_a_gymnasium_id_matches_a_plain_loop():
    env, expected = gymnasium.make("CartPole-v1"), []
    for seed in seeds():
        env.reset(seed=seed)
        expected.append(next(step for step in range(1, 501) if env.step(1)[2]))
    assert scores("gymnasium:CartPole-v1", "toys:ones").tolist() == expected
    assert scores("gymnasium:CartPole-v1", "toys:ones", horizon=3).tolist() == [3] * 20


def test_truncation_is_not_success_and_speed_needs_a_horizon():
    assert not scores("toys:Toy", score="success", params={"success": False}).any()
    with pytest.raises(UserError, match="Add `horizon`"):
        scores("toys:Toy", score="speed")


def test_info_scores_read_nested_keys_and_are_never_a_silent_zero():
    assert scores("toys:Toy", score="last(info.stats.t)").tolist() == [5] * 20
    with pytest.raises(PlayError, match="info.damage was missing"):
        scores("toys:Toy", score="info.damage")


@pytest.mark.parametrize("batch", [2, 50, 100])
def test_short_episodes_do_not_crowd_out_long_ones(batch):
    parts = [
        scores("toys:Uneven", episodes=range(start, start + batch), score="steps") for start in range(0, 100, batch)
    ]
    assert np.concatenate(parts).mean() == 50.5


def test_agents_come_and_go_with_their_own_spaces():
    outcomes, _ = play_cell({"game": "toys:Comings"}, "toys:widest")
    assert set(outcomes.returns) == {(11 + 12) / 2} and set(outcomes.steps) == {4}
    assert set(scores("toys:Comings", controls=["late"], others="random")) == {12}


def test_a_turn_based_game_matches_agent_iter():
    env, expected = toys.Nim(), []
    for seed in seeds():
        env.reset(seed=seed)
        total = 0.0
        for agent in env.agent_iter():
            seen, reward, over, _, _ = env.last()
            total += reward * (agent == "second")
            expert = toys.nim_expert({"observation": seen["observation"][None]})[0]
            env.step(None if over else expert if agent == "second" else 0)
        expected.append(total)
    scenario = {"controls": ["second"], "others": "toys:legal"}
    assert scores("toys:Nim", "toys:nim_expert", **scenario).tolist() == pytest.approx(expected)
    assert scores("toys:Nim", "toys:nim_expert", score="success", **scenario).mean() > 0.8


@pytest.mark.parametrize("horizon", [None, 7])
def test_the_parallel_and_turn_based_forms_of_a_game_agree(horizon):
    games = (f"{simple_spread_v4.__name__}:{form}" for form in ("parallel_env", "env"))
    parallel, turns = (play_cell({"game": game, "horizon": horizon}, "random", range(4))[0] for game in games)
    assert parallel.steps.tolist() == turns.steps.tolist() == [horizon or 25] * 4
    assert parallel.returns == pytest.approx(turns.returns)


def test_a_game_that_uses_the_global_generator_repeats_in_any_batch():
    whole = scores("toys:GlobalNoise")
    assert whole[5:].tolist() == scores("toys:GlobalNoise", "toys:zeros", range(5, 20)).tolist()
    assert len(set(whole)) == 20


@pytest.mark.parametrize("where", ["observation", "info"])
@pytest.mark.parametrize("perturb", [{}, {"action_noise": 1, "action_delay": 1, "observation_noise": 1}])
@pytest.mark.parametrize("strategy", ["random", "toys:legal"])
def test_no_action_is_illegal(where, perturb, strategy):
    assert set(scores("toys:Masked", strategy, params={"where": where}, perturb=perturb)) == {5}


def test_a_policy_that_ignores_the_mask_is_not_scored():
    with pytest.raises(PlayError, match="mask forbids"):
        scores("toys:Masked", "toys:zeros", params={"where": "info"})


@pytest.mark.parametrize("space", [name for name in toys.SPACES if name != "text"])
def test_every_space_can_be_observed_and_acted_in(space):
    params, perturb = {"seen": space, "acts": space}, {"action_noise": 0.5, "action_delay": 2}
    assert len(set(scores("toys:Spaces", params=params, perturb=perturb))) > 2


def test_dict_keys_keep_their_order_and_boxes_their_range():
    scores("toys:Spaces", "toys:reads_z_first", params={"seen": "dict", "acts": "discrete"})
    box = {"params": {"seen": "box", "acts": "box"}, "horizon": 1, "episodes": range(200)}
    drawn = scores("toys:Spaces", **box)
    assert drawn.min() < -1.9 and drawn.max() > 1.9
    assert set(scores("toys:Spaces", "toys:too_far", **box)) == {2}


def test_perturbations_do_what_they_say():
    assert set(scores("toys:Toy", "toys:clock")) == {0 + 1 + 2 + 0 + 1}
    assert set(scores("toys:Toy", "toys:clock", perturb={"action_delay": 2})) == {0 + 0 + 0 + 1 + 2}
    assert set(scores("toys:Toy", "toys:ones", perturb={"disabled": "agent"})) == {0}
    slipped = scores("toys:Toy", "toys:zeros", range(1000), perturb={"action_noise": 0.2})
    assert slipped.mean() == pytest.approx(5 * 0.2, abs=0.15)
    assert len(set(scores("toys:Toy", "toys:clock", perturb={"observation_noise": 1}))) > 2


@pytest.mark.parametrize("policy", ["toys:Counter", "toys:SelfCounter", "toys:counter.act"])
def test_state_starts_afresh_and_never_crosses_between_episodes(policy):
    outcomes, earned = play_cell({"game": "toys:UnevenPay"}, policy)
    assert earned.tolist() == outcomes.steps.tolist() and len(set(earned)) == 9


@pytest.mark.parametrize(
    ("game", "params", "message"),
    [
        ("gymnasium:CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("gymnasium:CartPole-v1", {"gravty": 1}, "params: .*'gravty'"),
        ("toys:Toy", {"lenght": 1}, "params: .*'lenght'"),
        ("toys:Counter", {}, "it gave a Counter"),
        ("toys:Spaces", {"seen": "text", "acts": "box"}, "not supported"),
    ],
)
def test_games_that_cannot_be_played_are_refused(game, params, message):
    with pytest.raises(UserError, match=message):
        scores(game, params=params)


def test_an_objects_own_generator_differs_between_episodes_and_repeats():
    flips = scores("toys:Toy", "toys:Coin", range(200))
    assert (
        flips.mean() == pytest.approx(2.5, abs=0.3)
        and flips.tolist() == scores("toys:Toy", "toys:Coin", range(200)).tolist()
    )


def test_options_that_would_do_nothing_work_or_are_refused():
    assert set(
        scores("toys:Spaces", {"policy": "toys:halfway", "rescale": True}, params={"seen": "box", "acts": "box"})
    ) == {5}
    assert scores("toys:Masked", "toys:zeros", params={"where": "info"}, masks=False).max() == 2
    with pytest.raises(UserError, match="'agnet' matches no agent"):
        scores("toys:Toy", {"agents": {"agnet": "toys:ones", "*": "random"}})
    with pytest.raises(UserError, match="ends by itself after 25 steps"):
        scores("mpe2.simple_spread_v4:parallel_env", horizon=100)


class Counted(toys.Toy):
    copies = 0

    def __init__(self):
        super().__init__()
        Counted.copies += 1


def test_no_more_copies_are_built_than_the_batch_and_the_audits_need():
    study = Study.model_validate({"scenarios": {"s": {"game": f"{__name__}:Counted"}}, "strategies": {"p": "random"}})
    stage, cell, Counted.copies = Stage(study), expand(study)[0], 0
    inspect(stage, cell)
    assert Counted.copies == 1
    dry_run(stage, dry_run_shard(cell, 120, 12))
    for first in range(0, 120, 12):
        stage.play(Shard(cell, range(first, first + 12), batch=12))
    assert 12 <= Counted.copies <= 12 + RECORDINGS
