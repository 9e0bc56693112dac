"""The best armies for a budget."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.army_vectors import dense, matched, squads_of
from mgce_ray.battles.battle_arrays import army_texts
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.intervals import Z
from mgce_ray.common.log import log

ROUNDS, PARENTS = 5, 40
CANDIDATES = 600  # a round
MOST_FIGHTS = 30_000  # a round; with many enemies, fewer candidates


@dataclass(frozen=True)
class Request:
    """Arrays over the model's units."""

    enemies: np.ndarray  # [enemy, unit]
    weights: np.ndarray
    terrains: np.ndarray  # each enemy's, or −1 for any
    costs: np.ndarray
    budget: float  # for new units
    allowed: np.ndarray  # that may be bought
    owned: np.ndarray
    max_squads: int


def best_armies(model: BattleModel, request: Request, top: int) -> pd.DataFrame:
    """An evolutionary search on the low end of the model's interval, among armies like the log's.

    Each answer has another set of units.
    """
    affordable = request.allowed & (request.costs <= request.budget)
    if np.count_nonzero(request.owned) == request.max_squads:
        affordable &= request.owned > 0
    if request.owned.any() and not affordable.any():
        log.warning("Nothing can be bought within the budget, the allowed units and the limit on squads.")
    if np.count_nonzero(request.owned) > request.max_squads:
        raise UserError(
            f"{argument('own')}: it has more than the {request.max_squads} squads allowed. Raise {argument('max_squads')}."
        )
    if not (affordable.any() or request.owned.any()):
        cheapest = request.costs[request.allowed].min()
        raise UserError(
            f"{argument('budget')} {request.budget:g}: it buys no allowed unit; the cheapest costs {cheapest:g}."
        )
    rng, fights = np.random.default_rng(0), np.where(request.terrains < 0, model.setup.terrains, 1).sum()
    size = int(np.clip(MOST_FIGHTS / fights, 100, CANDIDATES))
    seeds = dense(model.examples).reshape(-1, len(affordable)) * request.costs
    shares = np.concatenate([np.eye(len(affordable)), seeds[rng.permutation(len(seeds))[:size]]])
    armies, merit = np.zeros((0, len(affordable))), np.zeros(0)
    for _ in range(ROUNDS):
        new = _unseen(_bought(request, shares * affordable, affordable, rng), armies)
        armies, merit = np.concatenate([armies, new]), np.concatenate([merit, _merit(model, request, new)])
        parents = armies[_leaders(armies, merit, PARENTS)] - request.owned
        shares = _mutated(parents * request.costs, affordable, size, rng)
    return _table(model, request, armies[_leaders(armies, merit, top)])


def _bought(request: Request, shares: np.ndarray, affordable: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole units for these shares of the budget, within the limit on squads, with what is left spent too."""
    costs, owned = request.costs, request.owned > 0
    shares = np.where(shares.any(axis=1, keepdims=True), shares, affordable * rng.random(shares.shape))
    rank = np.argsort(np.argsort(-np.where(owned, np.inf, shares), axis=1, kind="stable"), axis=1)
    shares = shares * (rank < request.max_squads)
    counts = np.floor(request.budget * shares / np.maximum(shares.sum(1, keepdims=True), 1e-12) / costs + 1e-9)
    for unit in np.argsort(-costs):
        counts[:, unit] += (shares[:, unit] > 0) * np.floor(
            np.maximum(request.budget - counts @ costs, 0) / costs[unit] + 1e-9
        )
    return counts + request.owned


def _mutated(parents: np.ndarray, affordable: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Each child shifts its parent's spending, and may drop a squad or add one."""
    shares = parents[rng.integers(len(parents), size=size)] * np.exp(rng.normal(0, 0.5, (size, len(affordable))))
    shares *= rng.random(shares.shape) > 0.15
    if affordable.any():
        added = (rng.random(size) < 0.6) * rng.uniform(0.05, 0.7, size) * (shares.sum(1) + 1e-9)
        shares[np.arange(size), rng.choice(np.flatnonzero(affordable), size)] += added
    return shares


def _unseen(armies: np.ndarray, seen: np.ndarray) -> np.ndarray:
    first = np.unique(np.concatenate([seen, armies]), axis=0, return_index=True)[1]
    return armies[first[first >= len(seen)] - len(seen)]


def _chances(model: BattleModel, request: Request, armies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[mean or low or high, army], over the enemies; and which armies are unlike the log's."""
    battles = matched(model, armies[:, None], request.enemies[None], request.terrains)
    chances = model.win_chances(battles, (0, -Z, Z)).reshape(3, len(armies), len(request.weights)) @ request.weights
    return chances / request.weights.sum(), model.setup.support.unfamiliar(battles[:: len(request.weights)])[:, 0]


def _merit(model: BattleModel, request: Request, armies: np.ndarray) -> np.ndarray:
    (mean, low, _), unfamiliar = _chances(model, request, armies)
    return np.where(np.isnan(low), mean, low) - unfamiliar


def _leaders(armies: np.ndarray, merit: np.ndarray, count: int) -> np.ndarray:
    """The best army of each set of units, best first. Unfamiliar ones count only if there is no other."""
    order = np.argsort(-merit, kind="stable")
    order = order[merit[order] >= 0] if merit.max() >= 0 else order
    return order[np.sort(np.unique(armies[order] > 0, axis=0, return_index=True)[1])[:count]]


def _table(model: BattleModel, request: Request, armies: np.ndarray) -> pd.DataFrame:
    (mean, low, high), _ = _chances(model, request, armies)
    outside = model.setup.support.outside(matched(model, armies[:, None], request.enemies[None], request.terrains))
    return pd.DataFrame(
        {
            "army": army_texts(*squads_of(armies), model.vocabulary),
            "cost": (armies - request.owned) @ request.costs,
            "win_rate": mean,
            "low": low,
            "high": high,
            "outside_data": outside.reshape(len(armies), -1).any(axis=1),
        }
    )
