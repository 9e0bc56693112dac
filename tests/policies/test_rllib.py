"""Checkpoints that RLlib wrote, against its own env runner and connectors."""

import pickle
import shutil

import numpy as np
import pytest
from helpers import play_cell
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import (
    EnvToModulePipeline,
    FlattenObservations,
    MeanStdFilter,
    PrevActionsPrevRewards,
)

from mgce_ray import UserError
from mgce_ray.policies.checkpoints import rllib
from mgce_ray.rollouts.rollout_loop import episode_seeds

pytestmark = [pytest.mark.usefixtures("ray_running"), pytest.mark.filterwarnings("ignore")]


def trained(game, folder, connector=None, remote=False, **model):
    config = (
        PPOConfig()
        .environment(game)
        .env_runners(num_env_runners=int(remote), create_local_env_runner=not remote)
        .env_runners(env_to_module_connector=connector and (lambda *_, **__: connector()))
        .rl_module(model_config={"fcnet_hiddens": [16], **model})
        .training(train_batch_size_per_learner=200, minibatch_size=100, num_epochs=1, lr=0.01)
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    algorithm.train()
    algorithm.save_to_path(folder)
    return algorithm


def runner_return(algorithm, seed):
    runner = algorithm.env_runner
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    runner._seed, runner._needs_initial_reset = seed, True
    return runner.sample(num_episodes=1, explore=False)[0].get_return()


@pytest.mark.parametrize(
    ("game", "connector", "model"),
    [
        ("Pendulum-v1", MeanStdFilter, {}),
        ("Pendulum-v1", None, {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 10}),
        ("CartPole-v1", None, {}),
        ("Blackjack-v1", FlattenObservations, {}),
    ],
)
def test_returns_match_the_env_runner(tmp_path, game, connector, model):
    algorithm = trained(game, tmp_path / "algorithm", connector, **model)
    algorithm.get_module().save_to_path(tmp_path / "module")
    expected = [runner_return(algorithm, seed) for seed in episode_seeds(0, "s", range(8)).tolist()]
    algorithm.stop()
    inner = "algorithm/learner_group/learner/rl_module/default_policy"
    for path in ["algorithm", inner] + ["module"] * (connector is not MeanStdFilter):
        returns = play_cell({"game": f"gymnasium:{game}"}, str(tmp_path / path), range(8))[1]
        np.testing.assert_allclose(returns, expected, rtol=2e-3)
    shutil.rmtree(tmp_path / "algorithm/env_runner")  # as an offline algorithm writes it
    if connector is MeanStdFilter:
        with pytest.raises(UserError, match="MeanStdFilter, whose statistics it lacks"):
            play_cell({"game": f"gymnasium:{game}"}, str(tmp_path / "algorithm"))
    else:
        returns = play_cell({"game": f"gymnasium:{game}"}, str(tmp_path / "algorithm"), range(8))[1]
        np.testing.assert_allclose(returns, expected, rtol=2e-3)


def test_the_private_names_that_loading_uses_are_in_a_checkpoint(tmp_path):
    trained("CartPole-v1", tmp_path, MeanStdFilter).stop()
    (config,), _ = pickle.loads((tmp_path / rllib.CONSTRUCTOR_FILE).read_bytes())[rllib.CONSTRUCTOR_KEY]
    assert isinstance(config[rllib.TO_MODULE_FACTORY](), MeanStdFilter) and config[rllib.TO_ENV_FACTORY] is None
    connectors = EnvToModulePipeline.from_checkpoint(tmp_path / "env_runner/env_to_module_connector").connectors
    assert list(getattr(connectors[0], rllib.FILTERS_ATTRIBUTE)) == [None]


@pytest.mark.slow
def test_an_algorithm_with_only_remote_env_runners_keeps_its_filter(tmp_path):
    algorithm = trained("Pendulum-v1", tmp_path / "algorithm", MeanStdFilter, remote=True)
    algorithm.get_module().save_to_path(tmp_path / "module")
    algorithm.stop()
    assert not (tmp_path / "algorithm/env_runner").exists()
    filtered, raw = (
        play_cell({"game": "gymnasium:Pendulum-v1"}, str(tmp_path / name), range(4))[1]
        for name in ("algorithm", "module")
    )
    assert np.isfinite(filtered).all() and not np.allclose(filtered, raw)


def test_a_connector_that_is_not_applied_is_refused(tmp_path):
    trained("CartPole-v1", tmp_path, lambda: [PrevActionsPrevRewards(n_prev_rewards=1), FlattenObservations()]).stop()
    with pytest.raises(UserError, match="connector PrevActionsPrevRewards"):
        play_cell({"game": "gymnasium:CartPole-v1"}, str(tmp_path))
