"""Which battles to fight in order to learn a patch.

Candidates are battles of the log with a changed unit put in, and resized to be close. Of those it takes, one at a time,
the battle whose result is expected to say most about the terms that the patch may move: a greedy D-optimal design.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from mgce_ray.battles.analysis.pick_swaps import swap_in
from mgce_ray.battles.armies import Armies, pair_armies
from mgce_ray.battles.battle_arrays import SEAT_A, Battles
from mgce_ray.battles.draft_rules import marker_units
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.effects import Design, Prior
from mgce_ray.battles.models.patching import LOG_FACTOR_SD, patch_terms

CANDIDATES_PER_BATTLE, MIN_CANDIDATES = 4, 1000
MAX_CHOSEN = 2000  # at once; a larger plan joins several, since each step looks at every candidate
SHARES = (0.2, 1.0)  # of its army's value, that the changed unit takes
MAX_LOG_RESIZE, BISECTIONS = 1.0, 7
# Where the new balance lies is not known, so battles are spread around the expected one, by this share of the prior.
SPREAD = 0.5


def planned_battles(model: BattleModel, changed: np.ndarray, count: int, seed: int) -> Battles:
    """`count` battles from which to learn what became of the `changed` units, the most useful first."""
    rng, parts = np.random.default_rng(seed), []
    for start in range(0, count, MAX_CHOSEN):
        wanted = min(count - start, MAX_CHOSEN)
        candidates = _candidates(model, changed, max(CANDIDATES_PER_BATTLE * wanted, MIN_CANDIDATES), rng)
        parts.append(candidates[_most_informative(model, candidates, changed, wanted, rng)])
    width = max(part.units.shape[2] for part in parts)
    units, counts = (
        np.concatenate([np.pad(array, [(0, 0), (0, 0), (0, width - array.shape[2])]) for array in arrays])
        for arrays in zip(*((part.units, part.counts) for part in parts), strict=True)
    )
    battles = Battles.of(model.vocabulary, units, counts, np.concatenate([part.terrain for part in parts]))
    return replace(battles.swapped(np.arange(count) % 2 == 1), seat=battles.seat)  # the unit plays both seats


def _candidates(model: BattleModel, changed: np.ndarray, count: int, rng: np.random.Generator) -> Battles:
    examples, coverage = model.examples[model.examples.contested()], model.odds.roster.coverage
    battles = examples[rng.integers(len(examples), size=count)].swapped(rng.random(count) < 0.5)
    hosts, enemies, unit = Armies.of(battles)[:, 0], Armies.of(battles)[:, 1], rng.choice(changed, count)

    def against_enemies(armies: Armies) -> Battles:
        return pair_armies(model.vocabulary, armies, enemies, battles.terrain, SEAT_A)

    if not model.odds.has_squads:
        is_pick = (hosts.counts > 0) & ~marker_units(examples)[hosts.units]
        teams, is_legal = swap_in(model, unit, hosts, enemies, rng.random(is_pick.shape) * is_pick)
        return against_enemies(teams)[is_legal]
    value, share = hosts.total(coverage.unit_value), rng.uniform(*SHARES, count)
    squad = Armies.squads(unit, share * value / coverage.unit_value[unit])
    armies = hosts.scaled((1 - share[:, None]) * ~coverage.apart(unit[:, None], hosts.units)) + squad
    log_size, step = np.zeros(count), MAX_LOG_RESIZE / 2
    for _ in range(BISECTIONS):
        log_size -= step * np.sign(model.odds.logits(against_enemies(armies.scaled(np.exp(log_size)[:, None]))))
        step /= 2
    armies = armies.scaled(np.exp(log_size + SPREAD * LOG_FACTOR_SD * share * rng.standard_normal(count))[:, None])
    counts = armies.counts.round()
    counts[:, -1] = counts[:, -1].clip(min=1)
    is_small = counts.sum(1) <= examples.counts.sum(2).max()  # a larger army may not fit the game
    return against_enemies(Armies(armies.units, counts))[is_small]


def _most_informative(
    model: BattleModel, candidates: Battles, changed: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Rows of the `candidates`. One comes twice if it is still the best."""
    spreads = patch_terms(model.odds, candidates)
    design = Design.of(candidates, model.odds.scales(changed), list(spreads))
    deviations = design.prior_deviations(Prior(spreads), rng)
    chance = expit(model.odds.logits(candidates) / (2 if model.odds.has_squads else 1))  # the patch blurs those
    weighted, chosen = deviations * np.sqrt(chance * (1 - chance))[:, None], list[int]()
    for _ in range(count):
        information = np.einsum("bd,bd->b", weighted, weighted)
        information[chosen] *= 0.5  # a new battle also shows what no term foresees
        chosen.append(best := int(information.argmax()))
        seen, size = weighted[best].copy(), weighted[best] @ weighted[best]
        weighted -= np.outer(weighted @ seen, seen) / (1 + size + np.sqrt(1 + size))  # a square-root Kalman update
    return np.array(chosen)
