"""Users' stored episodes are reused for as long as the rules' versions stay, so the rules must stay too.

If a change here is meant, raise PLAYING_RULES or BATTLE_RULES, and record the new version by running this file.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import play_cell

from mgce_ray.battles.simulation_shards import BATTLE_RULES
from mgce_ray.policies.catalog import SCRIPTED
from mgce_ray.rollouts.identity import PLAYING_RULES
from mgce_ray.workflows.battle_simulation import load_simulation

RECORDED = Path(__file__).parents[1] / "fixtures/recorded_episodes.json"
NOISY = {"observation_noise": 0.1, "action_noise": 0.2, "action_delay": 1}
CELLS = {
    **{f"{name} in {game}": ({"game": game}, name) for game, own in SCRIPTED.items() for name in [*own, "random"]},
    "obstacles": ({"game": "pursuit", "params": {"obstacles": 4, "evader": "dodge"}, "score": "speed"}, "voronoi"),
    "walls": ({"game": "spread", "params": {"obstacles": 2, "walls": True}, "perturb": NOISY}, "scripted"),
    "a network": ({"game": "spread"}, "zoo:qmix"),
    "perturbed": ({"game": "toys:Toy", "perturb": NOISY}, "toys:clock"),
    "the global generator": ({"game": "toys:GlobalNoise"}, "random"),
    "a policy's generator": ({"game": "toys:Toy"}, "toys:Coin"),
    "boxes": ({"game": "toys:Spaces", "params": {"seen": "box", "acts": "tuple"}}, "random"),
    "turns": ({"game": "toys:Nim", "controls": ["second"], "others": "random"}, "random"),
    "comings and goings": ({"game": "toys:Comings"}, "random"),
    "wrappers": ({"game": "awkward:wrapped_sevens", "params": {"wrapper": "cleanrl"}}, "random"),
    "speed": ({"game": "toys:Toy", "score": "speed", "horizon": 9, "params": {"success": True}}, "random"),
}


def episodes(name):
    outcomes, scores = play_cell(*CELLS[name], range(4))
    return np.column_stack([scores, outcomes.returns, outcomes.steps]).round(5).tolist()


def battles():
    simulation, seeds = load_simulation("battles"), np.arange(12)
    return simulation.fight(simulation.random_battles(seeds), seeds).tolist()


@pytest.mark.parametrize("name", CELLS)
def test_episodes_are_as_recorded_for_this_version_of_the_rules(name):
    recorded = json.loads(RECORDED.read_text())[f"playing rules {PLAYING_RULES}"][name]
    assert np.array(episodes(name)) == pytest.approx(np.array(recorded), rel=1e-3, abs=1e-3)


def test_battles_are_as_recorded_for_this_version_of_the_rules():
    assert battles() == json.loads(RECORDED.read_text())[f"battle rules {BATTLE_RULES}"]


if __name__ == "__main__":
    new = {
        f"playing rules {PLAYING_RULES}": {name: episodes(name) for name in CELLS},
        f"battle rules {BATTLE_RULES}": battles(),
    }
    RECORDED.write_text(json.dumps(new | (json.loads(RECORDED.read_text()) if RECORDED.exists() else {})) + "\n")
