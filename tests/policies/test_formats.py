"""A new checkpoint format needs only its own file and a row in the table. toy_format.py is such a file."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest
from helpers import play_cell

from mgce_ray import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.policies.checkpoints import formats
from mgce_ray.policies.checkpoints.checkpoint_format import CheckpointFormat

HERE = Path(__file__).parent
TOY = CheckpointFormat("Toy", recognises=lambda path, spec: path.suffix == ".toy", loader="toy_format:load_toy")


@pytest.fixture
def register(monkeypatch):
    return lambda **changes: monkeypatch.setattr(formats, "FORMATS", [replace(TOY, **changes), *formats.FORMATS])


@pytest.fixture
def file(tmp_path):
    (tmp_path / "net.toy").write_text(json.dumps({"feature": -2, "threshold": 1.5}))
    return tmp_path / "net.toy"


def score(file, **options):
    """The game's first feature is its clock, which runs from 0 to 4. It pays the sum of the actions."""
    [only] = set(play_cell({"game": "toys:Toy"}, {"policy": str(file), **options}, range(4), HERE)[1])
    return only


def test_a_row_makes_a_format_play(register, file):
    with pytest.raises(UserError, match="is not a torch.export"):
        score(file)
    register()
    assert score(file) == 3
    assert formats.checkpoint_files(file, StrategySpec(policy=str(file))) == {file}


def test_statistics_and_frame_stacks_are_applied_unless_the_row_claims_them(register, file, tmp_path):
    (tmp_path / "statistics.json").write_text(json.dumps({"mean": [2, 0], "std": [1, 1]}))
    statistics = str(tmp_path / "statistics.json")
    register()
    assert score(file, statistics=statistics) == 1
    register(applies_statistics=True)
    assert score(file, statistics=statistics) == 3
    file.write_text(json.dumps({"feature": 0, "threshold": 1.5}))  # in a stack, that is the older frame's clock
    register()
    assert score(file, frame_stack=2) == 2
    register(stacks_frames=True)
    assert score(file, frame_stack=2) == 3


def test_a_rows_files_and_wrappers_are_used(register, file):
    shift = (gymnasium.wrappers.TransformObservation, {"func": lambda seen: seen + 1, "observation_space": None})
    register(files=lambda path: {path, path.with_suffix(".notes")}, wrappers=lambda path: [shift])
    assert formats.checkpoint_files(file, StrategySpec(policy=str(file))) == {file, file.with_suffix(".notes")}
    assert score(file) == 4


def test_failures_name_the_format_and_give_its_advice(register, file):
    register(needs=("absent_framework",), extra="toy", advice=lambda message: "Write it as JSON.")
    with pytest.raises(UserError, match=r'needs Toy, which is not installed.*pip install "\.\[toy\]"'):
        formats.checkpoint_files(file, StrategySpec(policy=str(file)))
    file.write_text("")
    with pytest.raises(UserError, match=r"net.toy: Toy cannot load it \(JSONDecodeError.*Write it as JSON"):
        score(file)


def test_the_table_imports_no_framework():
    script = """
import sys
import mgce_ray.policies.checkpoints.formats
print(sorted({"torch", "onnxruntime", "stable_baselines3", "ray"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
