import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.impute import KNNImputer

from mgce_ray.capability.gp import column_gp
from mgce_ray.capability.gp.base_scores import estimate_base_scores
from mgce_ray.capability.gp.factor_model import FactorModel
from mgce_ray.capability.score_dataset import build_dataset
from mgce_ray.common.intervals import Z
from mgce_ray.tables.score_tables import read_scores


def made_up(strategies, scenarios, seed=0):
    """Scores from three skills, and a fifth of the cells to hide."""
    rng = np.random.default_rng(seed)
    logits = 0.6 * rng.normal(size=(strategies, 3)) @ rng.normal(size=(3, scenarios)) + rng.normal(size=scenarios)
    hidden = rng.random(logits.shape) < 0.2
    hidden[0] = hidden[:, 0] = False
    return expit(logits + rng.normal(0, 0.2, logits.shape)), hidden


def filled(truth, hidden, stderr=None, games=None, **options):
    """The table's means and deviations, in its own units."""
    i, j = np.nonzero(~hidden)
    scores = pd.DataFrame({"strategy": 1000 + i, "scenario": 1000 + j, "score": truth[i, j]})
    scores = scores if stderr is None else scores.assign(stderr=stderr[i, j], episodes=100)
    scores = scores if games is None else scores.assign(game=games[j])
    dataset = build_dataset(read_scores(scores), **options)
    (estimates, errors), every = estimate_base_scores(dataset, 0), np.arange(truth.shape[1])
    assert len(errors) and np.isfinite(errors).all()
    return dataset.in_units(estimates.mean, every), np.sqrt(estimates.variance) * np.abs(dataset.span(every))


def error(mean, truth, hidden):
    return np.abs(mean - truth)[hidden].mean()


@pytest.mark.parametrize("shape", [(120, 8), (8, 120), (25, 25)])
def test_tall_wide_and_square_tables_beat_nearest_neighbours_and_are_covered(shape):
    covered = []
    for seed in range(4):
        truth, hidden = made_up(*shape, seed)
        (mean, deviation), given = filled(truth, hidden), np.where(hidden, np.nan, truth)
        theirs = KNNImputer().fit_transform(given), KNNImputer().fit_transform(given.T).T
        assert error(mean, truth, hidden) < 0.9 * min(error(other, truth, hidden) for other in theirs)
        covered.append((np.abs(mean - truth) < Z * deviation)[hidden].mean())
    assert 0.85 < np.mean(covered) < 0.95


def test_a_relation_that_no_covariance_shows_is_learnt():
    skill, hidden = np.linspace(-1, 1, 150), np.zeros((150, 4), bool)
    hidden[::5, 3] = True
    truth = np.column_stack([skill, 2 * skill, -skill, skill**2]) + np.random.default_rng(0).normal(0, 0.02, (150, 4))
    assert error(filled(truth, hidden)[0], truth, hidden) < 0.05


def test_scenarios_of_one_game_inform_each_other():
    (truth, hidden), games = made_up(8, 100), np.arange(100) // 5
    truth += np.random.default_rng(1).normal(0, 0.3, (8, 20))[:, games]
    apart, together = (error(filled(truth, hidden, games=given)[0], truth, hidden) for given in (None, games))
    assert together < 0.9 * apart


@pytest.mark.parametrize("shape", [(60, 6), (8, 60)])
def test_scenarios_of_very_different_sizes_do_not_swamp_each_other(shape):
    (truth, hidden), sizes = made_up(*shape), np.logspace(-3, 6, shape[1])
    alike, unlike = (error(filled(truth * size, hidden)[0] / size, truth, hidden) for size in (1, sizes))
    assert unlike < 1.5 * alike


def test_costs_are_filled_as_their_negatives_are():
    truth, hidden = made_up(10, 12)
    mean, deviation = filled(-truth, hidden, lower_is_better=True)
    np.testing.assert_allclose([-mean, deviation], filled(truth, hidden), atol=1e-4)


def test_measured_cells_keep_their_score_and_error_and_the_rest_keep_the_bounds():
    truth, hidden = made_up(10, 12)
    truth = (3 * truth - 1).clip(0, 1)
    mean, deviation = filled(truth, hidden, np.full(truth.shape, 0.03), bounds=(0, 1))
    np.testing.assert_allclose(mean[~hidden], truth[~hidden], atol=1e-12)
    np.testing.assert_allclose(deviation[~hidden], 0.03)
    assert mean.min() >= 0 and mean.max() <= 1


def test_a_noisy_measurement_moves_its_row_less():
    (truth, hidden), stderr = made_up(60, 6), np.full((60, 6), 0.01)
    truth[1:11, 0] = 1 - truth[1:11, 0].round()
    hidden[1:11] = [False, True, False, False, True, False]
    trusting = error(filled(truth, hidden, stderr)[0][1:11], truth[1:11], hidden[1:11])
    stderr[1:11, 0] = 1
    assert error(filled(truth, hidden, stderr)[0][1:11], truth[1:11], hidden[1:11]) < trusting


@pytest.mark.parametrize(
    "table",
    [
        [[1], [2], [4]],
        [[1, 5], [2, np.nan], [4, np.nan]],
        [[1, 1, 1], [1, np.nan, 1], [1, 1, 1]],
        [[0, 0], [0, np.nan], [0, 0]],
        np.where(np.eye(3), [1, 20, 300], np.nan),
    ],
)
def test_the_smallest_and_flattest_tables_get_finite_answers(table):
    table = np.array(table, float)
    assert np.isfinite(filled(table, np.isnan(table))).all()


def test_blocks_come_close_to_the_whole_column(monkeypatch):
    truth, hidden = made_up(200, 6)
    whole = error(filled(truth, hidden)[0], truth, hidden)
    monkeypatch.setattr(column_gp, "BLOCK_CELLS", 30)
    assert 0 < abs(error(filled(truth, hidden)[0], truth, hidden) / whole - 1) < 0.1


def test_leaving_a_cell_out_of_its_row_equals_never_having_seen_it():
    table = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 0.5, -1, 0.2], [0.3, 1, 0.5, -1]]
    table += np.random.default_rng(1).normal(0, 0.3, table.shape)
    table[1] = [np.nan, *table[0, 1:]]
    coefficients, variance = FactorModel.fit(table, np.zeros(table.shape), False).without(0, np.arange(2))
    np.testing.assert_allclose(coefficients[0], coefficients[1], atol=0.05)
    assert variance[0] == pytest.approx(variance[1], rel=0.05)
