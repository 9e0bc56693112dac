"""A battle model as a manifest's details and named arrays, in either format.

Format 1 had only a blend. Its models keep their predictions and their intervals.
"""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mgce_ray.battles.battle_arrays import ANY_SEAT, Battles, Vocabulary
from mgce_ray.battles.draft_rules import DraftRules, draft_rules
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.models.blend import Blend, Member
from mgce_ray.battles.models.catalog import DEFAULT, new_predictor
from mgce_ray.battles.models.data_coverage import DataCoverage, pick_rates
from mgce_ray.battles.models.effects import Effects
from mgce_ray.battles.models.log_odds import LogOdds, Patch
from mgce_ray.battles.models.margins import MarginModel
from mgce_ray.battles.models.metrics import SIGNAL_FALSE_ALARMS
from mgce_ray.battles.models.predictor import PredictorConfig
from mgce_ray.battles.models.roster import Roster
from mgce_ray.battles.models.unit_statistics import UnitStatistics
from mgce_ray.battles.units import STANDARD
from mgce_ray.fitting.model_folder import REMARKS, StoredModel

if TYPE_CHECKING:
    from mgce_ray.battles.models.battle_model import BattleModel

Arrays = dict[str, np.ndarray]
_PLAIN_FIELDS = ("data_hash", "battles", "validation", "reliability", "has_signal", "changes")
_ODDS_FIELDS = ("knots", "has_squads", "has_seats")
_ROSTER_ARRAYS = ("stand_in", "scale", "error")


def to_stored(model: "BattleModel") -> StoredModel:
    odds, roster = model.odds, model.odds.roster
    groups = {f"member{n}": member.predictor.weights() for n, member in enumerate(odds.blend.members)}
    groups |= {
        "support": model.config.coverage.to_arrays(),
        "coverage": roster.coverage.to_arrays(),
        "roster": {name: getattr(roster, name) for name in _ROSTER_ARRAYS},
        "examples": model.examples.arrays(),
        "effects": odds.effects.arrays() if odds.effects else {},
        "margins": model.margins.to_arrays() if model.margins else {},
    }
    groups |= {f"patch{n}": patch.effects.arrays() | {"changed": patch.changed} for n, patch in enumerate(odds.patches)}
    details = {
        "vocabulary": asdict(model.vocabulary),
        "members": [{"kind": m.predictor_name, "weight": m.weight, "scale": m.scale} for m in odds.blend.members],
        "folds": odds.blend.folds,
        "effects": odds.effects and odds.effects.sd,
        "patches": [patch.effects.sd for patch in odds.patches],
        "format_1_variance": None if np.isnan(odds.format_1_variance) else odds.format_1_variance,
        "units": None if roster.table is None else _table_details(roster.table),
        "statistics": asdict(roster.statistics),
        "draft": model.draft and asdict(model.draft),
        **{name: getattr(odds, name) for name in _ODDS_FIELDS},
        **{name: getattr(model, name) for name in _PLAIN_FIELDS},
        REMARKS: {"layout": asdict(model.layout)},
    }
    arrays = {f"{prefix}.{key}": array for prefix, group in groups.items() for key, array in group.items()}
    return StoredModel(model.name, details, arrays)


def stored_fields(stored: StoredModel) -> dict[str, Any]:
    """The fields of the `BattleModel` that was `stored`."""
    details, groups = stored.details, dict[str, Arrays]()
    for key, array in stored.arrays.items():
        groups.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = array
    if "effects" not in details:
        details, groups = _from_format_1(stored.model, details, groups)
    vocabulary, statistics = Vocabulary(**details["vocabulary"]), UnitStatistics(**details["statistics"])
    table = details["units"] and _table_from(details["units"], list(vocabulary.units))
    coverage = DataCoverage.from_arrays(groups["support"])
    fought = vocabulary.units[: len(coverage.mean_squad)]
    fought_table = None if table is None else table[: len(fought)]
    config = PredictorConfig(replace(vocabulary, units=fought), coverage, fought_table, statistics, details["knots"])
    members = [
        Member(
            row["kind"],
            new_predictor(row["kind"], config, 0).load(groups.get(f"member{n}", {})),
            row["weight"],
            row["scale"],
        )
        for n, row in enumerate(details["members"])
    ]
    odds = LogOdds(
        blend=Blend(members, details["folds"]),
        effects=None if details["effects"] is None else Effects(details["effects"], **groups["effects"]),
        roster=Roster(
            list(vocabulary.units), table, statistics, DataCoverage.from_arrays(groups["coverage"]), **groups["roster"]
        ),
        n_terrains=config.n_terrains,
        patches=tuple(_patch(sd, **groups[f"patch{n}"]) for n, sd in enumerate(details["patches"])),
        format_1_variance=details["format_1_variance"] or np.nan,
        **{name: details[name] for name in _ODDS_FIELDS},
    )
    return {
        "name": stored.model,
        "config": config,
        "odds": odds,
        "examples": Battles(vocabulary, **groups["examples"]),
        "draft": details["draft"] and DraftRules(**details["draft"]),
        "layout": LogFormat(**details.get(REMARKS, {}).get("layout", {})),
        "margins": MarginModel.from_arrays(groups["margins"]) if "margins" in groups else None,
        **{name: details[name] for name in _PLAIN_FIELDS},
    }


def _patch(sd: dict[str, float], changed: np.ndarray, keys: np.ndarray, table: np.ndarray) -> Patch:
    return Patch(Effects(sd, keys, table), changed)


def _table_details(table: pd.DataFrame) -> dict[str, Any]:
    cells = {column: table[column].astype(object).where(table[column].notna(), None).tolist() for column in table}
    return {"cells": cells, **{name: table.attrs[name] for name in ("key", "columns") if name in table.attrs}}


def _table_from(details: dict[str, Any], names: list[str]) -> pd.DataFrame:
    columns = {
        column: pd.array(cells, "str" if any(isinstance(cell, str) for cell in cells) else "float64")
        for column, cells in details["cells"].items()
    }
    table = pd.DataFrame(columns, pd.Index(names, name="unit"))
    table.attrs = {"source": "the model's units table", **{k: v for k, v in details.items() if k != "cells"}}
    return table


def _from_format_1(
    name: str, details: dict[str, Any], groups: dict[str, Arrays]
) -> tuple[dict[str, Any], dict[str, Arrays]]:
    vocabulary, old = Vocabulary(**details["vocabulary"]), groups["examples"]
    examples = Battles.of(vocabulary, old["units"], old["counts"], old["terrain"], ANY_SEAT)
    types, validation = len(vocabulary.units), details["validation"]
    table = pd.DataFrame(groups["units"])[STANDARD] if "units" in groups else None
    support = groups["support"] | {"common_place": np.arange(types), "pick_rate": pick_rates(examples)}
    rules = draft_rules(examples)
    added: dict[str, Any] = {
        "members": [row | {"scale": sum(m["weight"] for m in details["members"])} for row in details["members"]],
        "folds": 1,
        "effects": None,
        "patches": [],
        "format_1_variance": 4 * types / details["battles"] if name == DEFAULT else None,
        "units": None if table is None else _table_details(table),
        "statistics": asdict(UnitStatistics.of(table)),
        "draft": rules and asdict(rules),
        "knots": [],
        "has_squads": examples.has_squads(),
        "has_seats": False,
        # By chance, an AUC that counts each battle from both sides has a variance of 1 / (3 × battles).
        "has_signal": bool(
            (validation.get("auc", 0.5) - 0.5) * np.sqrt(1.5 * validation["battles"]) > ndtri(1 - SIGNAL_FALSE_ALARMS)
        ),
        "changes": None,
    }
    roster = dict(zip(_ROSTER_ARRAYS, (np.arange(types), np.ones(types), np.zeros(types)), strict=True))
    upgraded = {"support": support, "coverage": support, "roster": roster, "examples": examples.arrays() | old}
    return details | added, groups | upgraded
