import numpy as np
import pandas as pd
import pytest
from helpers import known_scores

import mgce_ray
from mgce_ray import UserError

SCORES, TAGS, _ = known_scores(strategies=8, scenarios=16)


def test_hidden_cells_are_filled_with_honest_intervals():
    scores, tags, _ = known_scores()
    hidden = np.random.default_rng(0).random(len(scores)) < 0.3
    predictions = mgce_ray.predict(mgce_ray.fit(scores[~hidden], tags=tags))
    assert predictions["source"].eq("predicted").tolist() == hidden.tolist()
    assert predictions["score"][~hidden].tolist() == scores["score"][~hidden].tolist()
    assert (predictions["score"] - scores["score"])[hidden].abs().mean() < 0.06
    assert 0.8 < scores["score"].between(predictions["low"], predictions["high"])[hidden].mean() < 0.97


@pytest.mark.parametrize("drop", [0.0, 0.15, 5.0])
def test_one_strategys_trials_carry_a_common_change_to_the_rest(capability_model, drop):
    truth = SCORES.assign(score=SCORES["score"] - drop)
    predictions = mgce_ray.predict(capability_model, trials=truth[truth["strategy"] == capability_model.anchor()])
    assert set(predictions["environment"]) == {"shift"}
    assert (predictions["score"] - truth["score"]).abs().mean() < 0.04 + 0.3 * min(drop, 1)


def test_intervals_widen_where_runs_are_few():
    rng = np.random.default_rng(0)
    runs = pd.concat(
        SCORES.assign(run=run, score=SCORES["score"] + rng.normal(0, 0.05, len(SCORES))) for run in range(9)
    )
    predictions = mgce_ray.predict(mgce_ray.fit(runs.query("strategy != 's00' or run == 0")))
    width = (predictions["high"] - predictions["low"]).groupby(predictions["strategy"]).mean()
    assert width["s00"] > 2 * width.drop("s00").max()


def test_bad_trials_are_refused_and_never_overwritten(capability_model, tmp_path):
    with pytest.raises(UserError, match="strategy 's000' has no score .* Did you mean 's00'"):
        mgce_ray.predict(capability_model, trials=SCORES.head(1).assign(strategy="s000"))
    with pytest.raises(UserError, match="every trial is in 'base'"):
        mgce_ray.predict(capability_model, trials=SCORES.assign(environment="base"))
    SCORES.to_csv(tmp_path / "trials.csv")
    with pytest.raises(UserError, match="overwrite an input"):
        mgce_ray.predict(capability_model, tmp_path / "trials.csv", trials=tmp_path / "trials.csv")


def test_a_shift_that_changes_nothing_predicts_the_measured_scores(capability_model):
    predictions = mgce_ray.predict(capability_model, trials=SCORES.head(16))
    assert (predictions["score"] - SCORES["score"]).abs().max() < 0.02


def test_trials_are_read_from_the_column_that_was_fitted():
    table = SCORES.assign(time=100 - 50 * SCORES["score"])
    model = mgce_ray.fit(table, score="time")
    assert mgce_ray.predict(model, trials=table.head(16))["score"].between(40, 110).all()


def test_a_result_never_replaces_part_of_its_model(capability_model, tmp_path):
    capability_model.save(tmp_path)
    with pytest.raises(UserError, match="part of a model"):
        mgce_ray.predict(tmp_path, tmp_path / "manifest.json")
    predictions = mgce_ray.predict(tmp_path, tmp_path / "all.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "all.parquet"), predictions)
