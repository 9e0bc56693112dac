import numpy as np
import pandas as pd
import pytest
import torch
from helpers import play_cell, write_study

import mgce_ray
from mgce_ray import UserError

SCENARIO = {"game": "gymnasium:CartPole-v1"}
PLAN = pd.DataFrame({"scenario": ["s"], "episodes": [20]})


def test_a_network_in_memory_plays_as_a_campaign_would_and_its_training_is_undisturbed(tmp_path):
    study = write_study(tmp_path, scenarios={"s": SCENARIO}, strategies={"r": "random"})
    network = torch.nn.Sequential(torch.nn.Linear(4, 2, bias=False), torch.nn.Dropout(0.9))
    network[0].weight.data = torch.tensor([[0.0, 0, -1, 0], [0, 0, 1, 0]])
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    scores = mgce_ray.probe(network, study, PLAN, name="step 7")
    assert network.training and torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    leaning = mgce_ray.probe(lambda seen: (seen[:, 2] > 0).astype(int), study, PLAN, name="step 7")
    pd.testing.assert_frame_equal(scores, leaning)
    assert mgce_ray.probe("random", study, PLAN)["score"].item() == play_cell(SCENARIO, "random", range(20))[1].mean()
    with pytest.raises(UserError, match="no scenario 'x'"):
        mgce_ray.probe(network, study, PLAN.assign(scenario="x"))
