"""The best legal teams, or next picks, against given enemies in a draft."""

import math

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.counters import CounterProblem, answer_table, win_rates
from mgce_ray.battles.analysis.draft_search import best_teams, next_picks
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.draft_rules import DraftRules, marker_units
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError

COMPLETIONS = 8  # of an enemy's team that is not yet full
MAX_ENUMERATED_QUERIES, SEARCH_QUERIES = 600_000, 100_000  # battles


def best_drafts(
    model: BattleModel, rules: DraftRules, problem: CounterProblem, top: int, by_pick: bool
) -> pd.DataFrame:
    """The `top` teams by their mean win rate or, `by_pick`, the best team for each of the `top` next picks.

    Units that the log never has in one team, such as two of one role, are kept apart if possible.
    """
    is_marker, coverage = marker_units(model.examples), model.odds.roster.coverage
    enemy_picks = problem.enemies.units[problem.enemies.counts > 0]
    own, allowed = np.flatnonzero(problem.owned), problem.allowed & ~is_marker
    size = rules.size + int(is_marker[own].sum())
    if (problem.owned > 1).any() or (problem.enemies.counts > 1).any():
        raise UserError("the log is of drafts, in which a team has each unit once. Leave out the counts.")
    if (missing := rules.size - problem.enemies.total(~is_marker)).min() < 0:
        raise UserError(f"{argument('enemy')}: a team has {rules.size} pick(s), and an enemy has more.")
    if rules.is_exclusive:
        # Against a mix of duellists, one that meets itself is a mirror match, and not a stolen pick.
        taken = enemy_picks if rules.size > 1 or len(problem.enemies) == 1 else enemy_picks[:0]
        if len(both := np.intersect1d(own, taken)):
            raise UserError(
                f"{argument('own')}: the enemy has {model.vocabulary.units[both[0]]!r}, and only one side can."
            )
        allowed[taken] = False
    problem = _with_full_enemies(model, rules, problem, missing, is_marker)

    def over_budget(teams: np.ndarray) -> np.ndarray:
        """[team]: the cost as a multiple of the budget, or 0 if it is within it."""
        ratio = np.nan_to_num((problem.costs[teams].sum(1) - problem.costs[own].sum()) / problem.budget)
        return np.where(ratio > 1, ratio, 0)

    def clashes(teams: np.ndarray) -> np.ndarray:
        return coverage.apart(teams[:, :, None], teams[:, None]).sum((1, 2))

    def rates(teams: np.ndarray) -> np.ndarray:
        """Any team within the budget comes before all others, and then any with fewer clashes."""
        rate = win_rates(model, problem, Armies(teams, np.ones(teams.shape, np.float32)), (0,))[0]
        return rate - clashes(teams) - size**2 * over_budget(teams)

    queries = problem.queries_per_army(model)
    legal = math.comb(np.setdiff1d(np.flatnonzero(allowed), own).size, max(size - len(own), 0))
    limit = legal if legal * queries <= MAX_ENUMERATED_QUERIES else SEARCH_QUERIES // queries
    found = (next_picks if by_pick else best_teams)(rates, size, allowed, own.tolist(), top, limit)
    if not (is_listed := (over_budget(found.teams) == 0) & (clashes(found.teams) == clashes(found.teams[:1]))).any():
        raise UserError(f"{argument('budget')}: {problem.budget:g} buys no whole team.")
    teams = found.teams[is_listed]
    table = answer_table(model, problem, Armies(teams, np.ones(teams.shape, np.float32)))
    if by_pick:
        table.insert(0, "pick", np.array(model.vocabulary.units)[found[0][is_listed]])
    return table


def _with_full_enemies(
    model: BattleModel, rules: DraftRules, problem: CounterProblem, missing: np.ndarray, is_marker: np.ndarray
) -> CounterProblem:
    """An enemy who has picks `missing` becomes several, each filled up by the log's pick rates."""
    if not missing.any():
        return problem
    copies = np.where(missing > 0, COMPLETIONS, 1)
    rows, rng = np.repeat(np.arange(len(copies)), copies), np.random.default_rng(0)
    enemies, units = problem.enemies[rows], np.arange(len(problem.allowed))
    coverage, is_closed = model.odds.roster.coverage, problem.banned | is_marker
    is_closed |= (problem.owned > 0) & rules.is_exclusive
    # The smallest exponential draws over the weights are a weighted sample without replacement.
    order = rng.exponential(size=(len(rows), len(units))) / (coverage.pick_rate + 1e-12)
    for turn in range(int(missing.max())):
        clashes = (coverage.apart(enemies.units[..., None], units) & (enemies.counts[..., None] > 0)).any(axis=1)
        pick = np.lexsort((order, clashes, is_closed | (enemies.vectors(units) > 0)))[:, 0]
        enemies += Armies.squads(pick, turn < missing[rows])
    return problem.against(enemies, (problem.weights / copies)[rows], problem.terrains[rows])
