"""The score against each parameter that varies among a family's variants."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from mgce_ray.statistics.means import clipped, mean_table
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.tables.numbers_as_text import rounded
from mgce_ray.tables.scenario_descriptions import LABELS, scenario_families

MIN_BINNED = 24  # variants; fewer are shown one by one
BINS, SURFACE_BINS, VARIANTS_IN_BIN = 8, 5, 6


class Sweep(NamedTuple):
    """A family's variants in one environment."""

    family: str
    environment: str
    values: pd.DataFrame  # by scenario, the parameters that vary
    rows: pd.DataFrame  # the measured ones

    @property
    def is_controlled(self) -> bool:
        """Whether one parameter varies, or several on a full grid. Otherwise the others confound each one's effect."""
        counts = self.values.value_counts(dropna=False)
        return len(self.values.columns) == 1 or (
            len(counts) == self.values.nunique(dropna=False).prod() and counts.nunique() == 1
        )

    @property
    def has_curves(self) -> bool:
        """Whether its points may be joined: it is controlled, or has enough variants for the others to average out."""
        return self.is_controlled or len(self.values) >= MIN_BINNED

    def rows_along(self, *parameters: str) -> pd.DataFrame:
        """The rows, with these parameters' values as the columns `at NAME`."""
        values = self.values[list(parameters)].dropna()
        if self.has_curves and not self.is_controlled:
            bins = (len(values) / VARIANTS_IN_BIN) ** (1 / len(parameters))
            values = values.apply(_binned, bins=min(round(bins), BINS if len(parameters) == 1 else SURFACE_BINS))
        values = values.add_prefix("at ")
        rows = self.rows.join(values, on="scenario", how="inner")
        if not self.is_controlled:
            return rows
        # A point that lacks some of its variants would be a mean over other values than its neighbours are.
        at = list(values.columns)
        wanted, present = (rows.groupby(keys)["scenario"].transform("nunique") for keys in (at, [*at, "strategy"]))
        return rows[present == wanted]

    def means(self, scores: RunScores, *parameters: str) -> pd.DataFrame:
        """By strategy and by the values of these parameters, as `at NAME`, the mean over the other parameters."""
        keys = ["strategy", *(f"at {name}" for name in parameters)]
        scale = scores.scale.loc[self.rows["scenario"].unique()]
        table = mean_table(self.rows_along(*parameters), keys, scores.confidence).sort_values(keys, ignore_index=True)
        return clipped(table, scale["low"].min(), scale["high"].max()) if scale["declared"].all() else table


def sweeps(scores: RunScores, environment: str | None = None) -> Iterator[Sweep]:
    """Those in which a parameter varies; by default in every environment."""
    described: dict[str, dict[str, dict]] = defaultdict(dict)
    for description in scores.descriptions:
        described[description.environment or scores.base][description.scenario] = description.parameters
    measured = scores.rows[~scores.rows["predicted"]]
    for name, rows in measured.groupby("environment", sort=False):
        if environment not in (None, name):
            continue
        parameters = described[scores.base] | described[str(name)]
        families = scenario_families(parameters)
        for family, of_family in rows.groupby(rows["scenario"].map(families)):
            values = pd.DataFrame.from_dict({s: parameters[s] for s in of_family["scenario"].unique()}, orient="index")
            values = values.fillna({name: 1.0 for name in values if name.startswith("scale.")})
            values = values.drop(columns=list(LABELS), errors="ignore").loc[:, lambda table: table.nunique() > 1]
            if len(values.columns):
                values = values.apply(
                    lambda column: column.map(value_text, "ignore") if column.dtype == object else column
                )
                yield Sweep(str(family), str(name), values, of_family)


def parameter_curves(scores: RunScores, environment: str | None = None) -> pd.DataFrame:
    """A row per family, environment, parameter, value and strategy, with the mean score in its own units."""
    tables = [
        sweep.means(scores, name)
        .rename(columns={f"at {name}": "value"})
        .assign(family=sweep.family, environment=sweep.environment, parameter=name)
        for sweep in sweeps(scores, environment)
        for name in sweep.values
    ]
    columns = ["family", "environment", "parameter", "value", "strategy", "score", "low", "high", "runs"]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)


def axis_name(parameter: str) -> str:
    """As in `model.body_mass ×`, for `scale.model.body_mass`."""
    return re.sub(r"^(scale|set|perturb|params|wrappers)\.", "", parameter) + " ×" * parameter.startswith("scale.")


def value_name(parameter: str, value: object, is_short: bool = False) -> str:
    """As in `model.body_mass × 1.4` or `action_delay = 2`; or in short `× 1.4` and `2`."""
    if parameter.startswith("scale."):
        return f"{'×' if is_short else axis_name(parameter)} {value_text(value)}"
    return value_text(value) if is_short else f"{axis_name(parameter)} = {value_text(value)}"


def scenario_names(scores: RunScores) -> dict[str, str]:
    """For each variant of the base environment, its family and the values that set it apart."""
    names = {}
    for sweep in sweeps(scores, scores.base):
        for scenario, values in sweep.values.iterrows():
            shown = ", ".join(value_name(str(name), value) for name, value in values.dropna().head(2).items())
            names[str(scenario)] = f"{sweep.family}: {shown}"
    repeats = pd.Series(names, dtype="str").duplicated(keep=False)
    return {scenario: f"{name} ({scenario})" if repeats[scenario] else name for scenario, name in names.items()}


def value_text(value: object) -> str:
    """A number as it was typed; but a drawn one, which has many digits, is rounded."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:g}" if float(f"{value:g}") == value and abs(value) < 1e6 else rounded(value)


def _binned(values: pd.Series, bins: int) -> pd.Series:
    """Each drawn value becomes the mean of its bin."""
    if not pd.api.types.is_numeric_dtype(values) or values.nunique() <= max(bins, len(values) / VARIANTS_IN_BIN):
        return values
    return values.groupby(pd.qcut(values, max(bins, 2), duplicates="drop")).transform("mean")
