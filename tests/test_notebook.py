"""The public functions in a real Jupyter kernel, whose event loop is already running."""

import pytest
from jupyter_client.manager import run_kernel

CELLS = [
    "import mgce_ray; mgce_ray.init('spread'); result = mgce_ray.run('study.yaml', 'run'); result",
    "result.model",
    "result.model.plan(budget=20)",
]


@pytest.mark.slow
def test_the_main_job_runs_and_its_results_show_as_tables(tmp_path):
    messages = []
    with run_kernel(cwd=str(tmp_path)) as kernel:
        for cell in CELLS:
            reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=300)["content"]
            assert reply["status"] == "ok", reply
    run, model, plan = (m["content"]["data"]["text/html"] for m in messages if m["msg_type"] == "execute_result")
    assert "run/report.html" in run and "robustness" in run and "held-out" in model and "first_episode" in plan
