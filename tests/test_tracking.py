import json

import pytest
from helpers import write_study
from wandb.proto.wandb_internal_pb2 import Record

import mgce_ray
from mgce_ray.datasets import make_scores
from mgce_ray.fitting.fit_loop import fit_here


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    wandb.teardown()


def records(file):
    """The client's log is LevelDB's: blocks of 32 KiB, and a record in pieces with seven bytes before each."""
    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


@pytest.mark.slow
@pytest.mark.usefixtures("ray_running")
def test_one_run_gets_the_configuration_progress_losses_tables_figures_and_model(tmp_path, monkeypatch):
    monkeypatch.setattr("mgce_ray.distributed.train.fit_on_ray", fit_here)
    strategies = {name: name for name in ("naive", "voronoi", "random")}
    study = write_study(
        tmp_path, episodes=17, scenarios={"s": {"game": "pursuit", "variants": 2}}, strategies=strategies
    )
    model = mgce_ray.run(study, tmp_path / "run", wandb="games").model
    [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    logged_records = list(records(file))
    assert any(record.run.project == "games" for record in logged_records)
    assert {u.key: u.value_json for r in logged_records for u in r.run.config.update}["episodes"] == "17"
    logged = {item.key or item.nested_key[0] for record in logged_records for item in record.history.item}
    assert {"progress/Playing the base environment", "loss/0", "scores", "profile", "predictions"} <= logged
    assert any(name.startswith("figures/") for name in logged)
    [artifact] = [record.artifact for record in logged_records if record.artifact.type == "model"]
    assert json.loads(artifact.metadata)["version"] == model.version
    assert "manifest.json" in [entry.path for entry in artifact.manifest.contents]


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Run.finish"])
def test_a_tracking_failure_never_fails_the_job(tmp_path, monkeypatch, caplog, broken):
    with monkeypatch.context() as patch:
        patch.setattr(broken, lambda *_, **__: 1 / 0)
        mgce_ray.fit(make_scores(strategies=3, scenarios=4)[0], tmp_path / "model", model="delta", wandb="games")
    assert (tmp_path / "model/manifest.json").exists() and "the job goes on" in caplog.text


def test_it_is_off_unless_asked_for(tmp_path):
    mgce_ray.fit(make_scores(strategies=3, scenarios=4)[0], model="delta")
    assert not (tmp_path / "wandb").exists()
