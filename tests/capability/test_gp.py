import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import mgce_ray
from mgce_ray.capability.analysis.profiles import caveats
from mgce_ray.capability.gp import inference
from mgce_ray.capability.gp.inference import Posterior, Sample, fit_hyperparameters
from mgce_ray.capability.gp.kernels import Cells, Factor, Kernel, Term, identity
from mgce_ray.capability.strategy_overlap import drifts
from mgce_ray.datasets import make_scores

SCORES, TAGS, _ = make_scores(strategies=8, scenarios=16)


@given(st.integers(0, 10**6))
def test_the_posterior_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    a, b, seen = rng.normal(size=(5, 2)), rng.normal(size=(7, 1)), rng.permutation(35).reshape(5, 7) < 20
    known, wanted, y, noise = Cells.where(seen), Cells.where(~seen), rng.normal(size=20), rng.uniform(0.01, 1, 20)
    kernel = Kernel([Term(1.0, (Factor("near", "i", a), Factor("near", "j", b)))])
    mean, variance = Posterior(kernel, known, y, noise, np.arange(7)).at(wanted)
    theirs = GaussianProcessRegressor(RBF(), alpha=noise, optimizer=None).fit(np.hstack([a[known.i], b[known.j]]), y)
    expected = theirs.predict(np.hstack([a[wanted.i], b[wanted.j]]), return_std=True)
    np.testing.assert_allclose([mean, variance**0.5], expected, atol=1e-5)


@given(st.integers(0, 10**6), st.integers(1, 500))
def test_a_covariance_is_its_terms_summed_at_any_size(seed, count):
    rng = np.random.default_rng(seed)
    level, vectors, family = rng.normal(size=(20, 30)), rng.normal(size=(20, 3)), rng.integers(2, size=30)
    a, b = (Cells(rng.integers(20, size=n), rng.integers(30, size=n)) for n in (count, 300))
    plain = {
        identity("i", 20): a.i[:, None] == b.i,
        identity("j", 30): a.j[:, None] == b.j,
        Factor("same", "j", family): family[a.j, None] == family[b.j],
        Factor("dot", "i", vectors): vectors[a.i] @ vectors[b.i].T,
        Factor("dot", "ij", level): np.outer(level[a], level[b]),
        Factor("near", "ij", level): RBF()(level[a][:, None], level[b][:, None]),
    }
    terms = [Term(rng.random(), tuple(factor for factor in plain if rng.random() < 0.4)) for _ in range(6)]
    expected = sum(math.prod([plain[factor] for factor in term.factors], start=term.weight) for term in terms)
    np.testing.assert_allclose(Kernel(terms).between(a, b), expected, atol=1e-12)


def drawn(weights, shape, rng):
    kernel = Kernel([Term(weights[0], (identity("i", shape[0]),)), Term(weights[1], (identity("j", shape[1]),))])
    y = rng.normal(0, weights[0] ** 0.5, (shape[0], 1)) + rng.normal(0, weights[1] ** 0.5, shape[1])
    return kernel, y + rng.normal(0, 0.3, shape)


def test_blocks_come_close_to_the_exact_posterior(monkeypatch):
    rng = np.random.default_rng(0)
    (kernel, y), seen = drawn((1, 1), (12, 200), rng), rng.random((12, 200)) < 0.8
    given = kernel, Cells.where(seen), y[seen], np.full(seen.sum(), 0.09), np.arange(200)
    exact = Posterior(*given).at(Cells.where(~seen))
    monkeypatch.setattr(inference, "EXACT_CELLS", 100)
    mean, variance = Posterior(*given).at(Cells.where(~seen))
    assert 0 < np.abs(mean - exact[0]).mean() < 0.05
    assert (variance >= exact[1] - 1e-6).all() and variance.mean() < 1.3 * exact[1].mean()


def test_the_terms_weights_are_recovered():
    kernel, y = drawn((4, 0.1), (20, 20), np.random.default_rng(1))
    sample = Sample(kernel.weighted([1, 1]).parts(Cells.where(y < np.inf)), y.ravel(), np.full(400, 0.09))
    assert fit_hyperparameters([sample], np.zeros(2), np.full(2, 2.0))[0] == pytest.approx(
        [y.mean(1).var(), y.mean(0).var()], rel=0.2
    )


@pytest.mark.parametrize(("model", "strategies"), [("mgce-gp", 20), ("mgce-gp", 22), ("unchanged", 20)])
def test_a_ladder_is_followed_to_its_far_ends(model, strategies):
    """Each strategy has played only the levels near its own, and so all have about the same mean score."""
    i, j = np.indices((strategies, 20)).reshape(2, -1)
    truth = pd.DataFrame({"strategy": 100 + i, "scenario": 100 + j, "score": 0.5 + 0.02 * (i - j)})
    noisy = truth.assign(score=truth["score"] + np.random.default_rng(0).normal(0, 0.01, len(i)))
    fitted, far = mgce_ray.fit(noisy[abs(i - j) <= 2], model=model), abs(i - j) > 2
    cells = mgce_ray.predict(fitted).reset_index()
    assert (cells["score"] - truth["score"])[far].abs().mean() < 0.04
    assert model == "unchanged" or truth["score"].between(cells["low"], cells["high"])[far].mean() > 0.85
    assert mgce_ray.stats(fitted)["strategy"][0] == str(99 + strategies) and "ladder" in caveats(fitted)[0]


@given(st.integers(0, 1000))
def test_a_table_with_random_gaps_has_no_drift_nor_have_two_such_side_by_side(seed):
    rng = np.random.default_rng(seed)
    seen = (rng.random((12, 12)) < 0.7) | np.eye(12, dtype=bool)
    assert drifts(*np.nonzero(seen)) == drifts(*np.nonzero(np.kron(np.eye(2), seen))) == []
