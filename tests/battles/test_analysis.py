"""Explanations, counters and balance.

In `make_battles`, every unit does triple damage to the next one in UNITS, and all are otherwise equal.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mgce_ray
from mgce_ray import UserError
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.data_coverage import DataCoverage
from mgce_ray.battles.models.massne import CURVES
from mgce_ray.battles.report.findings import battle_findings
from mgce_ray.datasets import UNITS, make_battles

COSTS = pd.DataFrame({"unit": UNITS, "cost": 10})


def squads(text):
    return {unit: int(count) for unit, count in (squad.split("=") for squad in text.split())}


def test_querying_the_default_model_finds_the_counters(battle_model, tmp_path):
    explanation = mgce_ray.battle.explain(battle_model, tmp_path, a="archer=20 scout=1", b="knight=20")
    assert explanation.suppression.idxmax(axis=1).to_dict() == {UNITS[n - 1]: UNITS[n] for n in range(len(UNITS))}
    np.testing.assert_allclose(explanation.suppression, -explanation.suppression.T, atol=1e-4)
    assert (explanation.utility["utility"] > 0).all() and not explanation.learned
    parts = explanation.contributions.set_index("unit")["contribution"]
    assert parts["archer"] > 0.8 > 0.1 > abs(parts["scout"])
    assert {"explanation.html", "suppression.csv", "contributions.csv"} <= {file.name for file in tmp_path.iterdir()}


@pytest.mark.slow
def test_a_costly_unit_is_not_countered_by_everything():
    """Equal budgets, a giant that costs eight times the others, and a circle of counters among those."""
    rng, names, costs = np.random.default_rng(0), ["a", "b", "c", "giant"], np.array([1, 1, 1, 8])
    shares = rng.dirichlet(np.full(4, 0.5), (2000, 2))
    armies = (shares * 32 // costs).astype(int)
    strength, (side_a, side_b) = armies @ [1, 1, 1, 12], armies[..., :3].swapaxes(0, 1) / 32
    circle = side_a * (np.roll(side_b, -1, 1) - np.roll(side_b, 1, 1))
    odds = 4 * np.log(strength[:, 0] / strength[:, 1]) + 4 * circle.sum(1)
    log = pd.DataFrame(armies.reshape(-1, 8), columns=[f"{side}_{name}" for side in "ab" for name in names])
    model = mgce_ray.battle.fit(log.assign(winner=np.where(odds > rng.logistic(size=len(odds)), "a", "b")))
    suppression = mgce_ray.battle.explain(model).suppression
    strongest = suppression.stack().nlargest(3)
    assert set(strongest.index) == {("a", "b"), ("b", "c"), ("c", "a")}
    assert suppression["giant"].abs().max() < strongest.min() / 2


def test_a_unit_that_marks_a_side_is_neither_a_counter_nor_a_bargain():
    log = make_battles(count=600)
    log = log.assign(army_a=log["army_a"] + " first=1", winner=log["winner"].mask(log.index % 4 == 0, "a"))
    model = mgce_ray.battle.fit(log, model="massne")
    balance = mgce_ray.battle.balance(model, units=pd.DataFrame({"unit": [*UNITS, "first"], "cost": 10}))
    assert balance.query("verdict == 'unique'")["unit"].tolist() == ["first"]
    assert "first" not in " ".join(battle_findings(model, model.explain(), balance))


def test_massne_also_shows_its_learned_terms():
    explanation = mgce_ray.battle.explain(mgce_ray.battle.fit(make_battles(), model="massne"), terrain="hill")
    learned, curves = explanation.learned["suppression"].to_numpy(), explanation.learned["curves"]
    assert np.corrcoef((learned - learned.T).ravel(), explanation.suppression.to_numpy().ravel())[0, 1] > 0.9
    assert (curves.groupby("unit")[list(CURVES)].diff().dropna() >= 0).all(axis=None)


def test_the_counter_to_a_unit_is_the_one_before_it(battle_model):
    [best] = mgce_ray.battle.counter(battle_model, "knight=20", units=COSTS, top=1).itertuples()
    assert squads(best.army)["archer"] > 10 and best.cost == 200 and best.low <= best.win_rate > 0.9


def test_a_mix_of_enemies_is_weighted(battle_model):
    enemies = pd.DataFrame({"army": ["knight=20", "scout=20"], "weight": [1, 20]})
    best = squads(mgce_ray.battle.counter(battle_model, enemies=enemies, units=COSTS)["army"][0])
    assert max(best, key=best.get) == "pike"


@settings(max_examples=12)
@given(
    st.integers(10, 500),
    st.sets(st.sampled_from(UNITS), min_size=1),
    st.integers(1, 3),
    st.sampled_from([{}, {"mage": 4}]),
)
def test_every_answer_keeps_to_the_limits(battle_model, budget, allowed, most, owned):
    options = {"budget": budget, "allow": sorted(allowed), "max_squads": most, "own": owned, "terrain": "hill"}
    answers = mgce_ray.battle.counter(battle_model, "pike=15", units=COSTS.assign(cost=[10, 7, 9, 3, 8]), **options)
    assert len(answers)
    for army in map(squads, answers["army"]):
        bought = pd.Series(army).sub(pd.Series(owned), fill_value=0).reindex(UNITS, fill_value=0)
        assert len(army) <= most and bought.min() >= 0 and bought @ [10, 7, 9, 3, 8] <= budget
        assert set(bought.index[bought > 0]) <= allowed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": COSTS, "budget": 5}, "buys no allowed unit"),
        ({"units": COSTS, "allow": "pike,archr"}, "Did you mean 'archer'"),
        ({"units": COSTS, "own": "pike=1 mage=1", "max_squads": 1}, "Raise `max_squads`"),
        ({"units": COSTS, "budget": float("nan")}, "`budget`"),
        ({}, "unit costs are needed"),
    ],
)
def test_impossible_requests_are_refused(battle_model, options, message):
    with pytest.raises(UserError, match=message):
        mgce_ray.battle.counter(battle_model, "pike=9", **options)


def test_balance_finds_the_mispriced_units(battle_model):
    table = mgce_ray.battle.balance(battle_model, units=COSTS.assign(cost=[5, 10, 10, 10, 20])).set_index("unit")
    assert (table.index[0], table.index[-1]) == ("archer", "mage")
    assert table.loc[["archer", "mage"], "verdict"].tolist() == ["strong", "weak"]
    assert table["fair_cost"].between(6, 14).all()


def test_equal_budgets_reveal_costs_and_factions():
    rng, costs = np.random.default_rng(0), dict(zip("pqrs", [10, 25, 40, 100], strict=True))

    def army(budget):
        first, second = ["pq", "rs"][rng.integers(2)]
        count = int(rng.uniform(0.1, 0.9) * budget / costs[second])
        return f"{second}={count} {first}={(budget - count * costs[second]) // costs[first]}"

    budgets = rng.integers(2000, 8000, 500)
    coverage = DataCoverage.of(
        read_log(pd.DataFrame({"a": map(army, budgets), "b": map(army, budgets), "winner": "a"})).battles
    )
    assert coverage.unit_value / coverage.unit_value[0] == pytest.approx([1, 2.5, 4, 10], rel=0.03)
    assert coverage.never_together.tolist() == [[False, False, True, True]] * 2 + [[True, True, False, False]] * 2
