"""What a type checker makes of `load_model` and `connect`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each line that must be refused ends with mypy's code for the error.
SNIPPET = """
from typing import assert_type

import mgce_ray
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.remote import RemoteBattleModel
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.remote import RemoteCapabilityModel

loaded, served = mgce_ray.load_model("folder"), mgce_ray.connect("url", "name")
mgce_ray.profile(loaded)
loaded.save("folder")
assert_type(mgce_ray.load_model("folder", kind="battle"), BattleModel)
assert_type(mgce_ray.load_model("folder", kind="capability"), CapabilityModel)
assert_type(mgce_ray.connect("url", "name", kind="battle"), RemoteBattleModel)
assert_type(mgce_ray.connect("url", "name", kind="capability", pin=True), RemoteCapabilityModel)
mgce_ray.load_model("folder", kind="battle").profile()  # attr-defined
"""
FOR_BOTH = """
{model}.profile()
{model}.predict(trials="trials.csv")
{model}.predict(a="pike=3", b=dict(mage=2))
{model}.counter("pike=3", budget=100)
{model}.plan(probes=3)
assert_type({model}.version, str)
{model}.profiel()  # attr-defined
{model}.plan(probes="three")  # call-overload
"""


@pytest.mark.slow
def test_their_methods_pass_and_mistakes_do_not(tmp_path):
    source = SNIPPET + FOR_BOTH.format(model="loaded") + FOR_BOTH.format(model="served")
    (tmp_path / "snippet.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "snippet.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = re.findall(r"snippet\.py:(\d+): error: .*\[([\w-]+)\]", result.stdout)
    expected = [(str(n), line.split("# ")[1]) for n, line in enumerate(source.splitlines(), 1) if "# " in line]
    assert errors == expected, result.stdout + result.stderr
