"""What a capability model is fitted to: measured cells, tags, and each scenario's scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.core.errors import UserError, listing, suggest
from mgce_ray.core.progress import log
from mgce_ray.core.scores import BASE, CELL
from mgce_ray.embedding.parameters import embed_parameters

MIN_STRATEGIES = 3
OVERALL = "overall"
_MEASURES = ["score", "stderr", "episodes", "freedom"]
_SCALE = ["low", "high", "declared", "lower_is_better"]


@dataclass(frozen=True)
class Evidence:
    base: str
    strategies: list[str]
    capabilities: list[str]
    scale: pd.DataFrame  # by scenario: low, high, declared, lower_is_better
    tags: np.ndarray  # the paper's Q: [scenario, capability]
    features: np.ndarray  # [scenario, feature]
    cells: pd.DataFrame  # every environment's, with strategy number i and scenario number j
    column: str  # the one that the scores were read from
    scopes: dict[str, list[str]] = field(default_factory=dict)  # the scenarios of shifts that have only some

    @property
    def scenarios(self) -> list[str]:
        return list(self.scale.index)

    @property
    def environments(self) -> list[str]:
        return list(dict.fromkeys([self.base, *self.cells["environment"], *self.scopes]))

    def cells_in(self, environment: str) -> pd.DataFrame:
        return self.cells[self.cells["environment"] == environment]

    def span(self, j: np.ndarray) -> np.ndarray:
        """The score that one normalised unit is worth; negative where lower is better."""
        low, high, _, flipped = self.scale[_SCALE].to_numpy(float)[j].T
        # Where all scored the same there is no range, and the score's own size stands in for one.
        return np.where(high > low, high - low, np.maximum(np.abs(low), 1)) * (1 - 2 * flipped)

    def normalised(self, scores: np.ndarray, j: np.ndarray) -> np.ndarray:
        """0 at the worse bound and 1 at the better."""
        return 0.5 + (scores - self._middle(j)) / self.span(j)

    def in_units(self, normalised: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self._middle(j) + (normalised - 0.5) * self.span(j)

    def informative(self) -> np.ndarray:
        """Per scenario, whether any two strategies scored differently."""
        return self.cells_in(self.base).groupby("j")["score"].nunique().to_numpy() > 1

    def standard_errors(self, cells: pd.DataFrame) -> pd.DataFrame:
        """`stderr` and `freedom`. A cell without its own borrows from its scenario's base cells, or else all."""
        base = self.cells_in(self.base).dropna(subset="stderr")
        variance = (base["stderr"] / self.span(base["j"].to_numpy())) ** 2 * base["episodes"]
        pooled = cells["j"].map(variance.groupby(base["j"]).mean()).fillna(variance.mean())
        freedom = cells["j"].map(base.groupby("j")["freedom"].sum()).fillna(base["freedom"].sum())
        borrowed = np.sqrt(pooled / cells["episodes"]) * np.abs(self.span(cells["j"].to_numpy()))
        # A few equal values do not show that there is no noise.
        own = cells["stderr"].notna() & ((cells["stderr"] > 0) | (cells["freedom"] >= 10))
        return cells.assign(stderr=cells["stderr"].where(own, borrowed), freedom=cells["freedom"].where(own, freedom))

    def numbered(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Check cells against the vocabulary and the declared bounds, and number them."""
        source = cells.attrs.get("source", "the scores")
        numbers = {}
        for letter, column, known in (("i", "strategy", self.strategies), ("j", "scenario", self.scenarios)):
            numbers[letter] = pd.Index(known).get_indexer(cells[column])
            for name in cells[column][numbers[letter] < 0].head(1):
                raise UserError(
                    f"{source}: the {column} {name!r} has no score in {self.base!r}. {suggest(name, known)}"
                )
        cells = cells[[*CELL, *_MEASURES]].assign(**numbers)
        outside = np.abs(self.normalised(cells["score"].to_numpy(), numbers["j"]) - 0.5) > 0.5 + 1e-9
        for cell in cells[outside & self.scale["declared"].to_numpy()[numbers["j"]]].head(1).itertuples():
            low, high = self.scale.loc[cell.scenario, ["low", "high"]]
            raise UserError(
                f"{source}: {cell.strategy!r} scores {cell.score:g} in {cell.scenario!r} ({cell.environment}), "
                f"outside the declared bounds {low:g} to {high:g}. Widen the bounds or correct the score."
            )
        return cells.reset_index(drop=True)

    def with_shifts(self, cells: pd.DataFrame) -> "Evidence":
        """These cells in place of all that is known of their environments."""
        kept = self.cells[~self.cells["environment"].isin(cells["environment"])]
        return replace(self, cells=pd.concat([kept, self.numbered(cells)], ignore_index=True))

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        names = {"strategies": self.strategies, "scenarios": self.scenarios, "capabilities": self.capabilities}
        details = {
            "vocabulary": names | {"environments": self.environments},
            "scopes": self.scopes,
            "score_column": self.column,
            "bounds": self.scale.to_dict("list"),
        }
        arrays = {f"cells.{column}": self.cells[column].to_numpy() for column in ["i", "j", *_MEASURES]}
        arrays["cells.environment"] = pd.Index(self.environments).get_indexer(self.cells["environment"])
        return details, arrays | {"tags": self.tags, "features": self.features}

    @classmethod
    def from_stored(cls, details: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Evidence":
        names = details["vocabulary"]
        cells = pd.DataFrame(
            {
                "strategy": pd.Index(names["strategies"])[arrays["cells.i"]],
                "scenario": pd.Index(names["scenarios"])[arrays["cells.j"]],
                "environment": pd.Index(names["environments"])[arrays["cells.environment"]],
            }
            | {column: arrays[f"cells.{column}"] for column in [*_MEASURES, "i", "j"]}
        )
        scale = pd.DataFrame(details["bounds"], index=names["scenarios"])
        base, tags, features = names["environments"][0], arrays["tags"], arrays["features"]
        return cls(
            base,
            names["strategies"],
            names["capabilities"],
            scale,
            tags,
            features,
            cells,
            details["score_column"],
            details["scopes"],
        )

    def _middle(self, j: np.ndarray) -> np.ndarray:
        return (self.scale["low"].to_numpy()[j] + self.scale["high"].to_numpy()[j]) / 2


def gather_evidence(
    cells: pd.DataFrame,
    tags: pd.DataFrame | None = None,
    base: str | None = None,
    bounds: Sequence[float] | None = None,
    lower_is_better: bool = False,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
) -> Evidence:
    """`cells` and `tags` are as `read_scores` and `read_tags` return them; `parameters` are by scenario."""
    source = cells.attrs["source"]
    base = _base_environment(cells, base, source)
    # Sorted, so that the order of a table's rows never moves a result.
    own = cells[cells["environment"] == base].sort_values(["scenario", "strategy"])
    strategies = sorted(own["strategy"].unique())
    if len(strategies) < MIN_STRATEGIES:
        raise UserError(
            f"{source}: {base!r} has only the strategies {listing(strategies)}. "
            f"Capabilities are relative, so a model needs at least {MIN_STRATEGIES}."
        )
    scale = _scale(own, bounds, lower_is_better, source)
    games = own.groupby("scenario")["game"].first()
    features = embed_parameters([(parameters or {}).get(name, {"game": games[name]}) for name in scale.index])
    capabilities, matrix = _tag_matrix(tags, list(scale.index))
    evidence = Evidence(base, strategies, capabilities, scale, matrix, features, own, cells.attrs["column"])
    evidence = replace(evidence, cells=evidence.numbered(own))
    return evidence.with_shifts(cells[cells["environment"] != base])


def _base_environment(cells: pd.DataFrame, named: str | None, source: str) -> str:
    environments = list(cells["environment"].unique())
    if named is not None and named not in environments:
        raise UserError(f"{source}: there is no environment {named!r}. {suggest(named, environments)}")
    if named is None and len(environments) > 1 and BASE not in environments:
        raise UserError(
            f"{source}: it has the environments {listing(environments)}, and none is called {BASE!r}. "
            "Say which is the unshifted one with --environment."
        )
    return named or (BASE if BASE in environments else environments[0])


def _scale(cells: pd.DataFrame, bounds: Sequence[float] | None, lower_is_better: bool, source: str) -> pd.DataFrame:
    if bounds is not None and not (len(bounds) == 2 and np.isfinite(bounds).all() and bounds[0] < bounds[1]):
        raise UserError(f"--bounds {listing(bounds)}: give two numbers, the lower first.")
    by_scenario = cells.groupby("scenario")
    low, high = (by_scenario["scale_low"].first(), by_scenario["scale_high"].first()) if bounds is None else bounds
    scale = pd.DataFrame({"low": low, "high": high}, index=by_scenario.size().index, dtype=float)
    scale["declared"] = scale.notna().any(axis=1)
    for scenario in scale.index[scale["declared"] & ~(scale["low"] < scale["high"])][:1]:
        raise UserError(f"{source}: for {scenario!r}, give both scale_low and a greater scale_high, or neither.")
    scale["lower_is_better"] = (by_scenario["lower_is_better"].first() == 1) | lower_is_better
    return scale.fillna({"low": by_scenario["score"].min(), "high": by_scenario["score"].max()})


def _tag_matrix(tags: pd.DataFrame | None, scenarios: list[str]) -> tuple[list[str], np.ndarray]:
    if tags is None:
        log.warning("No scenario has capability tags, so there is a single capability, %r.", OVERALL)
        return [OVERALL], np.ones((len(scenarios), 1), bool)
    source, known = tags.attrs["source"], tags["scenario"].isin(scenarios)
    if not known.any():
        name = tags["scenario"].iloc[0]
        raise UserError(f"{source}: none of its scenarios has a score, {name!r} for one. {suggest(name, scenarios)}")
    matrix = pd.crosstab(tags["scenario"][known], tags["capability"][known]).reindex(scenarios, fill_value=0)
    if untagged := list(matrix.index[matrix.sum(axis=1) == 0]):
        log.warning("%s has no tag for %s, which count a little towards every capability.", source, listing(untagged))
    if not known.all():
        log.warning("%s tags %s, which have no score.", source, listing(tags["scenario"][~known].unique()))
    return list(matrix.columns), matrix.to_numpy() > 0
