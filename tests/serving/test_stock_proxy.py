"""On a Ray that was started without HAProxy, as on macOS."""

import doctest
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest
from clusters import free_ports

import mgce_ray
from mgce_ray import UserError
from mgce_ray.datasets import make_scores

pytestmark = pytest.mark.usefixtures("ray_running")
TUNING = Path(__file__).parents[2] / "docs/examples/tuning"


@pytest.mark.slow
def test_the_same_routes_work_and_other_host_names_are_refused(folder, capability_model, battle_model):
    probes = make_scores(strategies=8, scenarios=16)[0].head(4)
    with mgce_ray.serve(folder / "skills", folder / "other", port=0) as url:
        skills, war = (mgce_ray.connect(url, name) for name in ("skills", "other"))
        pd.testing.assert_frame_equal(skills.profile(scores=probes), capability_model.profile(scores=probes))
        pd.testing.assert_frame_equal(skills.plan(budget=50), capability_model.plan(budget=50))
        pd.testing.assert_frame_equal(war.predict(a="pike=3", b="mage=2"), battle_model.predict(a="pike=3", b="mage=2"))
        assert httpx.get(f"{url}/v1/models", headers={"host": "example.com"}, trust_env=False).status_code == 400


@pytest.mark.slow
@pytest.mark.parametrize("name", ["serve", "connect"])
def test_the_example_in_the_docstring(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(getattr(mgce_ray, name).__doc__, {}, name, None, None)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    assert result.attempted and not result.failed


@pytest.mark.slow
def test_the_import_path_needs_a_token_and_serves_a_tuning_loop(tmp_path, monkeypatch):
    from ray import serve
    from ray.serve._private.api import call_user_app_builder_with_args_if_necessary as build_application

    from mgce_ray.serving.deployment import application

    study = tmp_path / "battles.yaml"
    study.write_text("battles: {count: 3000, budget: [800, 1600]}")
    mgce_ray.battle.fit(mgce_ray.battle.simulate(study, tmp_path / "log.csv"), tmp_path / "war", model="attrition")
    arguments, [port] = {"models": f"war={tmp_path}/war", "max_replicas": 2}, free_ports(1)
    with pytest.raises(UserError, match="MGCE_TOKEN"):
        build_application(application, arguments)
    monkeypatch.setenv("MGCE_TOKEN", "a-token-for-the-tests")
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(build_application(application, arguments))
        command = [sys.executable, TUNING / "balance_costs.py", f"http://127.0.0.1:{port}", "war", "25"]
        output = subprocess.check_output(command, text=True)
    finally:
        serve.shutdown()
    start, by_model, _ = (float(part.split()[-1]) for part in output.splitlines()[-1].split(": ")[1].split(", "))
    assert by_model < start and "took no fights" in output
