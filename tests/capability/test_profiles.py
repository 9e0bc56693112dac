"""Profiles, new strategies and statistics, with the mistakes that other tools made on score tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr, trim_mean

import mgce_ray
from mgce_ray import UserError
from mgce_ray.capability.analysis.new_strategies import new_strategy_profile, probes_from_rows
from mgce_ray.datasets import make_scores

SCORES, TAGS, _ = make_scores(strategies=8, scenarios=16)
BOUNDED = {"tags": TAGS, "bounds": (-1, 2), "model": "delta"}


def test_a_new_strategy_is_placed_where_a_refit_would_put_it(full_size_model):
    scores, tags, _ = make_scores()
    new = scores["strategy"] >= "s14"
    model = mgce_ray.fit(scores[~new], tags=tags)
    chosen = mgce_ray.plan(model, probes=8)["scenario"]
    assert tags[tags["scenario"].isin(chosen)]["capability"].nunique() == 4
    probes = scores[new & scores["scenario"].isin(chosen)]
    both = mgce_ray.profile(model, scores=probes).merge(
        mgce_ray.profile(full_size_model), on=["strategy", "capability"]
    )
    assert len(both) == 24 and spearmanr(both["theta_x"], both["theta_y"]).statistic > 0.9
    predicted = mgce_ray.predict(model, scores=probes).merge(scores, on=["strategy", "scenario"])
    assert (predicted["score_x"] - predicted["score_y"]).abs().mean() < 0.06
    assert predicted["score_y"].between(predicted["low"] - 1e-3, predicted["high"] + 1e-3).mean() > 0.8


def test_a_new_strategy_gets_scores_in_every_known_shift():
    shifted = SCORES.assign(environment="fog", score=SCORES["score"] / 2)
    known = pd.concat([SCORES.assign(environment="base"), shifted]).query("strategy != 's03'")
    probes = SCORES.query("strategy == 's03'").head(8)
    answers = mgce_ray.predict(mgce_ray.fit(known, tags=TAGS), scores=probes).query("environment == 'fog'")
    assert np.abs(answers["score"].to_numpy() - shifted.query("strategy == 's03'")["score"]).mean() < 0.05


@pytest.mark.parametrize("probed", [16, 8])
def test_a_new_strategy_better_than_all_is_ranked_first(capability_model, probed):
    best = SCORES.groupby("scenario", as_index=False)["score"].max().eval("score = score + 0.05").assign(strategy="007")
    placed = mgce_ray.profile(capability_model, scores=best.head(probed))
    assert placed["rank"].tolist() == [1] * 4 and set(placed["strategy"]) == {"007"}


@pytest.mark.parametrize("more", [{}, {"stderr": 0.05}, {"episodes": 3}, {"episodes": 30, "stderr": 0.05}])
def test_probes_as_rows_give_the_same_profile_as_a_table(capability_model, more):
    probes = SCORES.head(5).assign(strategy="new", **more)
    rows = probes.to_dict("records")
    quick = new_strategy_profile(capability_model, probes_from_rows(capability_model, rows), "scores")
    pd.testing.assert_frame_equal(pd.DataFrame(quick), capability_model.profile(scores=probes))
    for needs_a_table in ([], rows * 2, [rows[0] | {"run": "1"}], [rows[0] | {"environment": "fog"}]):
        assert probes_from_rows(capability_model, needs_a_table) is None


def test_bad_probes_are_refused(capability_model):
    with pytest.raises(UserError, match="no scenario 'c000'. Did you mean 'c00'"):
        mgce_ray.profile(capability_model, scores=SCORES.head(1).assign(scenario="c000"))
    with pytest.raises(UserError, match="probes are played in 'base'"):
        mgce_ray.profile(capability_model, scores=SCORES.head(1).assign(environment="fog"))


def test_twins_are_tied_and_a_weak_spot_is_named():
    twin = SCORES.query("strategy == 's00'").assign(strategy="twin")
    scores = pd.concat([SCORES, twin], ignore_index=True)
    scores.loc[(scores["strategy"] == "s01") & (scores["scenario"] == "c05"), "score"] = -1
    profile = mgce_ray.profile(mgce_ray.fit(scores, tags=TAGS)).set_index(["strategy", "capability"])
    assert profile.loc["s00", "tied_with"].str.contains("twin").all()
    first, last = profile.xs("k0", level=1)["theta"].agg(["idxmax", "idxmin"])
    assert last not in profile.loc[(first, "k0"), "tied_with"]
    assert profile.loc[("s01", "k1"), "weakest"].startswith("c05")


def test_one_more_strategy_leaves_the_others_where_they_were():
    more = pd.concat([SCORES, SCORES.head(16).assign(strategy="top", score=1.9)])
    before, after = (mgce_ray.fit(table, **BOUNDED) for table in (SCORES, more))
    assert mgce_ray.stats(after)["iqm"].tolist()[1:] == pytest.approx(mgce_ray.stats(before)["iqm"].tolist())
    pairs = mgce_ray.stats(after, pairs=True).query("strategy != 'top'").reset_index(drop=True)
    pd.testing.assert_frame_equal(pairs, mgce_ray.stats(before, pairs=True))


def test_statistics_agree_with_their_definitions_and_resample_runs_not_episodes():
    rng = np.random.default_rng(0)
    runs = pd.concat(SCORES.assign(run=run, score=SCORES["score"] + rng.normal(0, 0.1, 128)) for run in range(3))
    episodes = runs.merge(pd.DataFrame({"episode": range(50)}), how="cross")
    model = mgce_ray.fit(episodes.eval("score = score + (episode / 49 - 0.5) / 50"), **BOUNDED)
    row = mgce_ray.stats(model).set_index("strategy").loc["s00"]
    wide = (runs.pivot(index=["strategy", "scenario"], columns="run", values="score") + 1) / 3
    a, b = wide.loc["s00"].to_numpy(), wide.loc["s01"].to_numpy()
    assert row["iqm"] == pytest.approx(trim_mean(a.ravel(), 0.25)) and row["resampled"] == "runs"
    assert row["median"] == pytest.approx(np.median(a.mean(1)))
    assert (row["mean_high"] - row["mean_low"]) / 2 == pytest.approx(2.92 * a.mean(0).std(ddof=1) / 3**0.5, rel=1e-3)
    chance = mgce_ray.stats(model, against="s01").set_index("strategy").loc["s00", "probability"]
    assert chance == pytest.approx((a[:, :, None] > b[:, None]).mean())


def test_a_run_that_is_good_everywhere_is_one_piece_of_evidence():
    rng, (scores, _, _) = np.random.default_rng(0), make_scores(strategies=40, scenarios=20)
    runs = pd.concat(scores.assign(run=run, luck=rng.normal(0, 0.05, 40).repeat(20)) for run in range(3))
    runs["score"] += runs["luck"] + rng.normal(0, 0.02, len(runs))
    table = mgce_ray.stats(mgce_ray.fit(runs, bounds=(-1, 2), model="delta")).set_index("strategy").sort_index()
    truth = (scores.groupby("strategy")["score"].mean() + 1) / 3
    assert 0.8 < truth.between(table["mean_low"], table["mean_high"]).mean() < 1


def test_lower_is_better_flips_the_ranking_and_groups_are_not_ranked_together():
    order = mgce_ray.stats(mgce_ray.fit(SCORES, **BOUNDED))["strategy"].tolist()
    assert mgce_ray.stats(mgce_ray.fit(SCORES, lower_is_better=True, **BOUNDED))["strategy"].tolist() == order[::-1]
    apart = mgce_ray.fit(SCORES[(SCORES["strategy"] < "s04") == (SCORES["scenario"] < "c08")], tags=TAGS)
    assert mgce_ray.stats(apart)["group"].tolist() == [1] * 4 + [2] * 4
    assert len(mgce_ray.stats(apart, pairs=True)) == 12 and mgce_ray.profile(apart)["rank"].max() == 4
