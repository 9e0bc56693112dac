import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

import mgce_ray
from mgce_ray import UserError
from mgce_ray.cli import app
from mgce_ray.cli.examples import EXAMPLES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "cluster/README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.usefixtures("ray_running")
@pytest.mark.parametrize("game", ["pursuit", "spread", "speaker_listener", "tag", "gymnasium:CartPole-v1"])
def test_a_new_study_fits_its_schema_and_plays(tmp_path, game):
    study = Path(mgce_ray.init(game, tmp_path / "study.yaml"))
    jsonschema.validate(yaml.safe_load(study.read_text()), json.loads((tmp_path / "study.schema.json").read_text()))
    with pytest.raises(UserError, match="exists already"):
        mgce_ray.init(game, study)
    study.write_text(re.sub(r"(?m)^      # ", "      ", study.read_text()))  # the defaults that it shows
    assert set(mgce_ray.check(study, workers=1)["status"]) == {"ok"}


def test_the_schema_takes_every_study_of_ours_and_no_misspelt_one():
    studies = [
        yaml.safe_load(file.read_text()) for file in [*ROOT.glob("configs/*.yaml"), *ROOT.glob("docs/**/*.yaml")]
    ]
    shown = (block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S))
    for study in studies + [
        yaml.safe_load(block) for block in shown if "strategies:" in block and "scenarios:" in block
    ]:
        jsonschema.validate(study, mgce_ray.schema())
    with pytest.raises(jsonschema.ValidationError, match="varients"):
        jsonschema.validate(
            {"scenarios": {"s": {"game": "tag", "varients": 2}}, "strategies": {"r": "random"}}, mgce_ray.schema()
        )


def test_every_command_in_the_help_and_the_manual_parses():
    lines = [f"{command} {rest}" for command, examples in EXAMPLES.items() for rest in examples]
    lines += [line for page in PAGES for line in re.findall(r"(?m)^mgce (.*)", page.read_text())]
    assert len(lines) > 60
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("mgce", words)
