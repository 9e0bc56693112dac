import copy
import os
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
import ray
import torch
import torch.distributed as dist

from mgce_ray.battles.fit_model import fit_battles
from mgce_ray.battles.logs import read_log
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.score_dataset import build_dataset
from mgce_ray.datasets import make_battles, make_scores
from mgce_ray.distributed import train
from mgce_ray.fitting.fit_loop import FitJob, Learner, fit_loop
from mgce_ray.tables.score_tables import read_scores, read_tags


def short_jobs():
    """Each model's real job, cut to a few steps on odd batches, in doubles so that only the logic can differ."""
    jobs = []

    def keep(real_jobs):
        job = real_jobs[0]
        rows = tuple(column.double() if column.is_floating_point() else column for column in job.rows)
        jobs.append(replace(job, learner=copy.deepcopy(job.learner).double(), rows=rows, steps=5, batch_size=33))
        return [one.learner.weights() for one in real_jobs]

    scores, tags, _ = make_scores(strategies=9, scenarios=11)
    Mgce.fit(build_dataset(read_scores(scores), read_tags(tags)), keep)
    for name in ("massne", "attrition"):
        fit_battles(read_log(make_battles(count=300)).battles, name, fitter=keep)
    return jobs


@pytest.mark.slow
@pytest.mark.usefixtures("ray_running")
def test_two_workers_with_their_own_rows_agree_with_each_other_and_with_one():
    def every_workers_weights(parts, device, in_group):
        import psutil

        gathered, assignments = [None] * dist.get_world_size(), [part[dist.get_rank()][0] for part in parts]
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        weights = [fit_loop(ray.get(one.job_ref), device, one.shard) for one in assignments]
        dist.all_gather_object(gathered, (weights, listening))
        return gathered

    jobs = short_jobs()
    parts = [train._assign([job], 2) for job in jobs]
    assert [len(ray.get(of_rank[0].job_ref).rows[0]) for of_rank in parts[0]] == [50, 49]
    (first, listening), (second, _) = train.on_train_workers(every_workers_weights, parts, 2)
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    started = {actor["ActorClassName"] for actor in ray._private.state.actors().values()}
    assert "TrainController" in started and "PlacementGroupCleaner" not in started
    for job, of_rank_0, of_rank_1 in zip(jobs, first, second, strict=True):
        alone, start = fit_loop(job, torch.device("cpu")), job.learner.weights()
        assert max(np.abs(alone[name] - start[name]).max(initial=0) for name in alone) > 0.01
        for name in alone:
            np.testing.assert_array_equal(of_rank_0[name], of_rank_1[name])
            np.testing.assert_allclose(of_rank_0[name], alone[name], atol=1e-7)


@pytest.mark.slow
@pytest.mark.usefixtures("ray_running")
def test_a_worker_killed_midway_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    class Line(Learner):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))

        def losses(self, x):
            if dist.is_initialized() and dist.get_rank() == 1:
                time.sleep(0.01)
                with open(tmp_path / "steps", "a") as steps:
                    steps.write(".")
                if (tmp_path / "steps").stat().st_size == 60:
                    os.kill(os.getpid(), signal.SIGKILL)
            return (self.slope * x - x.sin()).square()

    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)
    job = FitJob(
        Line(), (torch.linspace(0, 2, 64, dtype=torch.float64),), steps=100, batch_size=16, peak_learning_rate=0.01
    )
    [resumed] = train.fit_on_ray([job], 2)
    assert 100 < (tmp_path / "steps").stat().st_size < 120
    np.testing.assert_allclose(resumed["slope"], fit_loop(job, torch.device("cpu"))["slope"], rtol=1e-9)
