"""Recognising drafts, and searching them, against brute force and a plain greedy search."""

import doctest
import itertools
import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from mgce_ray import UserError
from mgce_ray.battles.analysis import draft_search
from mgce_ray.battles.analysis.draft_search import best_teams, next_picks
from mgce_ray.battles.battle_arrays import Battles, Vocabulary
from mgce_ray.battles.draft_rules import DraftRules, draft_rules


def drafts(count, n_units, size, is_exclusive):
    rng = np.random.default_rng(0)
    orders = rng.gumbel(size=(count, 2, n_units)).argsort()
    units = np.sort(orders[:, 0, : 2 * size].reshape(count, 2, size) if is_exclusive else orders[:, :, :size])
    vocabulary = Vocabulary([f"u{n}" for n in range(n_units)], [""])
    return Battles.of(vocabulary, units, np.ones(units.shape, np.float32), np.zeros(count, int))


@pytest.mark.parametrize("is_exclusive", [True, False])
@pytest.mark.parametrize(("n_units", "size"), [(113, 5), (12, 5), (100, 8), (30, 1)])
def test_rules_are_recognised_despite_a_few_faulty_rows(n_units, size, is_exclusive):
    battles = drafts(1000, n_units, size, is_exclusive)
    battles.counts[:10, 0, -1], battles.counts[10:20, 1, 0] = 0, 2
    battles.units[20, 1] = battles.units[20, 0]
    assert DraftRules(**json.loads(json.dumps(asdict(draft_rules(battles))))) == DraftRules(size, is_exclusive)


def test_exclusive_picks_need_evidence_and_other_logs_are_no_drafts():
    assert draft_rules(drafts(100, 500, 1, True)) == DraftRules(1, False)
    for count in (0, 2):  # teams of several sizes, and squads
        battles = drafts(500, 30, 5, True)
        battles.counts[::4, :, -1] = count
        assert draft_rules(battles) is None
    assert draft_rules(battles[:0]) is None


class Game:
    """Win rates from unit, ally-pair and enemy-pair terms. It checks and counts the teams that it is given."""

    def __init__(self, n_units, seed, synergy=0.3):
        rng = np.random.default_rng(seed)
        self.strength = 0.3 * rng.normal(size=n_units) + 0.1 * rng.normal(size=(n_units, 5)).sum(1)
        self.pairs = np.triu(synergy * rng.standard_normal((n_units, n_units), np.float32), 1)
        self.rated = 0

    def __call__(self, teams):
        assert len(teams) and (np.diff(teams) > 0).all()
        self.rated += len(teams)
        pairs = self.pairs[teams[:, :, None], teams[:, None]].sum((1, 2), float)
        return expit((self.strength[teams].sum(1) + pairs) / 5)

    def of(self, teams):
        return self(np.array([sorted(team) for team in teams]))


def brute_force(game, size, pool, own):
    teams = np.array([sorted([*own, *picks]) for picks in itertools.combinations(pool, size - len(own))])
    order = np.argsort(-game(teams))
    return teams[order], game(teams[order])


def greedy_and_swaps(game, size, pool, own):
    picks = []
    while len(own) + len(picks) < size:
        options = [[*picks, unit] for unit in pool if unit not in picks]
        picks = options[game.of([own + option for option in options]).argmax()]
    while True:
        swaps = [[new if pick == old else pick for pick in picks] for old in picks for new in pool if new not in picks]
        options = [picks, *swaps]
        rates = game.of([own + option for option in options])
        if rates.argmax() == 0:
            return rates[0]
        picks = options[rates.argmax()]


@st.composite
def positions(draw):
    size = draw(st.integers(1, 5))
    units = draw(st.permutations(range(14)))
    n_own = draw(st.integers(0, size - 1))
    pool = sorted(units[n_own : draw(st.integers(size, 14))])
    return Game(14, draw(st.integers(0, 10**6))), size, pool, list(units[:n_own])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(positions(), st.integers(1, 20))
def test_enumeration_equals_brute_force(position, top):
    game, size, pool, own = position
    teams, rates = brute_force(*position)
    allowed = np.isin(range(14), pool + own[:1])
    found = best_teams(game, size, allowed, own, top)
    assert found.teams.tolist() == teams[:top].tolist() and found.win_rates == pytest.approx(rates[:top])
    picks = next_picks(game, size, allowed, own, top)
    best_row = {unit: (teams == unit).any(axis=1).argmax() for unit in pool}
    assert picks.picks.tolist() == sorted(pool, key=lambda unit: (best_row[unit], -game.of([[*own, unit]])[0]))[:top]
    assert picks.teams.tolist() == [teams[best_row[unit]].tolist() for unit in picks.picks]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(positions(), st.integers(1, 60), st.sampled_from([0, 5, 100, 600]))
def test_any_budget_gives_legal_teams_at_least_as_good_as_greedy_and_swaps(position, top, budget):
    game, size, pool, own = position
    allowed = np.isin(range(14), pool)
    found, picks = (search(game, size, allowed, own, top, budget) for search in (best_teams, next_picks))
    assert len(np.unique(found.teams, axis=0)) == min(top, len(brute_force(*position)[0]))
    assert len(set(picks.picks) & set(pool)) == min(top, len(pool))
    assert (picks.teams == picks.picks[:, None]).any(axis=1).all()
    for result in (found, picks):
        assert all(len(team) == size and set(own) <= set(team) <= {*own, *pool} for team in result.teams)
        assert result.win_rates == pytest.approx(game(result.teams)) and (np.diff(result.win_rates) <= 0).all()
        assert result.win_rates[0] >= greedy_and_swaps(*position) - 1e-12


def test_a_fifth_of_the_teams_finds_optima_that_greedy_and_swaps_miss():
    search_hits = greedy_hits = 0
    for seed in range(15):
        game, allowed = Game(25, seed), np.ones(25, bool)
        optimum = best_teams(game, 5, allowed).win_rates[0]  # in several chunks
        assert game.rated == 53_130
        search_hits += best_teams(game, 5, allowed, max_teams=10_000).win_rates[0] >= optimum - 1e-12
        assert game.rated <= 53_130 + 10_000
        greedy_hits += greedy_and_swaps(game, 5, range(25), []) >= optimum - 1e-12
    assert greedy_hits <= 12 and search_hits == 15


def test_thousands_of_units_stay_within_the_budget_and_repeat():
    game, allowed = Game(2000, 0, synergy=0.05), np.ones(2000, bool)
    found = best_teams(game, 8, allowed, top=5)
    assert game.rated <= draft_search.MAX_TEAMS
    assert found.win_rates[0] >= greedy_and_swaps(game, 8, range(2000), [])
    assert best_teams(game, 8, allowed, top=5).teams.tolist() == found.teams.tolist()


def test_equal_win_rates_end_the_search():
    found = best_teams(lambda teams: np.full(len(teams), 0.5), 4, np.ones(40, bool), top=3, max_teams=5000)
    assert len(np.unique(found.teams, axis=0)) == 3


def test_impossible_drafts_are_refused():
    game, allowed = Game(6, 0), np.arange(6) < 3
    assert best_teams(game, 2, allowed, own=[5, 4], top=3).teams.tolist() == [[4, 5]]
    for search, size, own, message in [
        (best_teams, 4, [0], "needs 3 more unit.*only 2"),
        (best_teams, 3, [0, 0], "twice"),
        (best_teams, 1, [0, 1], "already has 2"),
        (next_picks, 2, [0, 1], "no next pick"),
    ]:
        with pytest.raises(UserError, match=message):
            search(game, size, allowed, own)


def test_the_examples_hold():
    assert doctest.testmod(draft_search).failed == 0
