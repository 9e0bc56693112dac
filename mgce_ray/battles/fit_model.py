"""From a log to a battle model: afresh, or by adapting a model to a patch."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.patch_changes import patch_changes
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.battle_arrays import ANY_TERRAIN, Battles
from mgce_ray.battles.draft_rules import draft_rules
from mgce_ray.battles.logs import Log
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.blend import Blend
from mgce_ray.battles.models.data_coverage import DataCoverage, count_matrix, pick_rates
from mgce_ray.battles.models.folds import canonical_order
from mgce_ray.battles.models.log_odds import LogOdds
from mgce_ray.battles.models.margins import MarginModel
from mgce_ray.battles.models.metrics import as_logged, beats_chance, evaluate, reliability
from mgce_ray.battles.models.patching import adapt
from mgce_ray.battles.models.predictor import PredictorConfig
from mgce_ray.battles.models.roster import Roster
from mgce_ray.battles.models.terms import context_knots
from mgce_ray.battles.models.training import HeldOut, side_has_edge, train
from mgce_ray.battles.models.unit_changes import changed_units
from mgce_ray.battles.models.unit_statistics import UnitStatistics
from mgce_ray.battles.units import units_for
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.hashing import digest
from mgce_ray.fitting.fit_loop import Fitter, fit_here

MIN_BATTLES, MIN_PATCH_BATTLES = 50, 10  # ten and two in each of five folds
MAX_UNIT_TYPES, MAX_TERRAINS = 20_000, 100
EXAMPLES = 1000  # battles of the log that the model keeps, as typical armies for explanations and searches
MAX_MARGIN_BATTLES = 60_000


def check_log(battles: Battles, source: str, fewest: int = MIN_BATTLES) -> None:
    """Refuse a log with too many names, or under the `fewest` battles."""
    for count, what, limit in (
        (len(battles.vocabulary.units), "unit types", MAX_UNIT_TYPES),
        (len(battles.vocabulary.terrains), "terrains", MAX_TERRAINS),
    ):
        if count > limit:
            raise UserError(f"{source}: {count:,} {what} is over the limit of {limit:,}. Merge the rare ones.")
    if (fought := int(battles.contested().sum())) < fewest:
        raise UserError(f"{source}: {fought} battles of two armies are too few to learn from. Give {fewest} or more.")


def fit_log(
    log: Log, name: str, units: pd.DataFrame | None = None, fitter: Fitter = fit_here, seed: int = 0
) -> BattleModel:
    """As `fit_battles`, with the `log`'s layout and margins."""
    model = fit_battles(log.battles, name, units, fitter, seed)
    rows = np.sort(np.random.default_rng(seed).permutation(len(log.battles))[:MAX_MARGIN_BATTLES])
    margins = None
    if log.margins.notna().any(axis=None):
        battles = replace(log.battles[rows], seat=log.battles.seat[rows] * model.odds.has_seats)
        logits, values = model.odds.logits(battles), model.config.coverage.unit_value
        margins = MarginModel.fit(battles, logits, log.margins.iloc[rows], values, seed)
    return replace(model, layout=log.layout, margins=margins)


def fit_battles(
    battles: Battles, name: str, units: pd.DataFrame | None = None, fitter: Fitter = fit_here, seed: int = 0
) -> BattleModel:
    """The model `name`. The table of `units` has a row for each unit of the `battles`, and perhaps for others."""
    logged, battles, vocabulary = len(battles), _in_canonical_order(battles[battles.contested()]), battles.vocabulary
    fought = None if units is None else units_for(units, vocabulary.units)
    coverage, statistics = DataCoverage.of(battles), UnitStatistics.of(fought)
    config = PredictorConfig(vocabulary, coverage, fought, statistics, context_knots(battles))
    roster = Roster.as_fought(list(vocabulary.units), fought, statistics, coverage)
    blank = LogOdds(Blend([]), None, roster, config.knots, config.n_terrains, battles.has_squads(), has_seats=True)
    has_edge = side_has_edge(battles, blank.scales())
    # The context may favour a seat even if neither has an edge on the whole, as a lead in skill does.
    if not (has_edge or (vocabulary.context and battles.seat.any())):
        blank, battles = replace(blank, has_seats=False), _in_canonical_order(replace(battles, seat=0 * battles.seat))
    odds, held_out = train(blank, battles, name, config, has_edge, fitter, seed)
    model = BattleModel(
        name=name,
        config=config,
        odds=odds,
        examples=battles[np.random.default_rng(0).permutation(len(battles))[:EXAMPLES]],
        data_hash=_hash(battles),
        battles=logged,
        draft=draft_rules(battles),
        **_validation(held_out),
    )
    return model if units is None or len(units) == len(vocabulary.units) else model.with_units(units)


def fit_patch(
    before: BattleModel, patched: BattleModel, log: Battles | None, named: list[str] | None, seed: int = 0
) -> BattleModel:
    """A model after a patch, with its `changes`.

    Args:
        before: the model before the patch.
        patched: the same, with the patch's units table if there is one.
        log: battles under the new rules, in a vocabulary of their own. None for a patch of costs alone.
        named: units that the patch changed, besides those whose statistics differ. If there are none of either,
            they are looked for in the battles.
        seed: of the fit.
    """
    after, changed = patched, np.zeros(0, int)
    if log is not None:
        is_told = bool(named) or len(changed_units(before.odds.roster, patched.odds.roster)) > 0
        after = _with_unlisted_units(patched, log)
        battles = _in_vocabulary_of(after, log[log.contested()])
        changed = changed_units(before.odds.roster, after.odds.roster)
        changed = np.union1d(changed, np.flatnonzero(np.isin(after.vocabulary.units, named or [])))
        odds, held_out = adapt(_having_fought(after.odds, battles), battles, changed, not is_told, seed)
        figures = _validation(held_out)
        figures["has_signal"] |= before.has_signal
        after = replace(after, odds=odds, data_hash=digest(before.data_hash, _hash(battles)), **figures)
    changes = patch_changes(before, after, changed)
    return replace(after, changes=changes.astype(object).where(changes.notna(), None).to_dict("records"))


def _in_canonical_order(battles: Battles) -> Battles:
    is_swapped, order = canonical_order(battles)
    return battles.swapped(is_swapped)[order]


def _hash(battles: Battles) -> str:
    return digest(asdict(battles.vocabulary), *(array.tobytes() for array in battles.arrays().values()))


def _validation(held_out: HeldOut) -> dict[str, Any]:
    battles, logits, without_units = held_out
    bins = reliability(*as_logged(logits, battles))
    return {
        "validation": evaluate(logits, battles),
        "reliability": bins.assign(battles=bins["battles"] / 2).to_dict("records"),
        "has_signal": beats_chance(logits, without_units, battles.outcome),
    }


def _with_unlisted_units(model: BattleModel, log: Battles) -> BattleModel:
    """A patch may bring in units. A model that knows statistics needs theirs."""
    new = pd.Index(log.vocabulary.units, name="unit").difference(model.vocabulary.units)
    if len(new) and model.odds.roster.statistics.columns:
        raise UserError(
            f"the log has the unit {new[0]!r}, which the model does not know. If it is new, give its statistics with "
            f"{argument('units')}. {suggest(new[0], model.vocabulary.units)}"
        )
    return model.with_units(pd.DataFrame(index=new)) if len(new) else model


def _in_vocabulary_of(model: BattleModel, log: Battles) -> Battles:
    known, terrains = model.vocabulary, []
    for name in log.vocabulary.terrains:
        if name and name not in known.terrains:
            remedy = suggest(name, filter(None, known.terrains))
            raise UserError(f"the log has the terrain {name!r}, which the model does not know. {remedy}")
        terrains.append(known.terrains.index(name) if name in known.terrains else ANY_TERRAIN)
    armies = Armies(pd.Index(known.units).get_indexer(log.vocabulary.units)[log.units], log.counts).tidy()
    terrain = np.array(terrains)[log.terrain]
    return replace(log, vocabulary=known, units=armies.units, counts=armies.counts, terrain=terrain)


def _having_fought(odds: LogOdds, battles: Battles) -> LogOdds:
    """With the squads and picks of these `battles` among those that the model has seen."""
    coverage = odds.roster.coverage
    coverage = replace(
        coverage,
        largest_squad=np.maximum(coverage.largest_squad, count_matrix(battles).max(0).toarray()),
        pick_rate=np.where(coverage.largest_squad > 0, coverage.pick_rate, pick_rates(battles)),
    )
    return replace(odds, roster=replace(odds.roster, coverage=coverage))
