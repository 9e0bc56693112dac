"""Adapting a model to a patch, from a few battles under the new rules.

The old log odds are the starting point. In a log of squads each changed unit first gets a factor on its counts, since
most of a patch makes a unit worth more or fewer of its old self. Then a new effects model learns the rest, with wide
priors on the terms that involve a changed unit and narrow ones on the others.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtri

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.effects import Design, Prior
from mgce_ray.battles.models.folds import random_folds
from mgce_ray.battles.models.log_odds import LogOdds, Patch
from mgce_ray.battles.models.sparse_regression import Regression
from mgce_ray.battles.models.terms import CHANGED, SIDE, unit_terms
from mgce_ray.battles.models.training import HeldOut
from mgce_ray.battles.models.unit_changes import squad_slopes
from mgce_ray.common.hashing import derive_seed

LOG_FACTOR_SD = 0.4  # of the prior on a changed unit's factor, so that a half or a double is nothing unusual
FACTOR_ROUNDS, FACTOR_BATTLES = 4, 2000  # Gauss-Newton steps, and the most battles that they use
# Prior medians of the spreads, in log odds. Where nobody said what changed, any unit may have moved a little.
CHANGED_SPREADS = {"unit": 0.5, "share": 0.5, "allies": 0.2, "enemies": 0.3, "unit by terrain": 0.2}
UNCHANGED_SPREAD, UNKNOWN_SPREAD = 0.03, 0.1
FALSE_CHANGES = 0.1  # the chance of taking any unit for changed, if none was
MAX_FOUND = 30
CROSS_FIT_BATTLES, FOLDS = 2000, 5  # in a larger log one fold is held out


def patch_terms(odds: LogOdds, battles: Battles) -> dict[str, float]:
    """The terms that involve a changed unit, with their prior spreads."""
    names = unit_terms(battles, has_squads=odds.has_squads, has_features=False)
    return {CHANGED + name: spread for name, spread in CHANGED_SPREADS.items() if name in names}


def adapt(odds: LogOdds, battles: Battles, changed: np.ndarray, finds_more: bool, seed: int) -> tuple[LogOdds, HeldOut]:
    """The model after a patch of the `changed` units, and its cross-validation. `finds_more` looks for others too."""
    seed = derive_seed(seed, "patch", len(odds.patches))
    adapted = partial(_adapted, odds, known=changed, finds_more=finds_more, seed=seed)
    battles = replace(battles, seat=battles.seat * odds.has_seats)
    fold, logits = random_folds(len(battles), FOLDS, seed), np.full((2, len(battles)), np.nan)
    # In a mirror match the units cancel, which leaves what the seat and the context say.
    mirrors = replace(battles, units=battles.units[:, [0, 0]], counts=battles.counts[:, [0, 0]])
    for number in range(FOLDS if len(battles) <= CROSS_FIT_BATTLES else 1):
        from_others = adapted(battles[fold != number])
        logits[:, fold == number] = [from_others.logits(asked[fold == number]) for asked in (battles, mirrors)]
    held = ~np.isnan(logits[0])
    return adapted(battles), HeldOut(battles[held], *logits[:, held])


def _adapted(odds: LogOdds, battles: Battles, known: np.ndarray, finds_more: bool, seed: int) -> LogOdds:
    sample = battles[np.random.default_rng(seed).permutation(len(battles))[:FACTOR_BATTLES]]
    changed = np.union1d(known, _find_changed(odds, sample if odds.has_squads else battles)) if finds_more else known
    # The patch's own deviations take over from the guess that statistics gave.
    error = np.where(np.isin(np.arange(len(odds.roster.names)), changed), 0, odds.roster.error)
    odds = replace(odds, roster=replace(odds.roster, error=error))
    if odds.has_squads and len(changed):
        odds = _with_factors(odds, sample, changed)
    others = [*unit_terms(battles, has_squads=odds.has_squads, has_features=False), SIDE]
    of_changed = patch_terms(odds, battles) if len(changed) else {}
    medians = dict.fromkeys(others, UNKNOWN_SPREAD if finds_more else UNCHANGED_SPREAD) | of_changed
    estimate = np.nan_to_num(odds.estimate(battles))
    design = Design.of(battles, odds.scales(changed), list(medians), needs_repeats=False).with_offset(estimate[:, 0])
    # The factors have taken up the main effect, so its spread would come out too small for the intervals.
    least = {name: 4 * spread for name, spread in of_changed.items() if name in (f"{CHANGED}unit", f"{CHANGED}share")}
    effects = design.fitted(design.tuned(medians, seed), seed, len(odds.blend.members), estimate[:, 1:], Prior(least))
    return replace(odds, patches=(*odds.patches, Patch(effects, changed)))


def _with_factors(odds: LogOdds, battles: Battles, changed: np.ndarray) -> LogOdds:
    start, log_factors = odds.roster.scale, np.zeros(len(changed))
    for _ in range(FACTOR_ROUNDS):
        slopes = _unit_slopes(odds, battles)[:, changed]
        offset = odds.logits(battles) - slopes @ log_factors
        linearised = Regression(slopes, np.zeros(len(changed), int), battles.outcome, offset)
        step = linearised.mode(np.full(len(changed), LOG_FACTOR_SD), log_factors) - log_factors
        log_factors, scale = log_factors + step.clip(-LOG_FACTOR_SD, LOG_FACTOR_SD), start.copy()
        scale[changed] *= np.exp(log_factors)
        odds = replace(odds, roster=replace(odds.roster, scale=scale))
    return odds


def _find_changed(odds: LogOdds, battles: Battles) -> np.ndarray:
    """Forward selection: the unit whose battles surprise the model most, for as long as chance cannot explain it."""
    slopes, old_logits = _unit_slopes(odds, battles), odds.logits(battles)
    found, logits = list[int](), old_logits
    while len(found) < MAX_FOUND:
        chance = expit(logits)
        # The larger of two variances, so that a single upset in a sure battle is no evidence.
        variance = np.maximum(
            *(slopes.power(2).T @ v for v in (chance * (1 - chance), (battles.outcome - chance) ** 2))
        )
        scores = np.abs(slopes.T @ (battles.outcome - chance)) / np.sqrt(variance + 1e-9)
        scores[found] = 0
        if scores.max() < ndtri(1 - FALSE_CHANGES / 2 / len(scores)):
            break
        found.append(int(scores.argmax()))
        regression = Regression(slopes[:, found], np.zeros(len(found), int), battles.outcome, old_logits)
        logits = regression.logits(regression.mode(np.ones(len(found))))
    return np.sort(np.array(found, int))


def _unit_slopes(odds: LogOdds, battles: Battles) -> sparse.csr_array:
    """[battle, unit]: how the log odds move with a unit's strength."""
    slopes = squad_slopes(odds, battles) if odds.has_squads else battles.counts * [[1], [-1]]
    rows = np.arange(len(battles)).repeat(slopes[0].size)
    shape = len(battles), len(odds.roster.names)
    return sparse.csr_array((slopes.ravel().astype(np.float32), (rows, battles.units.ravel())), shape)
