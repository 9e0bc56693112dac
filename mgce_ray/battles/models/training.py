"""Learning a model's log odds from a log, and testing them on battles that they did not learn from.

There are two candidates: the effects model alone, and a blend of predictors with the effects model as its correction.
The default takes the blend only if that predicts new matchups better, by a standard error.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.blend import Blend, Member
from mgce_ray.battles.models.catalog import DEFAULT, SQUARE_LAW, Plan, new_predictor, plan_members
from mgce_ray.battles.models.effects import Design, Prior
from mgce_ray.battles.models.folds import has_rematches, is_varied, matchups, random_folds
from mgce_ray.battles.models.log_odds import LogOdds
from mgce_ray.battles.models.metrics import losses
from mgce_ray.battles.models.predictor import PredictorConfig
from mgce_ray.battles.models.stacking import blend_weights, out_of_fold_logits, train_members
from mgce_ray.battles.models.terms import SIDE, Scales, side_terms, unit_terms
from mgce_ray.common.hashing import derive_seed
from mgce_ray.fitting.fit_loop import Fitter

# Prior medians of a term's spread in log odds. They matter only where the log says little about the term.
MAIN_TERMS = ("unit", "share", "numbers", "statistics")
MAIN_SPREAD, SIDE_SPREAD, MINOR_SPREAD, CORRECTION_SPREAD = 0.5, 0.3, 0.1, 0.03
# Only rematches can tell a battle's luck from the networks' own error. Without them, the two are taken to be equally
# large, and the luck of a logistic model has this standard deviation in log odds.
UNEXPLAINED_SD = np.pi / 3**0.5
MAX_TUNING_BATTLES = 60_000
MAX_SQUAD_PAIRS = 30_000_000  # in the battles that the effects learn from: about a gigabyte
EDGE_FALSE_ALARMS = 0.01  # the share of logs with no edge for a side in which one is found


class HeldOut(NamedTuple):
    """Battles, with log odds from a model that did not learn from them, and from one that knows nothing of units."""

    battles: Battles
    logits: np.ndarray
    without_units: np.ndarray


def side_has_edge(battles: Battles, scales: Scales) -> bool:
    """Whether one seat wins more than its armies explain, overall or on a terrain. A marker unit explains its own."""
    if not battles.seat.any():
        return False
    design = Design.of(battles, scales, ["unit", "numbers"])
    chance = expit(design.in_sample(Prior(dict.fromkeys(design.names, 2 * MAIN_SPREAD))))
    excess = np.bincount(battles.terrain, battles.seat * (battles.outcome - chance))
    variance = np.bincount(battles.terrain, battles.seat**2 * chance * (1 - chance))
    scores = np.append(excess, excess.sum()) / np.sqrt(np.append(variance, variance.sum()) + 1e-9)
    tests = len(scores) if len(excess) > 1 else 1
    return bool(np.abs(scores).max() > ndtri(1 - EDGE_FALSE_ALARMS / 2 / tests))


def train(
    blank: LogOdds, battles: Battles, name: str, config: PredictorConfig, has_edge: bool, fitter: Fitter, seed: int
) -> tuple[LogOdds, HeldOut]:
    """Fit the model `name` to `battles`. `blank` has all but the blend and the effects."""
    matchup = matchups(battles)
    plan = plan_members(name, len(battles), config, has_squads=blank.has_squads, is_varied=is_varied(matchup))
    fold = matchup % plan.folds if is_varied(matchup) else random_folds(len(battles), plan.folds, seed)
    predictors = [new_predictor(member.name, config, derive_seed(seed, n)) for n, member in enumerate(plan.members)]
    train_members(predictors, battles, [np.flatnonzero(fold != m.held_out_fold) for m in plan.members], fitter, seed)

    rows = _affordable(battles, seed)
    battles, matchup, fold = battles[rows], matchup[rows], np.where(np.isin(fold, plan.held_out), fold, -1)[rows]
    names = unit_terms(battles, has_squads=blank.has_squads, has_features=bool(config.features.size))
    design = Design.of(battles, blank.scales(), names + side_terms(battles, has_edge=has_edge))
    trial = _Trial(blank, battles, design, fold, seed)

    alone = trial.effects_alone(config, is_main=not plan.members)
    chosen = alone
    if plan.members:
        members = [
            Member(member.name, predictor, 1.0) for member, predictor in zip(plan.members, predictors, strict=True)
        ]
        blended = trial.corrected_blend(Blend(members, len(plan.held_out)), plan, alone, corrects_units=name == DEFAULT)
        if name != DEFAULT or _is_better(blended.logits, alone.logits, battles.outcome, matchup):
            chosen = blended
    on_rematches = has_rematches(matchup)
    return trial.final(chosen, alone, on_rematches), trial.held_out(chosen, on_rematches)


class _Candidate(NamedTuple):
    blend: Blend
    estimate: np.ndarray  # the blend's, for the log's battles
    prior: Prior
    design: Design  # its offset is the blend's log odds, from other folds where a battle is held out
    logits: np.ndarray  # of held-out battles, from other folds; NaN for the rest


@dataclass(frozen=True)
class _Trial:
    """Fits candidates to one log. A battle whose `fold` is negative is never held out."""

    blank: LogOdds
    battles: Battles
    design: Design
    fold: np.ndarray
    seed: int

    def effects_alone(self, config: PredictorConfig, is_main: bool) -> _Candidate:
        """A log of equal budgets never shows that more units are better, so squads start from the square law."""
        blend = Blend([Member(SQUARE_LAW, new_predictor(SQUARE_LAW, config, 0), 1.0)] * self.blank.has_squads)
        estimate = blend.estimate(blend.member_logits(self.battles, self.blank.roster))
        medians = {name: MAIN_SPREAD if name in MAIN_TERMS else MINOR_SPREAD for name in self.design.names}
        rows = np.random.default_rng(self.seed).permutation(len(self.fold))[:MAX_TUNING_BATTLES]
        return self._candidate(blend, estimate, estimate[:, 0], medians, np.sort(rows) if is_main else self.fold >= 0)

    def corrected_blend(self, unweighted: Blend, plan: Plan, alone: _Candidate, corrects_units: bool) -> _Candidate:
        """Unless it `corrects_units`, the effects add only the seat's terms, and the members speak for themselves."""
        member_logits, held = unweighted.member_logits(self.battles, self.blank.roster), self.fold >= 0
        by_name = out_of_fold_logits(plan, member_logits[:, held], self.fold[held])
        seat_logits = self.design.in_sample(alone.prior.of_the_seat())[held]
        weights, held_logits = blend_weights(plan, by_name, seat_logits, self.battles.outcome[held])
        blend = unweighted.weighted(weights, member_logits)
        estimate = blend.estimate(member_logits)
        offset = estimate[:, 0].copy()
        offset[held] = held_logits
        medians = dict.fromkeys(self.design.names if corrects_units else (), CORRECTION_SPREAD)
        return self._candidate(blend, estimate, offset, medians, held)

    def final(self, chosen: _Candidate, alone: _Candidate, on_rematches: bool) -> LogOdds:
        """The log leaves each term at least as uncertain as it does in the effects model `alone`.

        Members that see only statistics share what they learn among pairs, so there it holds only for single units.
        """
        design, members = self.design.with_offset(chosen.estimate[:, 0]), len(chosen.blend.members)
        is_by_name = any(not member.predictor.needs_statistics for member in chosen.blend.members)
        least = alone.prior if is_by_name else Prior({"unit": alone.prior.spreads.get("unit", 0)})
        effects = design.fitted(chosen.prior, self.seed, members, chosen.estimate[:, 1:], least)
        if self.blank.has_squads and chosen is not alone and not on_rematches:
            effects = replace(effects, sd={**effects.sd, "matchup": UNEXPLAINED_SD})
        return replace(self.blank, blend=chosen.blend, effects=effects)

    def held_out(self, chosen: _Candidate, on_rematches: bool) -> HeldOut:
        """Where armies meet again and again, the model is tested on rematches too."""
        held, fold, logits = self.fold >= 0, self.fold, chosen.logits
        if on_rematches:
            fold = np.where(held, random_folds(len(fold), 5, self.seed), -1)
            logits = chosen.design.out_of_fold(chosen.prior, fold)
        without_units = self.design.out_of_fold(chosen.prior.of_the_seat(), fold)
        return HeldOut(self.battles[held], logits[held], without_units[held])

    def _candidate(
        self, blend: Blend, estimate: np.ndarray, offset: np.ndarray, medians: dict[str, float], rows: np.ndarray
    ) -> _Candidate:
        design = self.design.with_offset(offset)
        medians = medians | {name: SIDE_SPREAD for name in design.names if name.startswith(SIDE)}
        prior = design.of_rows(rows).tuned(medians, self.seed)
        return _Candidate(blend, estimate, prior, design, design.out_of_fold(prior, self.fold))


def _affordable(battles: Battles, seed: int) -> np.ndarray | slice:
    """The rows that the effects learn from."""
    pairs = np.square(np.count_nonzero(battles.counts, axis=(1, 2))).sum() / 2
    if pairs <= MAX_SQUAD_PAIRS:
        return slice(None)
    return np.flatnonzero(np.random.default_rng(seed).random(len(battles)) < MAX_SQUAD_PAIRS / pairs)


def _is_better(logits: np.ndarray, other: np.ndarray, outcome: np.ndarray, matchup: np.ndarray) -> bool:
    """Whether the held-out `logits` beat the `other` by a standard error. Rematches count as one observation."""
    held = ~np.isnan(logits)
    gain = losses(other[held], outcome[held]) - losses(logits[held], outcome[held])
    return bool(gain.sum() > np.linalg.norm(np.bincount(matchup[held], gain - gain.mean())))
