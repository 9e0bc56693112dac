import subprocess
import sys
from functools import cache

import pandas as pd
import pytest
from helpers import TESTS, play_cell

from mgce_ray.core.cells import expand
from mgce_ray.core.study_file import load_play_study
from mgce_ray.policies.catalog import ZOO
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


def test_playing_needs_no_learning_library():
    script = """
import sys
sys.modules["torchrl"] = sys.modules["tensordict"] = None
from helpers import play_cell
print(play_cell({"game": "spread", "params": {"walls": True}}, "zoo:dcg")[1].mean())
"""
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=TESTS)) > -22
