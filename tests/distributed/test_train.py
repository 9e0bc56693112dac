import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from helpers import known_battles, known_scores

from mgce_ray.core.battle_logs import read_log
from mgce_ray.core.scores import read_scores, read_tags
from mgce_ray.distributed.train import on_train_workers
from mgce_ray.models.battles.model import BattleModel
from mgce_ray.models.evidence import gather_evidence
from mgce_ray.models.fitting import fit_loop
from mgce_ray.models.mgce import Mgce


def short_jobs():
    """Each model's real job, cut to a few steps on odd batches, in doubles so that only the logic can differ."""
    jobs = []

    def keep(given):
        job = given[0]
        rows = tuple(column.double() if column.is_floating_point() else column for column in job.rows)
        jobs.append(replace(job, learner=copy.deepcopy(job.learner).double(), rows=rows, steps=5, batch_size=33))
        return [one.learner.weights() for one in given]

    scores, tags, _ = known_scores(strategies=9, scenarios=11)
    Mgce.fit(gather_evidence(read_scores(scores), read_tags(tags)), keep)
    for name in ("massne", "attrition"):
        BattleModel.fit(read_log(known_battles(300)), name, fitter=keep)
    return jobs


@pytest.mark.usefixtures("ray_running")
def test_two_workers_agree_with_each_other_and_with_one():
    def every_workers_weights(jobs, device, shared):
        import psutil

        gathered = [None] * dist.get_world_size()
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        dist.all_gather_object(gathered, ([fit_loop(job, device, shared) for job in jobs], listening))
        return gathered

    jobs = short_jobs()
    (first, listening), (second, _) = on_train_workers(every_workers_weights, jobs, 2)
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    for job, own, other in zip(jobs, first, second, strict=True):
        alone, start = fit_loop(job, torch.device("cpu")), job.learner.weights()
        assert max(np.abs(alone[name] - start[name]).max(initial=0) for name in alone) > 0.01
        for name in alone:
            np.testing.assert_array_equal(own[name], other[name])
            np.testing.assert_allclose(own[name], alone[name], atol=1e-7)
