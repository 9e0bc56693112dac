"""What holds for every capability model, and for one that is added to the catalog."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import mgce_ray
from mgce_ray import UserError
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.datasets import make_scores

SCORES, TAGS, _ = make_scores(strategies=8, scenarios=16)


@pytest.mark.parametrize("name", CAPABILITY_MODELS)
def test_every_model_fills_predicts_reloads_and_never_sees_hidden_cells(name, tmp_path):
    hidden = np.random.default_rng(0).random(len(SCORES)) < 0.15
    poison = SCORES.assign(environment="new", score=SCORES["score"] + 50)  # the trials replace it
    mgce_ray.fit(pd.concat([SCORES[~hidden].assign(environment="base"), poison]), tmp_path, tags=TAGS, model=name)
    clean = mgce_ray.fit(SCORES[~hidden], tags=TAGS, model=name)
    filled = mgce_ray.predict(tmp_path).query("environment == 'base'")
    pd.testing.assert_frame_equal(filled, mgce_ray.predict(clean))
    limit = {"mgce-gp": 0.08, "mgce": 0.1}.get(name, 0.18 if name in ("svd", "pmf", "mirt", "neuralcdm") else 0.3)
    assert (filled["score"] - SCORES["score"])[hidden].abs().mean() < limit
    assert filled["low"][hidden].notna().all() == clean.can(Ability.INTERVALS)
    trials = SCORES.head(16).assign(environment="new").eval("score = score - 0.1")
    pd.testing.assert_frame_equal(mgce_ray.predict(tmp_path, trials=trials), mgce_ray.predict(clean, trials=trials))
    if not name.startswith("mgce"):
        with pytest.raises(UserError, match="cannot give a profile"):
            mgce_ray.profile(clean)


@dataclass(frozen=True, eq=False, repr=False)
class ScenarioMean(CapabilityModel):
    """The least that a model can be."""

    name: ClassVar[str] = "scenario-mean"
    means: np.ndarray

    @classmethod
    def fit(cls, dataset, fitter=None, seed=0):
        means = dataset.cells_in(dataset.base).groupby("j")["score"].mean()
        return cls(dataset, {}, dataset.normalised(means.to_numpy(), means.index.to_numpy()))

    def estimate(self, cells, trials=None):
        return self.means[cells.j], np.full(len(cells.j), 0.04 if self.can(Ability.INTERVALS) else np.nan)

    def parts(self):
        return {}, {"means": self.means}

    @classmethod
    def from_parts(cls, dataset, stored):
        return cls(dataset, {}, stored.arrays["means"])


class AbleScenarioMean(ScenarioMean):
    """Every ability, from the documented methods alone."""

    name, abilities = "able-scenario-mean", frozenset(Ability)

    def theta(self):
        level = self.base_scores @ self.dataset.tags / self.dataset.tags.sum(0)
        return expit(level + np.array([-0.01, 0, 0.01])[:, None, None])

    def scenario_traits(self):
        traits = {"difficulty": 1 - self.means, "discrimination": 1.0, "floor": 0.0, "informative": True}
        return pd.DataFrame({"scenario": self.dataset.scenarios, **traits})

    def anchor(self):
        return self.dataset.strategies[0]

    def shift_posterior(self, environment):
        return IndependentCells(self.dataset.cells_in(environment))

    def place_strategy(self, j, scores, episode_variance, episodes, freedom):
        return FlatPlacement(np.full(len(self.means), scores.mean()), len(self.dataset.capabilities))

    def probe_prior(self, j):
        return np.diag(j + 1.0), np.zeros(len(j))


@dataclass
class IndependentCells:
    trials: pd.DataFrame

    def covariance(self, cells):
        return np.eye(len(cells.i))

    def episode_noise(self, cells):
        return np.ones(len(cells.i)), np.ones(len(cells.i))

    def conclusive(self):
        return pd.Series(False, self.trials.index)


@dataclass
class FlatPlacement:
    scores: np.ndarray
    capability_count: int

    def estimate(self, j, environment):
        return self.scores[j], np.full(len(j), 0.01)

    def capabilities(self):
        return np.full((2, self.capability_count), self.scores[0]), np.full((2, self.capability_count), 0.01)


def test_a_model_added_to_the_catalog_is_fitted_saved_loaded_asked_and_reported(monkeypatch, tmp_path):
    monkeypatch.setitem(CAPABILITY_MODELS, ScenarioMean.name, ScenarioMean)
    fitted = mgce_ray.fit(SCORES[1:], tmp_path, tags=TAGS, model="scenario-mean")
    loaded = mgce_ray.load_model(tmp_path)
    assert type(loaded) is ScenarioMean and loaded.version == fitted.version
    assert loaded.predict()["score"][0] == pytest.approx(SCORES[1:].query("scenario == 'c00'")["score"].mean())
    mgce_ray.report(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "127 were measured and 1 predicted" in page and "At k0," not in page
    for ask in (loaded.profile, lambda: loaded.plan(budget=10), lambda: loaded.predict(scores=SCORES.head(2))):
        with pytest.raises(UserError, match="the scenario-mean model cannot give"):
            ask()


def test_a_model_gets_each_feature_by_declaring_the_ability_and_implementing_its_protocol(monkeypatch, tmp_path):
    monkeypatch.setitem(CAPABILITY_MODELS, AbleScenarioMean.name, AbleScenarioMean)
    scenarios = TAGS[["scenario"]].assign(speed=range(16))
    mgce_ray.fit(SCORES, tmp_path, tags=TAGS, scenarios=scenarios, model="able-scenario-mean")
    model = mgce_ray.load_model(tmp_path)
    profile = model.profile()
    np.testing.assert_allclose(logit(profile["theta"]), profile["expected"], atol=1e-3)
    assert model.plan(budget=512)["episodes"].tolist() == [4] * 128
    assert model.plan(probes=2)["scenario"].tolist() == ["c14", "c15"]
    assert set(model.predict(trials=SCORES.head(4))["source"]) == {"predicted"}
    probes = SCORES.head(2).assign(strategy="new", score=5.0)
    assert model.profile(scores=probes)["rank"].tolist() == [1] * 4 and len(model.predict(scores=probes)) == 16
    assert len(mgce_ray.predict(model, scenarios=pd.DataFrame({"scenario": ["x"], "speed": [2.5]}))) == 8
    mgce_ray.report(tmp_path)
    assert "At k0," in (tmp_path / "report.html").read_text()
