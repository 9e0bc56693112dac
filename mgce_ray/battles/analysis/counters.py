"""The best armies against given enemies for a budget, by evolutionary search."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.setting import Setting
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.army_text import army_texts
from mgce_ray.battles.battle_arrays import ANY_SEAT, Battles
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.intervals import Z
from mgce_ray.common.log import log

GENERATIONS, PARENTS = 5, 40
MIN_POPULATION, MAX_POPULATION = 100, 600
MAX_SEARCHED_UNITS = 200  # of more types than this, it searches among those that do best alone
MAX_QUERIES = 30_000  # battles in a generation; many enemies or terrains shrink the population
# A child scales each squad's spending by a log-normal factor, and may drop squads and add one.
MUTATION_SD, DROP_CHANCE, ADD_CHANCE = 0.5, 0.15, 0.6
ADDED_SPENDING = (0.05, 0.7)  # relative to that on the other squads


@dataclass(frozen=True)
class CounterProblem:
    """The enemies to beat, and the limits on the army."""

    enemies: Armies  # [enemy]
    weights: np.ndarray  # [enemy]
    terrains: np.ndarray  # [enemy]
    setting: Setting
    costs: np.ndarray  # [unit]
    budget: float  # for new units
    allowed: np.ndarray  # [unit]: whether it may be bought
    banned: np.ndarray  # [unit]: whether the enemy cannot have it either
    owned: np.ndarray  # [unit]: counts
    max_squads: int

    def against(self, enemies: Armies, weights: np.ndarray, terrains: np.ndarray) -> "CounterProblem":
        return replace(self, enemies=enemies, weights=weights, terrains=terrains)

    def battles(self, model: BattleModel, armies: Armies) -> Battles:
        """Each of the `armies` against each enemy."""
        return self.setting.battles(model, armies[:, None], self.enemies, self.terrains)

    def queries_per_army(self, model: BattleModel) -> int:
        seats = 2 if model.odds.has_seats and self.setting.seat == ANY_SEAT else 1
        is_open = (self.terrains < 0) & (self.setting.terrain < 0)
        return seats * int(np.where(is_open, model.odds.n_terrains, 1).sum())


def best_armies(model: BattleModel, problem: CounterProblem, top: int) -> pd.DataFrame:
    """The `top` armies by the low end of the model's interval, among armies like the log's.

    No two of them have the same set of units.
    """
    buyable, rng = _buyable_units(problem), np.random.default_rng(0)
    units = _searched_units(model, problem, buyable)
    # The search works on vectors of counts of these units.
    buyable, limits = buyable[units], replace(problem, costs=problem.costs[units], owned=problem.owned[units])
    population = int(np.clip(MAX_QUERIES / problem.queries_per_army(model), MIN_POPULATION, MAX_POPULATION))
    # The first generation has each unit alone, and mixes from the log.
    logged = Armies.of(model.examples).flattened().vectors(units) * limits.costs
    spending = np.concatenate([np.eye(len(units)), logged[rng.permutation(len(logged))[:population]]])
    armies, fitness = np.zeros((0, len(units))), np.zeros(0)
    for _ in range(GENERATIONS):
        new = _unseen(_buy(limits, spending * buyable, buyable, rng), armies)
        armies = np.concatenate([armies, new])
        fitness = np.concatenate([fitness, _fitness(model, problem, Armies.from_vectors(new, units))])
        parents = armies[_fittest(armies, fitness, PARENTS)] - limits.owned
        spending = _mutate(parents * limits.costs, buyable, population, rng)
    return answer_table(model, problem, Armies.from_vectors(armies[_fittest(armies, fitness, top)], units))


def _searched_units(model: BattleModel, problem: CounterProblem, buyable: np.ndarray) -> np.ndarray:
    units = np.flatnonzero(buyable)
    if len(units) > MAX_SEARCHED_UNITS:
        alone = win_rates(model, problem, Armies.squads(units, problem.budget // problem.costs[units]), (0,))[0]
        units = units[np.argsort(-alone, kind="stable")[:MAX_SEARCHED_UNITS]]
    return np.union1d(units, np.flatnonzero(problem.owned))


def _buyable_units(problem: CounterProblem) -> np.ndarray:
    """[unit]: whether one can be added within the limits. It raises if no army at all is within them."""
    buyable, owned_squads = problem.allowed & (problem.costs <= problem.budget), np.count_nonzero(problem.owned)
    if owned_squads == problem.max_squads:
        buyable &= problem.owned > 0
    if owned_squads and not buyable.any():
        log.warning("Nothing can be bought within the budget, the allowed units and the limit on squads.")
    if owned_squads > problem.max_squads:
        raise UserError(
            f"{argument('own')}: it has more than the {problem.max_squads} squads allowed. "
            f"Raise {argument('max_squads')}."
        )
    if not owned_squads and not buyable.any():
        cheapest = problem.costs[problem.allowed].min(initial=np.inf)
        raise UserError(
            f"{argument('budget')}: {problem.budget:g} buys no allowed unit; the cheapest costs {cheapest:g}."
        )
    return buyable


def _buy(problem: CounterProblem, spending: np.ndarray, buyable: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[army, unit]: the owned units, plus whole units bought in the proportions of `spending`."""
    costs = problem.costs
    spending = np.where(spending.any(axis=1, keepdims=True), spending, buyable * rng.random(spending.shape))
    # Within the limit on squads, owned units come first, and then those with the most spending.
    priority = np.where(problem.owned > 0, np.inf, spending)
    rank = np.argsort(np.argsort(-priority, axis=1, kind="stable"), axis=1)
    spending = spending * (rank < problem.max_squads)
    counts = np.floor(problem.budget * spending / np.maximum(spending.sum(1, keepdims=True), 1e-12) / costs + 1e-9)
    for unit in np.argsort(-costs):  # spend what rounding left over, on the dearest units first
        left_over = np.maximum(problem.budget - counts @ costs, 0)
        counts[:, unit] += (spending[:, unit] > 0) * np.floor(left_over / costs[unit] + 1e-9)
    return counts + problem.owned


def _mutate(parents: np.ndarray, buyable: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The spending of `count` children of random parents."""
    spending = parents[rng.integers(len(parents), size=count)]
    spending = spending * np.exp(rng.normal(0, MUTATION_SD, spending.shape))
    spending *= rng.random(spending.shape) > DROP_CHANCE
    if buyable.any():
        added = (rng.random(count) < ADD_CHANCE) * rng.uniform(*ADDED_SPENDING, count) * (spending.sum(1) + 1e-9)
        spending[np.arange(count), rng.choice(np.flatnonzero(buyable), count)] += added
    return spending


def _unseen(armies: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The distinct `armies` that are not in `seen`."""
    first = np.unique(np.concatenate([seen, armies]), axis=0, return_index=True)[1]
    return armies[first[first >= len(seen)] - len(seen)]


def win_rates(
    model: BattleModel, problem: CounterProblem, armies: Armies, deviations: tuple[float, ...] = (0, -Z, Z)
) -> np.ndarray:
    """[deviation, army]: the weighted mean over the enemies. By default the estimate and its interval's two ends."""
    chances = model.odds.chances(problem.battles(model, armies), deviations)
    return chances.reshape(len(deviations), len(armies), len(problem.weights)) @ problem.weights / problem.weights.sum()


def _fitness(model: BattleModel, problem: CounterProblem, armies: Armies) -> np.ndarray:
    """The interval's low end, or the mean if the model has no interval. Less 1 for an army unlike the log's."""
    mean, low, _ = win_rates(model, problem, armies)
    unfamiliar = model.odds.roster.coverage.unfamiliar(problem.setting.battles(model, armies, armies))[:, 0]
    return np.where(np.isnan(low), mean, low) - unfamiliar


def _fittest(armies: np.ndarray, fitness: np.ndarray, count: int) -> np.ndarray:
    """The position of the best army of each set of units, best first. Unfamiliar ones count only if all are."""
    order = np.argsort(-fitness, kind="stable")
    if fitness.max() >= 0:
        order = order[fitness[order] >= 0]
    first_of_each_set = np.unique(armies[order] > 0, axis=0, return_index=True)[1]
    return order[np.sort(first_of_each_set)[:count]]


def answer_table(model: BattleModel, problem: CounterProblem, armies: Armies) -> pd.DataFrame:
    """What `counter` says of these `armies`."""
    mean, low, high = win_rates(model, problem, armies)
    owned = Armies(np.arange(len(problem.owned)), problem.owned)
    return pd.DataFrame(
        {
            "army": army_texts(armies.units, armies.counts, model.vocabulary),
            "cost": armies.total(problem.costs) - owned.total(problem.costs),
            "win_rate": mean,
            "low": low,
            "high": high,
            "outside_data": model.odds.outside(problem.battles(model, armies)).reshape(len(armies), -1).any(1),
        }
    )
