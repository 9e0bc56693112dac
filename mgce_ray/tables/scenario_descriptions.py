"""What is known of a scenario besides its scores: its parameters, its rules in words, and a picture."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.common.storage import locate
from mgce_ray.tables.delimited_text import NUMBER
from mgce_ray.tables.table_files import MISSING, TableSource, read_table

_NOT_PARAMETERS = ("scenario", "environment", "description", "image")
_TEXT_COLUMNS = ["game", "family", "like"]
LABELS = ("game", "scored_by", "family", "like")  # kept among the parameters, though they set nothing in a game
UNNAMED_FAMILY = "all scenarios"


@dataclass(frozen=True)
class ScenarioDescription:
    scenario: str
    environment: str | None  # None for the unshifted one
    parameters: dict[str, Any]
    description: str | None = None
    image: bytes | None = None
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # by modality


def read_descriptions(source: TableSource, images: bool = False) -> list[ScenarioDescription]:
    """A scenarios table. Its `image` paths are relative to the table, and are read only on request."""
    table = read_table(source, ["scenario"], "scenarios")
    names = table.names("scenario")
    keys = table.cells[[column for column in ("scenario", "environment") if column in table]]
    table.reject(keys.duplicated(), "scenario", "appears twice. Keep one row for it.")
    values = table.cells.drop(columns=list(_NOT_PARAMETERS), errors="ignore").astype(object)
    for column in values.columns.difference(_TEXT_COLUMNS):
        numeric = values[column].str.fullmatch(r"[+-]?[\d.,]+")
        if numeric.any() and (numeric | values[column].str.lower().isin(MISSING) | values[column].str.match("#")).all():
            values[column] = table.numbers(column).astype(object)
    folder = locate(".") if isinstance(source, pd.DataFrame) else locate(source).parent
    descriptions = []
    for name, row, typed in zip(names, table.cells.to_dict("records"), values.to_dict("index").values(), strict=True):
        parameters = {
            key: value if key in _TEXT_COLUMNS else _parameter_value(value)
            for key, value in typed.items()
            if value != "" and not pd.isna(value)
        }
        image = (folder / row["image"]).read_bytes() if images and row.get("image") else None
        environment, rules = row.get("environment") or None, row.get("description") or None
        descriptions.append(ScenarioDescription(name, environment, parameters, rules, image))
    return descriptions


def scenario_families(parameters: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Each scenario's family, given each one's parameters. Two games never share one: each adds its name to it."""
    keys = {name: (family_of(name, values), values.get("game", "")) for name, values in parameters.items()}
    games = Counter(family for family, _ in set(keys.values()))
    return {
        name: f"{family} ({game})" if games[family] > 1 and game else family for name, (family, game) in keys.items()
    }


def family_of(scenario: str, parameters: Mapping[str, Any]) -> str:
    """Its `family` column, or else what precedes the number in `family/N`, which is how a study names variants.

    Failing both, a table's scenarios are variants of their game. One with neither game nor parameters stands alone.
    """
    if "family" in parameters:
        return str(parameters["family"])
    if variant := re.fullmatch(r"(.+)/\d+", scenario):
        return variant[1]
    if "scored_by" in parameters:  # a study's scenario that has no variants
        return scenario
    return str(parameters.get("game") or (UNNAMED_FAMILY if set(parameters) - set(LABELS) else scenario))


def description_table(descriptions: list[ScenarioDescription]) -> pd.DataFrame:
    rows = [
        {"scenario": d.scenario, "environment": d.environment} | plain_parameters(d.parameters) for d in descriptions
    ]
    return pd.DataFrame(rows, dtype=object)


def plain_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """As a table would give them back: numbers as floats, and all else as text."""
    return {
        f"params.{key}" if key.lower() in (*_NOT_PARAMETERS, "family") else key.lower(): _parameter_value(value)
        for key, value in parameters.items()
        if value is not None
    }


def _parameter_value(value: Any) -> float | str:
    if not isinstance(value, str):
        value = json.dumps(value, default=str)
    if re.fullmatch(NUMBER, value) and np.isfinite(float(value)):
        return float(value)
    return value.lower() if value.lower() in ("true", "false") else value
