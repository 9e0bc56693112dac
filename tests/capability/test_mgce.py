"""MGCE's network. "mgce" has the same one as the default model, and is quicker to fit."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import mgce_ray
from mgce_ray import UserError
from mgce_ray.datasets import make_scores


def thetas(model):
    return mgce_ray.profile(model).pivot(index="strategy", columns="capability", values="theta")


@pytest.mark.parametrize("seed", range(3))
def test_known_capabilities_are_recovered(seed, full_size_model):
    scores, tags, truth = make_scores(seed=seed)
    model = full_size_model if seed == 0 else mgce_ray.fit(scores, tags=tags, model="mgce")
    estimates = thetas(model).to_numpy()
    assert min(spearmanr(truth[:, k], estimates[:, k]).statistic for k in range(4)) >= 0.9


def test_scenario_difficulty_is_recovered():
    scores, tags, _ = make_scores()
    bounded = scores.assign(score=scores["score"].clip(0, 1))
    traits = mgce_ray.fit(bounded, tags=tags, bounds=(0, 1), model="mgce").scenario_traits()
    assert spearmanr(traits["difficulty"], -scores.groupby("scenario")["score"].mean()).statistic > 0.8


@given(st.integers(0, 2**31), st.integers(0, 3))
def test_more_of_a_capability_never_lowers_the_response(capability_model, seed, axis):
    x = torch.randn(16, 50, 4, generator=torch.Generator().manual_seed(seed))
    assert (capability_model.network.f(x + 0.1 * torch.eye(4)[axis]) >= capability_model.network.f(x) - 1e-7).all()


def test_the_anchor_is_the_balanced_strategy_and_direction_flips_everything():
    skills = {"even": (0.65, 0.65), "left": (0.95, 0.1), "right": (0.1, 0.95), "weak": (0.2, 0.2)}
    rows = [(name, f"c{j}", skill[j % 2] + j / 500) for name, skill in skills.items() for j in range(12)]
    scores = pd.DataFrame(rows, columns=["strategy", "scenario", "score"])
    tags = pd.DataFrame({"scenario": [f"c{j}" for j in range(12)], "capability": ["l", "r"] * 6})
    model = mgce_ray.fit(scores, tags=tags)
    assert model.anchor() == "even"
    costs = mgce_ray.fit(scores.assign(score=100 - 50 * scores["score"]), tags=tags, lower_is_better=True)
    pd.testing.assert_frame_equal(thetas(costs), thetas(model), atol=0.01)


def test_row_order_does_not_matter(capability_model):
    scores, tags, _ = make_scores(strategies=8, scenarios=16)
    assert mgce_ray.fit(scores.sample(frac=1, random_state=0), tags=tags[::-1]).version == capability_model.version


def test_a_shifts_cells_never_leak_into_other_predictions():
    scores, tags, _ = make_scores(strategies=6, scenarios=8)
    trials = scores.query("strategy == 's00'").assign(environment="new")
    answers = []
    for poison in (0.0, 50.0):
        hidden = scores.assign(environment="new", score=scores["score"] + poison)
        model = mgce_ray.fit(pd.concat([scores.assign(environment="base"), hidden]), tags=tags)
        answers.append(mgce_ray.predict(model, trials=trials))
    pd.testing.assert_frame_equal(*answers)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: s.query("strategy < 's02'"), {}, "at least 3"),
        (lambda s: s.assign(environment=["x", "y"] * 8), {}, "with `environment`"),
        (lambda s: s.assign(environment="noop"), {"environment": "nop"}, "Did you mean 'noop'"),
        (lambda s: s, {"bounds": (0, 0.1)}, "outside the declared bounds"),
        (lambda s: s, {"bounds": (1, 0)}, "the lower first"),
        (lambda s: s, {"model": "mgc"}, "Did you mean 'mgce'"),
        (lambda s: s, {"tags": pd.DataFrame({"scenario": ["x"], "capability": ["y"]})}, "none of its scenarios"),
    ],
)
def test_tables_that_cannot_be_fitted_are_refused(tmp_path, change, options, message):
    with pytest.raises(UserError, match=message):
        mgce_ray.fit(change(make_scores(strategies=4, scenarios=4)[0]), tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_flat_scenarios_and_unlinked_groups_are_flagged(caplog):
    scores = make_scores(strategies=6, scenarios=8)[0]
    scores = scores[(scores["strategy"] < "s03") == (scores["scenario"] < "c04")]
    model = mgce_ray.fit(scores.assign(score=scores["score"].mask(scores["scenario"] == "c00", 7.0)))
    assert "cannot be ranked" in caplog.text and "Uninformative scenarios" in caplog.text
    assert mgce_ray.profile(model)["note"].str.contains("within group").all()
    assert np.isfinite(mgce_ray.predict(model)[["score", "low", "high"]]).all(axis=None)
