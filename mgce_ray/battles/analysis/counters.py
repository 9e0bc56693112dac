"""The best armies against given enemies for a budget, by evolutionary search."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.army_vectors import army_vectors, pair_armies, to_squads
from mgce_ray.battles.army_text import army_texts
from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.intervals import Z
from mgce_ray.common.log import log

GENERATIONS, PARENTS = 5, 40
MIN_POPULATION, MAX_POPULATION = 100, 600
MAX_QUERIES = 30_000  # battles in a generation; many enemies or terrains shrink the population
# A child scales each squad's spending by a log-normal factor, and may drop squads and add one.
MUTATION_SD, DROP_CHANCE, ADD_CHANCE = 0.5, 0.15, 0.6
ADDED_SPENDING = (0.05, 0.7)  # relative to that on the other squads


@dataclass(frozen=True)
class CounterProblem:
    """The enemies to beat, and the limits on the army."""

    enemies: np.ndarray  # [enemy, unit]
    weights: np.ndarray  # [enemy]
    terrains: np.ndarray  # [enemy]
    costs: np.ndarray  # [unit]
    budget: float  # for new units
    allowed: np.ndarray  # [unit]: whether it may be bought
    owned: np.ndarray  # [unit]: counts
    max_squads: int


def best_armies(model: BattleModel, problem: CounterProblem, top: int) -> pd.DataFrame:
    """The `top` armies by the low end of the model's interval, among armies like the log's.

    No two of them have the same set of units.
    """
    buyable, rng = _buyable_units(problem), np.random.default_rng(0)
    queries_per_army = np.where(problem.terrains < 0, model.config.n_terrains, 1).sum()
    population = int(np.clip(MAX_QUERIES / queries_per_army, MIN_POPULATION, MAX_POPULATION))
    # The first generation has each unit alone, and mixes from the log.
    logged = army_vectors(model.examples).reshape(-1, len(buyable)) * problem.costs
    spending = np.concatenate([np.eye(len(buyable)), logged[rng.permutation(len(logged))[:population]]])
    armies, fitness = np.zeros((0, len(buyable))), np.zeros(0)
    for _ in range(GENERATIONS):
        new = _unseen(_buy(problem, spending * buyable, buyable, rng), armies)
        armies, fitness = np.concatenate([armies, new]), np.concatenate([fitness, _fitness(model, problem, new)])
        parents = armies[_fittest(armies, fitness, PARENTS)] - problem.owned
        spending = _mutate(parents * problem.costs, buyable, population, rng)
    return _table(model, problem, armies[_fittest(armies, fitness, top)])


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
        cheapest = problem.costs[problem.allowed].min()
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


def _against_enemies(model: BattleModel, problem: CounterProblem, armies: np.ndarray) -> Battles:
    return pair_armies(model, armies[:, None], problem.enemies[None], problem.terrains)


def _win_rates(model: BattleModel, problem: CounterProblem, battles: Battles) -> np.ndarray:
    """[mean or low or high, army]: the weighted mean over the enemies."""
    chances = model.win_chances(battles, (0, -Z, Z)).reshape(3, -1, len(problem.weights))
    return chances @ problem.weights / problem.weights.sum()


def _fitness(model: BattleModel, problem: CounterProblem, armies: np.ndarray) -> np.ndarray:
    """The interval's low end, or the mean if the model has no interval. Less 1 for an army unlike the log's."""
    battles = _against_enemies(model, problem, armies)
    mean, low, _ = _win_rates(model, problem, battles)
    unfamiliar = model.config.coverage.unfamiliar(battles[:: len(problem.weights)])[:, 0]
    return np.where(np.isnan(low), mean, low) - unfamiliar


def _fittest(armies: np.ndarray, fitness: np.ndarray, count: int) -> np.ndarray:
    """The position of the best army of each set of units, best first. Unfamiliar ones count only if all are."""
    order = np.argsort(-fitness, kind="stable")
    if fitness.max() >= 0:
        order = order[fitness[order] >= 0]
    first_of_each_set = np.unique(armies[order] > 0, axis=0, return_index=True)[1]
    return order[np.sort(first_of_each_set)[:count]]


def _table(model: BattleModel, problem: CounterProblem, armies: np.ndarray) -> pd.DataFrame:
    battles = _against_enemies(model, problem, armies)
    mean, low, high = _win_rates(model, problem, battles)
    return pd.DataFrame(
        {
            "army": army_texts(*to_squads(armies), model.vocabulary),
            "cost": (armies - problem.owned) @ problem.costs,
            "win_rate": mean,
            "low": low,
            "high": high,
            "outside_data": model.config.coverage.outside(battles).reshape(len(armies), -1).any(axis=1),
        }
    )
