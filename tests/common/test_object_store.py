"""Runs and models on a real S3 server, SeaweedFS."""

import json
import shutil
import subprocess
from contextlib import suppress

import pandas as pd
import pytest
from clusters import free_ports, wait_for
from helpers import write_study
from pyarrow import fs

import mgce_ray
from mgce_ray import UserError
from mgce_ray.common import folder_lock as claims
from mgce_ray.common.storage import locate
from mgce_ray.fitting.fit_loop import fit_here


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    """From a name to its URI, which carries the server's address and the password."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    folder = tmp_path_factory.mktemp("s3")
    user = {
        "name": "me",
        "credentials": [{"accessKey": "me", "secretKey": "hush"}],
        "actions": ["Admin", "Read", "Write"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-s3.config=users.json", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += [
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=16",
        "-s3.port.iceberg=0",
        "-volume.minFreeSpace=0",
    ]
    server = subprocess.Popen(
        [*command, *(f"-{k}={v}" for k, v in ports.items())], cwd=folder, stderr=subprocess.DEVNULL
    )
    options = f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{ports['s3.port']}"

    def bucket_made():
        with suppress(OSError):
            fs.FileSystem.from_uri(f"s3://me:hush@runs?{options}&allow_bucket_creation=true")[0].create_dir("runs")
            return True

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            wait_for(bucket_made)
            yield lambda name, password="hush": f"s3://me:{password}@runs/{name}?{options}"
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
@pytest.mark.usefixtures("ray_running")
def test_a_run_lives_in_a_bucket(uri, tmp_path, monkeypatch):
    monkeypatch.setattr("mgce_ray.distributed.train.fit_on_ray", fit_here)
    strategies = {name: name for name in ("naive", "voronoi", "random")}
    study = {"scenarios": {"s": {"game": "pursuit", "variants": 3}}, "shifts": {"x": {"horizon": 30}}}
    result = mgce_ray.run(write_study(tmp_path, **study, strategies=strategies), uri("my run"))
    assert result.report == "s3://runs/my run/report.html"
    pd.testing.assert_frame_equal(mgce_ray.predict(uri("my run"), uri("out.csv")), result.predictions)
    assert mgce_ray.fit(uri("my run"), uri("model"), model="delta").version == mgce_ray.load_model(uri("model")).version
    played = mgce_ray.episodes(uri("my run")).query("environment == 'base' and strategy != 'naive'")
    del strategies["naive"]
    mgce_ray.rollout(write_study(tmp_path, **study, strategies=strategies), uri("my run"))
    assert mgce_ray.load_model(uri("my run/previous/1/model")).version == result.model.version
    assert not (locate(uri("my run")) / "model").exists()
    kept = mgce_ray.episodes(uri("my run")).query("environment == 'base'")
    pd.testing.assert_frame_equal(kept.reset_index(drop=True), played.reset_index(drop=True))


@pytest.mark.slow
def test_a_live_owner_keeps_a_bucket_and_a_dead_one_does_not(uri, monkeypatch):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.6)
    folder = locate(uri("claimed"))
    with claims.locked(folder), pytest.raises(UserError, match="another campaign"), claims.locked(folder):
        pass
    (folder / claims.OWNER).write("a killed driver's")
    with claims.locked(folder) as token:
        assert claims.is_locked_by(folder, token)


def test_a_wrong_password_is_a_message_that_does_not_show_it(uri):
    with pytest.raises(UserError, match="^s3://runs/model: cannot") as refusal:
        mgce_ray.load_model(uri("model", "sesame"))
    assert "sesame" not in str(refusal.value)
