"""The best legal teams, or next picks, against given enemies in a draft."""

import math

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.counters import CounterProblem, answer_table, win_rates
from mgce_ray.battles.analysis.draft_search import best_teams, next_picks
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.draft_rules import DraftRules
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError

COMPLETIONS = 8  # of an enemy's team that is not yet full
MAX_ENUMERATED_QUERIES, SEARCH_QUERIES = 600_000, 100_000  # battles


def best_drafts(
    model: BattleModel, rules: DraftRules, problem: CounterProblem, top: int, by_pick: bool
) -> pd.DataFrame:
    """The `top` teams by their mean win rate or, `by_pick`, the best team for each of the `top` next picks."""
    enemy_picks = problem.enemies.units[problem.enemies.counts > 0]
    own, allowed = np.flatnonzero(problem.owned), problem.allowed.copy()
    if (problem.owned > 1).any() or (problem.enemies.counts > 1).any():
        raise UserError("the log is of drafts, in which a team has each unit once. Leave out the counts.")
    if problem.enemies.counts.sum(1).max() > rules.size:
        raise UserError(f"{argument('enemy')}: a team has {rules.size} pick(s), and an enemy has more.")
    if rules.is_exclusive:
        # Against a mix of duellists, one that meets itself is a mirror match, and not a stolen pick.
        taken = enemy_picks if rules.size > 1 or len(problem.enemies) == 1 else enemy_picks[:0]
        if len(both := np.intersect1d(own, taken)):
            raise UserError(
                f"{argument('own')}: the enemy has {model.vocabulary.units[both[0]]!r}, and only one side can."
            )
        allowed[taken] = False
    problem = _with_full_enemies(model, rules, problem)

    def rates(teams: np.ndarray) -> np.ndarray:
        armies = Armies(teams, np.ones(teams.shape, np.float32))
        over_budget = np.nan_to_num((armies.total(problem.costs) - problem.owned @ problem.costs) / problem.budget)
        return win_rates(model, problem, armies, (0,))[0] - np.where(over_budget > 1, over_budget, 0)

    queries = problem.queries_per_army(model)
    legal = math.comb(np.setdiff1d(np.flatnonzero(allowed), own).size, max(rules.size - len(own), 0))
    limit = legal if legal * queries <= MAX_ENUMERATED_QUERIES else SEARCH_QUERIES // queries
    found = (next_picks if by_pick else best_teams)(rates, rules.size, allowed, own.tolist(), top, limit)
    if not (is_affordable := found.win_rates >= 0).any():
        raise UserError(f"{argument('budget')}: {problem.budget:g} buys no whole team.")
    teams = found.teams[is_affordable]
    table = answer_table(model, problem, Armies(teams, np.ones(teams.shape, np.float32)))
    if by_pick:
        table.insert(0, "pick", np.array(model.vocabulary.units)[found[0][is_affordable]])
    return table


def _with_full_enemies(model: BattleModel, rules: DraftRules, problem: CounterProblem) -> CounterProblem:
    """An enemy who has picks left to make becomes several, each filled up by the log's pick rates."""
    missing = rules.size - np.count_nonzero(problem.enemies.counts, axis=1)
    if not missing.any():
        return problem
    copies = np.where(missing > 0, COMPLETIONS, 1)
    rows, rng = np.repeat(np.arange(len(copies)), copies), np.random.default_rng(0)
    enemies, units = problem.enemies[rows], np.arange(len(problem.allowed))
    is_closed = (enemies.vectors(units) > 0) | problem.banned | ((problem.owned > 0) & rules.is_exclusive)
    # The smallest exponential draws over the weights are a weighted sample without replacement.
    order = rng.exponential(size=is_closed.shape) / (model.odds.roster.coverage.pick_rate * ~is_closed + 1e-12)
    picks = np.argsort(order, axis=1)[:, : rules.size]
    filled = enemies + Armies(picks, (np.arange(picks.shape[1]) < missing[rows, None]).astype(np.float32))
    return problem.against(filled, (problem.weights / copies)[rows], problem.terrains[rows])
