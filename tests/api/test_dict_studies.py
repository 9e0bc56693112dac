"""Studies as dicts, with games and policies as Python objects."""

import enum
import functools
import json
import logging
import subprocess
import sys
import threading

import awkward
import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO

import mgce_ray
from mgce_ray import UserError
from mgce_ray.common.object_hashes import fingerprint
from mgce_ray.workflows.campaign_job import load_campaign

GAIN = 1.0


class Scaled(awkward.FixedStart):
    def __init__(self, weights=(1,)):
        assert not isinstance(weights, list)
        self.weight = np.sum(weights)

    def pay(self, action):
        return GAIN * self.weight * action + 0 * self.draw


class Constant:
    def __init__(self, action):
        self.action = action

    def act(self, observations):
        return [self.action]


@pytest.mark.usefixtures("ray_running")
@pytest.mark.slow
def test_a_changed_object_is_played_again_and_the_others_are_kept(tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "mgce_ray")
    monkeypatch.setitem(
        gymnasium.registry, "Mine-v0", gymnasium.envs.registration.EnvSpec("Mine-v0", awkward.FixedStart)
    )
    network, player = torch.nn.Linear(1, 2), Constant(0)
    network.weight.data[:], network.bias.data = 0, torch.tensor([1.0, 0])
    scenarios = {
        "scaled": {"game": Scaled, "params": {"weights": {"grid": [(1, 1), np.ones(3)]}}},
        "by_id": {"game": lambda: gymnasium.make("Mine-v0")},
    }
    study = {"episodes": 4, "scenarios": scenarios, "strategies": {"net": network, "object": player}}

    def scores():
        return mgce_ray.rollout(study, tmp_path / "run", workers=1)["score"].tolist()

    assert scores() == [0] * 6 and network.training
    network.bias.data[1] = 2
    assert scores() == [6, 0, 9, 0, 3, 0] and "Reused 12 episodes, and played 12." in caplog.text
    player.action = 1
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 10.0)
    assert scores() == [60, 60, 90, 90, 3, 3] and "Reused 4 episodes, and played 20." in caplog.text


class Mode(enum.Enum):
    EASY, HARD = 0, 1


class Moded(awkward.FixedStart):
    def __init__(self, mode):
        self.is_hard = mode is Mode.HARD

    def pay(self, action):
        return self.is_hard * bonus() * action


@functools.cache
def bonus():
    return 10


def constant(observations, action=0):
    return np.full(len(observations), action)


@pytest.mark.usefixtures("ray_running")
@pytest.mark.filterwarnings("ignore")
def test_objects_of_many_kinds_reach_the_actors_as_they_are(tmp_path, monkeypatch):
    def register(mode):
        spec = gymnasium.envs.registration.EnvSpec("Moded-v0", Moded, kwargs={"mode": mode})
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    network = torch.nn.Linear(1, 2)
    network.weight.data[:], network.bias.data = 0, torch.tensor([0.0, 1])
    strategies = {
        f"always_{n}": functools.update_wrapper(functools.partial(constant, action=n), constant) for n in (0, 1)
    }
    strategies["scripted"] = torch.jit.script(network)
    scenarios = {"enum": {"game": Moded, "params": {"mode": Mode.HARD}}, "id": {"game": "gymnasium:Moded-v0"}}
    study = {"episodes": 2, "scenarios": scenarios, "strategies": strategies}
    register(Mode.HARD)
    assert mgce_ray.rollout(study, tmp_path / "run", workers=1)["score"].tolist() == [0, 30, 30] * 2
    before = load_campaign(study).first_identities
    register(Mode.EASY)
    after = load_campaign(study).first_identities
    assert all(before[key] != after[key] for key in before if key[1] == "id")


NOTEBOOK = """
import json, sys, gymnasium, numpy as np, torch, mgce_ray
class Lean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.tags = torch.nn.Parameter(torch.tensor([[0., 0, -1, -1], [0, 0, 1, 1]])), {"a", "b", "c"}
    def forward(self, seen):
        return seen @ self.weight.T
def make(limit):
    return gymnasium.make("CartPole-v1", max_episode_steps=limit)
study = {"episodes": 8, "scenarios": {"s": {"game": make, "params": {"limit": 30}}}, "strategies": {"lean": Lean()}}
mgce_ray.rollout(study, "run", workers=1, address=sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.usefixtures("ray_running")
def test_another_process_resumes_and_replays_a_scripts_objects(tmp_path):
    import ray

    for script, played in ((NOTEBOOK, 8), ("\n\n# moved down\n" + NOTEBOOK, 0)):
        command = [sys.executable, "-c", script, ray.get_runtime_context().gcs_address]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=200)
        assert json.loads((tmp_path / "run/run.json").read_text())["reuse"][0].endswith(f"played {played}.")
    assert mgce_ray.replay(tmp_path / "run", "lean", "s")[["score", "stored_score"]].eq(30).all(axis=None)


@pytest.mark.usefixtures("ray_running")
def test_a_stable_baselines3_model_plays_as_in_probe_and_resumes(tmp_path):
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    study = {"episodes": 6, "scenarios": {"s": {"game": "gymnasium:CartPole-v1"}}, "strategies": {"ppo": model}}
    scores = mgce_ray.rollout(study, tmp_path / "run", workers=1)
    assert scores["score"].item() == mgce_ray.probe(model, study, pd.DataFrame({"scenario": ["s"]}))["score"].item()
    stored = mgce_ray.episodes(tmp_path / "run")["shard"][0]
    assert stored.startswith(load_campaign(study).first_identities["ppo", "s", "base"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scenarios": {"s": {"game": awkward.Game()}}}, "scenarios.s: game: give a function or class"),
        ({"strategies": {"a": Constant(threading.Lock())}}, "strategies.a: it cannot be sent to the actors"),
        ({"episode": 3}, "study: episode: unknown key. Did you mean 'episodes'"),
        ({"seed": object()}, "seed: only games, policies and params can be Python objects"),
    ],
)
def test_a_bad_dict_names_the_place(change, message):
    with pytest.raises(UserError, match=message):
        mgce_ray.check({"scenarios": {"s": {"game": "pursuit"}}, "strategies": {"a": "random"}} | change)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.binary(max_size=3),
    lambda parts: st.lists(parts, max_size=3) | st.tuples(parts, parts) | st.dictionaries(st.text(max_size=2), parts),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_fingerprints_differ_exactly_when_the_data_does(first, second):
    assert (fingerprint(Constant(first), {__name__}) == fingerprint(Constant(second), {__name__})) == (
        repr(first) == repr(second)
    )
