import json
import shutil
import subprocess
import sys

import pytest
import typer
from clusters import Cluster
from helpers import mgce
from preemption import study_with_a_module, submit_and_lose_a_node

import mgce_ray
from mgce_ray import UserError
from mgce_ray.api import submit
from mgce_ray.cli import app
from mgce_ray.workflows.campaign_job import load_campaign


@pytest.mark.slow
@pytest.mark.usefixtures("ray_running")
def test_a_submitted_campaign_survives_a_lost_node(tmp_path):
    study = study_with_a_module(tmp_path / "laptop")
    (study.parent / ".env").write_text("a secret")
    mgce_ray.rollout(study, tmp_path / "alone", workers=1)
    with Cluster() as cluster:
        submit_and_lose_a_node(cluster, study, tmp_path / "run")
        assert not list(cluster.folder.rglob(".env")) and list(cluster.folder.rglob("mine.py"))
        failed = mgce("submit", "--address", cluster.url, "--installed", "--", "profile", "/nowhere", env=cluster.env)
        assert failed.returncode == 2 and "there is no model here" in failed.stdout
        stranger = mgce(
            "submit", "--address", cluster.url, "--", "check", "mpe", env=cluster.env | {"RAY_AUTH_TOKEN": "x"}
        )
        assert stranger.returncode == 2 and "Traceback" not in stranger.stderr and "token" in stranger.stderr
    assert (tmp_path / "run/scores.csv").read_text() == (tmp_path / "alone/scores.csv").read_text()
    assert len(mgce_ray.episodes(tmp_path / "run")) == 3000
    assert json.loads((tmp_path / "run/run.json").read_text())["failures"] == []


@pytest.mark.slow
def test_the_example_of_submit(tmp_path):
    (tmp_path / "example.txt").write_text(mgce_ray.submit.__doc__)
    with Cluster() as cluster:
        command = [sys.executable, "-m", "doctest", "-v", "-o", "ELLIPSIS", "example.txt"]
        env = cluster.env | {"RAY_API_SERVER_ADDRESS": cluster.url}
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 and "3 passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("command", ["run pursuit --out runs/x", "fit s.csv --out=m", "learn study.yaml", "report run"])
def test_results_that_would_vanish_with_the_job_are_refused(command):
    with pytest.raises(UserError, match="vanish with the job"):
        mgce_ray.submit(command.split(), "http://127.0.0.1:1")


def test_a_staged_study_has_its_files_wherever_they_were(tmp_path, monkeypatch):
    study = study_with_a_module(tmp_path / "a/b")
    (tmp_path / "a/map.json").write_text("{}")
    study.write_text(study.read_text().replace("variants: 3", "depends: [../map.json]"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work").mkdir()
    words = submit._stage_inputs(["check", "--json", "a/b/study.yaml", "--workers", "a"], tmp_path / "work")
    before = load_campaign(study).identity
    shutil.rmtree(tmp_path / "a")
    assert words[3:] == ["--workers", "a"]
    assert load_campaign(tmp_path / "work" / words[2]).identity == before


def test_submit_knows_every_flag():
    root = typer.main.get_command(app)
    commands = [*root.commands.values(), *root.commands["battle"].commands.values()]
    flags = {
        o for c in commands if c.name != "submit" for p in c.params if getattr(p, "is_flag", False) for o in p.opts
    }
    assert flags | {"--help"} == submit.FLAGS
