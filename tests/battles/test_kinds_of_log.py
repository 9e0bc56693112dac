"""One default on ladders, decks, drafts and duels, and no verdicts on noise."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import mgce_ray
from mgce_ray import battle
from mgce_ray.datasets import make_drafts

pytestmark = pytest.mark.slow
DRAFTS = make_drafts()
ARMIES = ["army_a", "army_b"]


@pytest.fixture(scope="module")
def draft_model():
    return battle.fit(DRAFTS)


def picks(army):
    return [squad.removesuffix("=1") for squad in army.split()]


def coverage(predictions, truth):
    return np.mean((predictions["p_a_low"] <= truth) & (truth <= predictions["p_a_high"]))


def test_pairs_that_meet_again_and_again_get_their_observed_rates(public_data):
    log = pd.read_csv(public_data / "cases/rps.csv")
    model = battle.fit(log)
    pairs = model.predict(log).assign(won=log["winner"] == "a").groupby(ARMIES)[["p_a", "won"]].mean()
    assert pairs["p_a"].to_numpy() == pytest.approx(pairs["won"], abs=0.05) and pairs["p_a"].max() > 0.8
    assert model.has_signal and model.validation["log_loss"] < 0.6


def test_a_picks_utility_allows_for_the_few_enemies_that_it_is_measured_on(public_data):
    utility = battle.fit(public_data / "cases/rps.csv").explain().utility
    assert (utility["low"] < -0.1).all() and (utility["high"] > 0.1).all()  # by symmetry, each is 0


def test_decks_have_intervals_that_cover_the_truth(public_data):
    log = pd.read_csv(public_data / "cases/decks.csv")
    assert 0.85 <= coverage(battle.fit(log).predict(log), log["true_p"]) <= 0.95


def test_a_ladder_that_lists_the_winner_first(public_data):
    log = pd.read_csv(public_data / "battles/bot_ladder.csv")
    model, wins = battle.fit(log), log.value_counts()
    for (winner, loser), count in wins.items():
        assert model.predict(a=winner, b=loser)["p_a"].item() == pytest.approx(
            count / (count + wins[loser, winner]), abs=0.01
        )
    assert not model.odds.has_seats and model.validation["log_loss"] < 0.5


def test_dota_matches_logistic_regression_with_narrow_intervals(public_data):
    log = pd.read_csv(public_data / "battles/dota2.csv")
    train, test = log[:6000], log[6000:]
    predictions = battle.fit(train, signed="antimage:").predict(test)
    logistic = LogisticRegression(C=0.05).fit(train.loc[:, "antimage":], train["won"])
    theirs = log_loss(test["won"], logistic.predict_proba(test.loc[:, "antimage":]))
    assert log_loss(test["won"], predictions["p_a"]) < theirs + 0.002
    assert (predictions["p_a_high"] - predictions["p_a_low"]).mean() < 0.4


def test_ids_in_slots_are_picks(public_data):
    model = battle.fit(public_data / "cases/slot_ids.csv", army_a="t1_champ*", army_b="t2_champ*")
    assert model.draft.size == 5 and model.examples.counts.max() == 1


def test_a_planted_synergy_stands_out_and_the_other_pairs_lie_at_zero(public_data):
    pairs = battle.fit(public_data / "cases/additive.csv").explain().pairs["cooperation"].query("unit < ally")
    planted, others = pairs.iloc[0], pairs[1:]
    assert (planted["unit"], planted["ally"], planted["clear"]) == ("u0", "u1", True) and planted["low"] > 0.5
    assert not others["clear"].any() and ((others["low"] < 0) & (others["high"] > 0)).mean() > 0.85


def test_coin_flips_get_no_verdict_and_the_report_leads_with_that(public_data, tmp_path, caplog):
    model = battle.fit(
        public_data / "cases/mass_coinflip.csv", tmp_path, units=public_data / "cases/additive_units.csv"
    )
    table, pairs = model.balance(), model.explain().pairs
    assert "No signal" in caplog.text and len(table) == len(model.vocabulary.units) and (table["verdict"] == "").all()
    assert not any(rows["clear"].any() for rows in pairs.values())
    mgce_ray.report(tmp_path)
    assert (tmp_path / "report.html").read_text().split("<li>")[1].startswith("No signal")


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_winners_get_no_verdict(seed):
    model = battle.fit(DRAFTS.assign(winner=np.random.default_rng(seed).permutation(DRAFTS["winner"])))
    assert not model.balance()["verdict"].isin(["strong", "weak"]).any()


def test_heroes_get_legal_drafts_a_tier_list_and_intervals_that_fit(public_data):
    log = pd.read_csv(public_data / "cases/heroes.csv")
    model, enemy = battle.fit(log), log["army_b"][0]
    for team in map(picks, model.counter(enemy, ban="h00")["army"]):
        assert len(set(team)) == 5 and not {*team} & {*picks(enemy), "h00"}
    tiers, predictions = model.balance(), model.predict(log)
    assert len(tiers) == 30 and tiers[["pick_rate", "win_rate", "low", "high"]].notna().all(axis=None)
    assert (predictions["p_a_high"] - predictions["p_a_low"]).mean() < 0.35


def test_the_next_pick_completes_a_synergy_or_counters_the_enemy(draft_model):
    def best(enemy, own):
        return set(picks(draft_model.counter(enemy, own=own, next_pick=True)["army"][0])) - set(picks(own))

    assert best("hero10 hero11 hero12", "hero00 hero05") == {"hero01"}
    assert best("hero03 hero11 hero12", "hero06 hero05") == {"hero02"}


def test_a_sides_edge_is_learnt_and_averaged_unless_a_side_is_given(draft_model):
    team, enemy = "hero04 hero05 hero06", "hero07 hero08 hero09"
    as_a, as_b = (draft_model.predict(a=a, b=b)["p_a"].item() for a, b in ((team, enemy), (enemy, team)))
    assert as_a - (1 - as_b) == pytest.approx(expit(0.3) - expit(-0.3), abs=0.05)
    rates = [draft_model.counter(enemy, allow=picks(team), side=side)["win_rate"][0] for side in ("a", "b", None)]
    assert rates == pytest.approx([as_a, 1 - as_b, (as_a + 1 - as_b) / 2], abs=0.002)
    assert draft_model.balance(side="a")["win_rate"].mean() > draft_model.balance()["win_rate"].mean() + 0.03


def test_a_marker_unit_gives_the_same_chances_as_the_seat(draft_model):
    marked = DRAFTS.assign(army_a=DRAFTS["army_a"] + " first")
    model = battle.fit(marked)
    assert (model.predict(marked)["p_a"] - draft_model.predict(DRAFTS)["p_a"]).abs().mean() < 0.02
    forth, back = (model.predict(marked[ARMIES].set_axis(names, axis=1))["p_a"] for names in (ARMIES, ARMIES[::-1]))
    assert (forth + back).to_numpy() == pytest.approx(1)


def test_a_draft_with_a_marker_unit_is_still_a_draft():
    model = battle.fit(DRAFTS.assign(army_a=DRAFTS["army_a"] + " first"))
    for team in map(picks, model.counter("hero19 hero18 first")["army"]):
        assert len(team) == 3 and not {*team} & {"hero19", "hero18", "first"}
    assert all(len(picks(team)) == 4 for team in model.counter("hero19", own="first")["army"])
    assert all(" ".join(armies).count("first") == 1 for armies in model.plan(changed="hero03", count=50).to_numpy())


def test_teams_keep_one_pick_for_each_role():
    rng, roles = np.random.default_rng(0), ["mid", "top", "bot"]
    numbers = rng.random((1500, 3, 5)).argsort()[..., :2]  # [battle, role, side]
    chance = expit((numbers[..., 0] - numbers[..., 1]) @ [0.6, 0.1, 0.1])  # so the two best picks are both mid
    log = pd.DataFrame(
        [[" ".join(f"{role}{n}=1" for role, n in zip(roles, team, strict=True)) for team in row.T] for row in numbers],
        columns=ARMIES,
    )
    model = battle.fit(log.assign(winner=np.where(rng.random(len(log)) < chance, "a", "b")))
    answers, plan = model.counter("top0", next_pick=True), model.plan(changed="mid1", count=30)
    for team in [*answers["army"], *plan["army_a"], *plan["army_b"]]:
        assert sorted(name[:3] for name in picks(team)) == sorted(roles)
    assert not answers["outside_data"].any()  # the enemy is filled up by role too
    assert len(model.counter("top0", own="mid1 mid2")) == 5


def test_a_context_unlike_the_logs_is_outside_the_data(caplog):
    rng = np.random.default_rng(0)
    log = DRAFTS.assign(year=rng.integers(2010, 2021, len(DRAFTS)), mode=rng.choice(["ranked", "casual"], len(DRAFTS)))
    model = battle.fit(log, context="year,mode")
    asked = log[:4].assign(year=[2015, 2021, 2050, 2015], mode=["ranked", "", "ranked", "rankd"])
    assert model.predict(asked)["outside_data"].tolist() == [False, False, True, True]
    model.balance(context="mode=rankd")
    assert "has no mode 'rankd'" in caplog.text and "Did you mean 'ranked'" in caplog.text


def test_a_sides_edge_is_no_signal_after_a_patch():
    noise = DRAFTS[:800].assign(winner=np.where(np.random.default_rng(0).random(800) < 0.75, "a", "b"))
    before = battle.fit(noise[:400])
    assert before.odds.has_seats and not battle.fit(noise[400:], from_model=before).has_signal


def test_a_patch_cannot_add_context(draft_model):
    with pytest.raises(mgce_ray.UserError, match="keeps its context, which lacks 'year'"):
        battle.fit(DRAFTS[:20].assign(year=2020), from_model=draft_model, context="year")


def test_a_new_unit_moves_no_other_units_win_rate(draft_model, monkeypatch):
    monkeypatch.setattr("mgce_ray.battles.analysis.balance.PICK_QUERIES", 4000)  # as if there were many more units
    log = DRAFTS[:40].assign(army_a=DRAFTS["army_a"].str.replace(r"^hero\d+", "newcomer", regex=True))
    changes = pd.DataFrame(battle.fit(log, from_model=draft_model).changes).dropna(subset="before")
    assert (changes["verdict"] == "").all() and changes["change"].abs().max() < 0.002


def test_context_moves_the_chances():
    rng = np.random.default_rng(0)
    lead, patch = rng.normal(0, 100, len(DRAFTS)), rng.choice(["old", "new"], len(DRAFTS))
    has_hero = DRAFTS["army_a"].str.contains("hero07") * 1 - DRAFTS["army_b"].str.contains("hero07")
    chance = expit(lead / 100 + 2 * has_hero * (patch == "new"))
    log = DRAFTS[ARMIES].assign(lead=lead, patch=patch, winner=np.where(rng.random(len(lead)) < chance, "a", "b"))
    model = battle.fit(log, context="lead,patch")
    assert (model.predict(log)["p_a"] - chance).abs().mean() < 0.04
    old, new = (model.balance(context={"patch": name}).set_index("unit").loc["hero07"] for name in ("old", "new"))
    assert new["verdict"] == "strong" and new["low"] > old["high"]


def test_thousands_of_unit_types():
    rng = np.random.default_rng(0)
    strength, pairs = rng.normal(0, 1.5, 3000), rng.integers(3000, size=(40_000, 2))
    chance = expit(strength[pairs] @ [1, -1])
    log = pd.DataFrame(np.char.add("Player ", pairs.astype(str)), columns=["white", "black"])
    model = battle.fit(log.assign(winner=np.where(rng.random(len(log)) < chance, log["white"], log["black"])))
    assert 0.85 < coverage(model.predict(log), chance) < 0.95
