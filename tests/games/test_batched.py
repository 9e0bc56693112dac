"""Batched simulators, against single episodes of the same games."""

from contextlib import closing

import batched_toys
import gymnasium
import numpy as np
import pytest
from helpers import TESTS, play_cell

import mgce_ray
from mgce_ray.common.errors import UserError
from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.core.study_file import load_study
from mgce_ray.games.arena import Repeatability
from mgce_ray.games.describe_scenarios import describe_with_images
from mgce_ray.rollouts.dry_runs import dry_run, dry_run_shard
from mgce_ray.rollouts.rollout_loop import episode_seeds
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

LIBRARIES = ["NextStep", "SameStep", "Disabled", "dummy"]
SINGLE, FEW = {"game": "batched_toys:lottery"}, range(12)
MOODY = "batched_toys:Moody"


def batch(library="NextStep", **params):
    return {"game": "batched_toys:batch", "params": {"library": library, **params}}


def dice(fault):
    return {"game": "batched_toys:Dice", "params": {"fault": fault}}


def staged(scenario, strategy="random"):
    study = Study.model_validate({"scenarios": {"s": scenario}, "strategies": {"p": strategy}, "root": str(TESTS)})
    return closing(Stage(study)), expand(study)[0]


def played(scenario, strategy="random", episodes=FEW):
    """The scores, and the arena that played them."""
    staging, cell = staged(scenario, strategy)
    with staging as stage:
        return stage.play(Shard(cell, episodes)).scores, stage.arena(cell)


def assert_same_episodes(scenario, single, strategy="random", episodes=FEW):
    (outcomes, scores), (expected, expected_scores) = (play_cell(s, strategy, episodes) for s in (scenario, single))
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-9)
    for ours, theirs in zip(outcomes, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    return outcomes


def assert_same_mean(ours, theirs):
    assert abs(ours.mean() - theirs.mean()) < 4 * np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))


@pytest.mark.parametrize("library", [*LIBRARIES, "async", "subproc"])
def test_each_episode_is_the_one_that_a_single_game_plays(library):
    outcomes = assert_same_episodes(batch(library), SINGLE, episodes=range(8))
    assert set(outcomes.steps) == {2, 200}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "settings",
    [
        *({"score": f"{reduction}(info.cost)", "horizon": 9} for reduction in ("sum", "max", "min", "mean", "last")),
        {"score": "info.deep.prize"},
        {"score": "success"},
        {"score": "speed"},
        {"score": "steps", "horizon": 7},
        {"perturb": {"action_noise": 0.3, "action_delay": 2, "observation_noise": 0.1}, "horizon": 9},
    ],
    ids=str,
)
def test_scores_and_perturbations_are_those_of_a_single_game(library, settings):
    assert_same_episodes(batch(library) | settings, SINGLE | settings, episodes=range(8))


def test_ambiguous_scores_are_refused():
    with pytest.raises(UserError, match="more than one step"):
        play_cell(batch() | {"score": "info.cost"}, "random", FEW)
    flickering = {"score": "success", "success": {"key": "is_success", "when": "any"}, "horizon": 5}
    outcomes = assert_same_episodes(
        batch(flickers=True) | flickering, SINGLE | flickering | {"params": {"flickers": True}}
    )
    assert outcomes.success.any()
    with pytest.raises(UserError, match="when: any"):
        play_cell(batch() | {"score": "success", "success": "cost"}, "random", FEW)


def test_envpool_plays_the_episodes_of_pools_of_one():
    import envpool

    limit, episodes = {"max_episode_steps": 1000}, range(20)
    policy, expected = batched_toys.Moody(), []
    for seed in episode_seeds(0, "s", episodes).tolist():
        pool = envpool.make_gymnasium("CartPole-v1", seed=seed, **limit)
        seen, state, total, is_over = pool.reset()[0], policy.initial_state(1), 0, False
        while not is_over:
            action, state = policy.act(seen, state)
            seen, reward, terminated, truncated, _ = pool.step(action)
            total, is_over = total + reward.item(), terminated or truncated
        expected.append(total)
    assert max(expected) >= 100 * min(expected)
    for game in ({"game": "envpool:CartPole-v1", "horizon": 1000}, {"game": "batched_toys:pool", "params": limit}):
        assert play_cell(game, MOODY, episodes)[1].tolist() == expected
        assert play_cell(game, MOODY, episodes[5:9])[1].tolist() == expected[5:9]


def test_vector_cartpole_has_the_mean_of_single_episodes():
    ours = play_cell({"game": "gymnasium-vector:CartPole-v1", "horizon": 1000}, MOODY, range(2000))[1]
    assert ours.max() >= 100 * ours.min()
    assert_same_mean(ours, play_cell({"game": "gymnasium:CartPole-v1", "horizon": 1000}, MOODY, range(200))[1])


@pytest.mark.parametrize("params", [{}, {"dict_spaces": True, "terminated_truncated": True}])
def test_vmas_counts_one_episode_of_each_slot_for_the_controlled_agents(params):
    game = {"game": "batched_toys:race", "params": params, "controls": ["blue"], "others": "random"}
    outcomes, pushes = play_cell(game | {"score": "sum(info.push)"}, "batched_toys:push", range(500))
    assert set(outcomes.steps) == {2, 200}
    assert (outcomes.returns == 3 * outcomes.steps).all() and (pushes == outcomes.steps / 2).all()
    env = batched_toys.race(1)
    assert_same_mean(outcomes.steps, np.array([env.reset(seed=seed)[0].item() for seed in range(500)]))


def test_a_vmas_game_has_the_mean_of_single_episodes():
    import vmas

    env, returns = vmas.make_env("simple_spread", 1, continuous_actions=False), np.zeros(40)
    for seed in range(len(returns)):
        env.reset(seed=seed)
        returns[seed] = sum(np.mean([r.item() for r in env.step(env.get_random_actions())[1]]) for _ in range(5))
    game = {"game": "vmas:simple_spread", "params": {"continuous_actions": False}}
    outcomes, scores = play_cell(game | {"horizon": 5}, "random", range(500))
    assert (outcomes.steps == 5).all()
    assert_same_mean(scores, returns)
    with pytest.raises(UserError, match="Add `horizon`"):
        play_cell(game, "random")


def test_ale_plays_the_unclipped_episodes_of_batches_of_one():
    import ale_py  # noqa: F401

    name, expected = "ALE/SpaceInvaders-v5", []
    for seed in episode_seeds(0, "s", range(2)).tolist():
        env = gymnasium.make_vec(name, 1, reward_clipping=False)
        env.reset(seed=seed)
        expected.append(sum(env.step(np.ones(1, int))[1].item() for _ in range(120)))
    game = {"game": f"gymnasium-vector:ale_py:{name}", "horizon": 120, "batch": 2}
    scores, arena = played(game, "batched_toys:fire", range(2))
    assert scores.tolist() == expected and min(expected) >= 5
    assert arena.wrappers.set_aside == ("ALE's reward_clipping",) and arena.repeatability is Repeatability.SEEDED


def test_envpools_training_options_are_set_aside():
    game = {"game": "envpool:SpaceInvaders-v5", "params": {"reward_clip": True, "episodic_life": True}, "horizon": 120}
    scores, arena = played(game | {"batch": 1}, "batched_toys:fire", range(1))
    assert arena.wrappers.set_aside == ("EnvPool's reward_clip", "EnvPool's episodic_life")
    clipped, _ = played(game | {"batch": 1, "keep_wrappers": ["reward_clip"]}, "batched_toys:fire", range(1))
    assert scores[0] >= 5 * clipped[0] > 0


@pytest.mark.parametrize(
    ("game", "set_aside"),
    [
        (batch(clipped=True), "ClipReward"),
        (batch("dummy", clipped=True), "ClipReward"),
        *(
            ({"game": "batched_toys:wrapped", "params": {"wrapper": name}}, name)
            for name in ("ClipReward", "TransformReward", "NormalizeReward", "VecNormalize")
        ),
    ],
)
def test_training_rewards_reach_a_score_only_if_kept(game, set_aside):
    short = {"horizon": 5}
    scores, arena = played(game | short)
    assert (scores == play_cell(SINGLE | short, "random", FEW)[1]).all()
    assert arena.wrappers.set_aside[0].startswith(set_aside)
    assert (played(game | short | {"keep_wrappers": [set_aside]})[0] != scores).any()


def test_a_simulator_may_work_with_tensors():
    assert (
        play_cell({"game": "batched_toys:TorchDice"}, "batched_toys:fire")[1] == play_cell(dice(None), "random")[1]
    ).all()


def test_a_dry_run_widens_a_simulators_batch_up_to_the_cell():
    staging, cell = staged({"game": "vmas:simple_spread", "horizon": 3})
    with staging as stage:
        assert dry_run(stage, dry_run_shard(cell, stage.study.episodes, 0)).batch == stage.study.episodes


@pytest.mark.parametrize("game", ["vmas:balance", "envpool:CartPole-v1", "gymnasium-vector:CartPole-v1"])
def test_init_writes_a_study_that_plays(game, tmp_path):
    study = load_study(mgce_ray.init(game, tmp_path / "study.yaml"))
    with closing(Stage(study)) as stage:
        assert stage.arena(expand(study)[0]).horizon


@pytest.mark.parametrize("wrapper", ["DictInfoToList", "RecordEpisodeStatistics"])
def test_other_wrappers_change_nothing(wrapper):
    settings = {"score": "sum(info.cost)", "horizon": 5}
    assert_same_episodes({"game": "batched_toys:wrapped", "params": {"wrapper": wrapper}} | settings, SINGLE | settings)


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "VecNormalize"])
def test_running_statistics_are_refused_or_replaced(wrapper, tmp_path):
    game, policy = {"game": "batched_toys:wrapped", "params": {"wrapper": wrapper}, "horizon": 5}, "batched_toys:picky"
    with pytest.raises(UserError, match="running statistics"):
        play_cell(game, policy, FEW)
    np.savez(tmp_path / "moments.npz", mean=[0, 0.3], var=[1, 0.1])
    strategy = {"policy": policy, "statistics": str(tmp_path / "moments.npz")}
    assert_same_episodes(game, SINGLE | {"horizon": 5}, strategy)


@pytest.mark.parametrize("library", ["async", "subproc"])
def test_training_wrappers_in_other_processes_are_refused(library):
    with pytest.raises(UserError, match="other processes"):
        play_cell(batch(library, clipped=True), "random", FEW)


@pytest.mark.parametrize("fault", ["constant", "seeded once"])
def test_a_simulator_that_ignores_its_seed_is_refused(fault):
    with pytest.raises(UserError, match="ignores the seed"):
        play_cell(dice(fault), "random")


def test_other_faults_of_seeding_are_found_out():
    assert played(dice("unseeded"))[1].repeatability is Repeatability.UNSEEDED
    staging, cell = staged(dice("keeps state"))
    with staging as stage:
        assert all(stage.play(Shard(cell, range(4))).scores.max() < 1 for _ in range(3))
        assert stage.arena(cell).repeatability is Repeatability.KEEPS_STATE
    assert not played(dice(None))[1].are_episodes_alike
    assert played(dice("fixed start"), "batched_toys:fire")[1].are_episodes_alike


def test_with_one_generator_a_start_depends_on_the_block_and_not_on_the_shard():
    staging, cell = staged(dice(None))

    def scores(episodes, skipped=()):
        return stage.attempt(Stage.play, Shard(cell, episodes, batch=10), skipped).scores.tolist()

    with staging as stage:
        block = scores(range(10, 20))
        assert scores(range(10, 14)) + scores(range(14, 20)) == block
        assert scores(range(14, 20), episode_seeds(0, "s", range(14, 16)).tolist()) == block[6:]
        assert not set(block) & set(scores(range(10)))


def test_a_factory_of_single_games_may_take_num_envs():
    for params in ({}, {"num_envs": 3}):
        assert_same_episodes({"game": "batched_toys:single", "params": params}, SINGLE, episodes=range(3))


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (batch(num_envs=3), "scenario's `batch`"),
        ({"game": "envpool:CartPole-v1", "params": {"num_envs": 3}}, "scenario's `batch`"),
        ({"game": "envpool:CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"game": "envpool:CartPole-v1", "params": {"size": 3}}, "params: CartPole-v1 cannot be made"),
        ({"game": "vmas:balanse"}, "Did you mean 'balance'"),
        ({"game": "gymnasium-vector:Nothing-v0"}, "doesn't exist"),
        (batch() | {"horizon": 400}, "ends by itself after 300"),
        (batch() | {"keep_wrappers": ["Clip"]}, "no wrapper 'Clip'"),
    ],
)
def test_mistakes_are_explained(game, message):
    with pytest.raises(UserError, match=message):
        play_cell(game, "random")


@pytest.mark.parametrize("game", ["envpool:CartPole-v1", "gymnasium-vector:CartPole-v1"])
def test_a_batched_game_has_a_picture(game):
    [description] = describe_with_images([staged({"game": game})[1].scenario], str(TESTS))
    assert description.image.startswith(b"\x89PNG")


def test_a_run_resumes_and_replays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    games = {"pool": "envpool:CartPole-v1", "vector": "gymnasium-vector:CartPole-v1"}
    scenarios = {name: {"game": game, "batch": 16} for name, game in games.items()}

    def episodes(folder, count):
        mgce_ray.rollout({"episodes": count, "scenarios": scenarios, "strategies": {"dice": "random"}}, folder)
        return mgce_ray.episodes(folder).sort_values(["scenario", "episode"])

    episodes(tmp_path / "resumed", 21)
    resumed, whole = episodes(tmp_path / "resumed", 40), episodes(tmp_path / "whole", 40)
    assert len(whole) == 80 and resumed["score"].tolist() == whole["score"].tolist()
    for name in games:
        again = mgce_ray.replay(tmp_path / "resumed", "dice", name, episode=27)
        assert again["score"].item() == again["stored_score"].item()


class Staggered(gymnasium.vector.VectorEnv):
    """Slot n ends after n + 1 steps. Its reset restarts every slot."""

    single_observation_space = gymnasium.spaces.Box(0, 99, (1,), np.float32)
    single_action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, num_envs, mode=None):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode} if mode else {}

    def reset(self, seed=None, options=None):
        self.t = np.zeros(self.num_envs, np.float32)
        return self.t[:, None], {}

    def step(self, actions):
        self.t = self.t + 1
        is_over = self.t > np.arange(self.num_envs)
        return self.t[:, None], np.ones(self.num_envs), is_over, is_over & False, {"t": self.t}


@pytest.mark.parametrize(("mode", "message"), [("Disabled", "reset_mask"), (None, "autoreset_mode")])
def test_a_simulator_whose_episodes_could_run_into_each_other_is_refused(mode, message):
    scenario = {"game": f"{__name__}:Staggered", "params": {"mode": mode}, "score": "last(info.t)"}
    with pytest.raises(UserError, match=message):
        play_cell(scenario, "random", range(4))
