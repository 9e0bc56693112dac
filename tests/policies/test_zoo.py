import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from helpers import TESTS, play_cell

from mgce_ray.core.cells import expand
from mgce_ray.core.study import StrategySpec
from mgce_ray.core.study_file import load_play_study
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.policies.catalog import ZOO
from mgce_ray.policies.learnt.learnt_policy import load_learnt
from mgce_ray.policies.learnt.roster import Roster
from mgce_ray.policies.learnt.team_network import TeamNetwork
from mgce_ray.policies.learnt.team_policy import TeamPolicy
from mgce_ray.policies.learnt.training_record import training_record

FILES = sorted(ZOO.glob("*/*.safetensors"))


def test_the_zoo_is_whole_small_and_trained_on_equal_budgets():
    records = pd.DataFrame([{"game": r["game"], **r["training"]} for r in map(training_record, FILES)])
    assert records["game"].value_counts().to_dict() == {"spread": 13, "speaker_listener": 13, "tag": 13, "pursuit": 5}
    assert records["algorithm"].tolist() == [file.parent.name for file in FILES]
    assert (records.groupby("game")["steps"].nunique() == 1).all() and sum(f.stat().st_size for f in FILES) < 5e6


@cache
def first_scenarios(game):
    """The first scenario of each of the game's families in its bundled study."""
    cells = expand(load_play_study("pursuit" if game == "pursuit" else "mpe"))
    return {c.scenario.family: c.scenario.spec for c in reversed(cells) if c.scenario.spec.game == game}.values()


@cache
def scores(game, policy):
    return pd.concat(pd.Series(play_cell(spec.model_dump(), policy, range(100))[1]) for spec in first_scenarios(game))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_every_policy_beats_random(file):
    zoo, random = scores(file.stem, f"zoo:{file.parent.name}"), scores(file.stem, "random")
    assert zoo.mean() - 2 * zoo.sem() > random.mean() + 2 * random.sem()


class AsTrained(TeamPolicy):
    """Plays a file through the torch network that training uses."""

    def __init__(self, file, roster, seat):
        super().__init__(roster, seat)
        weights = safetensors.torch.load_file(file)
        self.network = TeamNetwork(roster, len(weights["head.4.bias"]) > roster.outputs, "pair.0.bias" in weights)
        self.network.load_state_dict(weights)

    @torch.no_grad()
    def choose(self, team_turn):
        inputs = self.network.encode(team_turn.observed, self.members)
        if self.roster.discrete:
            return self.network.best_actions(inputs, team_turn.legal, self.members)
        return self.network.head(inputs)[..., : self.roster.outputs].tanh().numpy()


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_play_gives_the_actions_of_the_trained_network(file):
    roster, draws, episodes = Roster(**training_record(file)["roster"]), np.random.default_rng(0), 40
    for group in set(roster.groups):
        members = [n for n, own in enumerate(roster.groups) if own == group][::-1]
        width, count = roster.observed[members[0]], roster.actions[members[0]]
        acts = spaces.Discrete(count, start=2) if roster.discrete else spaces.Box(0, 1, (count,))
        seat = Seat(tuple(roster.agents[n] for n in members), spaces.Box(-9, 9, (width,)), (acts,))
        slots = draws.permutation(len(members) * episodes)[7:]  # in any order, and not everyone acts
        mask = np.arange(count) != draws.integers(count, size=(len(slots), 1)) if roster.discrete else None
        turn = Turn(draws.normal(0, 0.5, (len(slots), width)).astype(np.float32), slots, mask)
        policies = load_learnt(file, StrategySpec(policy="zoo"), seat, ""), AsTrained(file, roster, seat)
        for policy in policies:
            policy.start(np.arange(episodes))
        np.testing.assert_allclose(*(policy.act(turn) for policy in policies), atol=1e-4)


def test_playing_needs_no_torch():
    script = """
import sys
from helpers import play_cell
print(play_cell({"game": "spread", "params": {"walls": True}}, "zoo:dcg")[1].mean())
assert "torch" not in sys.modules
"""
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=TESTS)) > -22
