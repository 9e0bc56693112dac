"""Bare weights with their class, against that class in a plain loop."""

import argparse
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
import toys
import yaml
from helpers import play_cell, write_study

from mgce_ray import UserError
from mgce_ray.common.user_code import import_reference
from mgce_ray.core.study_file import load_play_study
from mgce_ray.rollouts.rollout_loop import episode_seeds

HERE = Path(__file__).parent
CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"


def built(name, game=CARTPOLE, seed=0):
    torch.manual_seed(seed)
    network_class = import_reference(f"weight_classes:{name}", str(HERE))
    return (
        network_class(4, gymnasium.make(game).action_space)
        if name == "Values"
        else network_class(gymnasium.make_vec(game))
    )


@torch.no_grad()
def plain_returns(network, game=CARTPOLE):
    env, returns = gymnasium.make(game, max_episode_steps=40), []
    for seed in episode_seeds(0, "s", range(8)).tolist():
        seen, total, over = env.reset(seed=seed)[0], 0.0, False
        while not over:
            seen, reward, *ends, _ = env.step(network.greedy(torch.tensor(seen[None]))[0].numpy())
            total, over = total + reward, any(ends)
        returns.append(total)
    return pytest.approx(returns, abs=1e-3)


def ours(file, name, game=CARTPOLE, **options):
    strategy = {"policy": str(file), "network": f"weight_classes:{name}", **options}
    return play_cell({"game": f"gymnasium:{game}", "horizon": 40}, strategy, range(8), HERE)[1].tolist()


@pytest.mark.parametrize(("name", "game"), [("Discrete", CARTPOLE), ("Gaussian", PENDULUM), ("Squashed", PENDULUM)])
def test_cleanrls_classes_play_greedily_unless_asked_to_sample(tmp_path, name, game):
    network, file = built(name, game), tmp_path / "agent.cleanrl_model"
    torch.save(network.state_dict(), file)
    assert ours(file, name, game) == plain_returns(network, game)
    assert ours(file, f"{name}.greedy", game) == plain_returns(network, game)
    assert ours(file, name, game, sample=True) == ours(file, name, game, sample=True) != ours(file, name, game)


def test_a_method_that_samples_is_masked(tmp_path):
    network_class = import_reference("weight_classes:Discrete", str(HERE))
    torch.save(network_class(gymnasium.vector.SyncVectorEnv([toys.Toy])).state_dict(), tmp_path / "agent.pt")
    strategy = {"policy": str(tmp_path / "agent.pt"), "network": "weight_classes:Discrete"}
    assert set(play_cell({"game": "toys:Masked", "params": {"where": "info"}}, strategy, root=HERE)[1]) == {5}


WRITERS = {
    "tuple.pt": lambda state, file: torch.save((state, built("Gaussian", PENDULUM).state_dict()), file),
    "nested.pth": lambda state, file: torch.save(
        {"model": {"policy": state}, "best": np.float64(3), "returns": np.ones(2), "args": argparse.Namespace()}, file
    ),
    "wrapped.pt": lambda state, file: torch.save({f"module._orig_mod.{k}": v for k, v in state.items()}, file),
    "before_1.6.pt": lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False),
    "model.safetensors": safetensors.torch.save_file,
}


@pytest.mark.parametrize("name", WRITERS)
def test_weights_are_found_wherever_the_file_keeps_them(tmp_path, name):
    WRITERS[name](built("Values").state_dict(), tmp_path / name)
    assert ours(tmp_path / name, "Values", arguments={"inputs": 4}) == plain_returns(built("Values"))


def test_each_messages_advice_leads_to_a_score(tmp_path):
    file = tmp_path / "both.pt"
    torch.save([built("Values", seed=seed).state_dict() for seed in (0, 1)], file)
    with pytest.raises(UserError, match="network: my_module:MyNetwork"):
        play_cell({"game": f"gymnasium:{CARTPOLE}"}, str(file))
    with pytest.raises(UserError, match=r"Add `arguments: {inputs: ...}`"):
        ours(file, "Values")
    with pytest.raises(UserError, match=r"\(8, 4\) in the file and \(9, 4\) in the class"):
        ours(file, "Values", arguments={"inputs": 4, "hidden": 9})
    with pytest.raises(UserError, match="entries 0, 1 each fit") as refusal:
        ours(file, "Values", arguments={"inputs": 4})
    advice = yaml.safe_load(re.search("`(.*)`", str(refusal.value))[1])
    assert ours(file, "Values", arguments={"inputs": 4}, **advice) == plain_returns(built("Values"))
    assert ours(file, "Values", arguments={"inputs": 4}, weights="1") == plain_returns(built("Values", seed=1))


def test_other_files_are_refused(tmp_path):
    torch.save(built("Discrete"), tmp_path / "whole.pt")
    with pytest.raises(UserError, match=r"network.state_dict\(\)"):
        ours(tmp_path / "whole.pt", "Discrete")
    torch.save(built("Values").state_dict(), tmp_path / "other.pt")
    with pytest.raises(UserError, match="it has no 'network.weight'"):
        ours(tmp_path / "other.pt", "Discrete")


def test_a_pattern_gives_each_file_the_class(tmp_path):
    for seed in (0, 1):
        torch.save(built("Discrete", seed=seed).state_dict(), tmp_path / f"step_{seed}.pt")
    scenario = {"game": f"gymnasium:{CARTPOLE}", "horizon": 40}
    strategies = {"ppo": {"policy": str(tmp_path / "*.pt"), "network": "weight_classes:Discrete"}}
    study = load_play_study(write_study(tmp_path, scenarios={"s": scenario}, strategies=strategies))
    returns = [play_cell(scenario, spec, range(8), HERE)[1].tolist() for spec in study.strategies.values()]
    assert returns == [plain_returns(built("Discrete", seed=seed)) for seed in (0, 1)]


def test_a_method_that_takes_no_batch_can_be_passed_over(tmp_path):
    torch.save(built("Values").state_dict(), tmp_path / "net.pt")
    with pytest.raises(UserError, match=r"get_action\(\): .* `network: weight_classes:OneAtATime.METHOD`"):
        ours(tmp_path / "net.pt", "OneAtATime", arguments={"inputs": 4})
    assert ours(tmp_path / "net.pt", "OneAtATime.forward", arguments={"inputs": 4}) == plain_returns(built("Values"))


def test_a_recurrent_class_plays_as_a_python_policy(tmp_path):
    torch.save({"limit": torch.tensor(3)}, tmp_path / "net.pt")
    strategy = {"policy": str(tmp_path / "net.pt"), "network": "weight_classes:Counting"}
    assert set(play_cell({"game": "toys:Toy"}, strategy, root=HERE)[1]) == {3}
