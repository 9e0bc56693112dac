"""What a capability model is fitted to: measured cells, tags, and each scenario's scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.capability.strategy_overlap import drifts, linked_groups
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.embedding.features import PARAMETERS, scenario_features
from mgce_ray.tables.scenario_descriptions import ScenarioDescription
from mgce_ray.tables.score_tables import CELL, base_environment

MIN_STRATEGIES = 3
UNCOUNTED_EPISODES = 200  # what a table that does not say is taken to rest on
MAX_TABLE = 10_000_000
OVERALL = "overall"
_MEASURES = ["score", "stderr", "episodes", "freedom", "paired"]
_SCALE = ["low", "high", "declared", "lower_is_better"]


@dataclass(frozen=True)
class ScoreDataset:
    base: str
    strategies: list[str]
    capabilities: list[str]
    scale: pd.DataFrame  # by scenario: low, high, declared, lower_is_better
    tags: np.ndarray  # the paper's Q: [scenario, capability]
    about: pd.DataFrame  # by scenario: family, game, parameters, and by environment those overridden
    modalities: list[str]
    features: dict[str, np.ndarray]  # [scenario, modality, feature], for the base and the shifts that have their own
    runs: (
        np.ndarray
    )  # [run, 4]: strategy number, scenario number, run number and score, of base cells with several runs
    cells: pd.DataFrame  # every environment's, with strategy number i and scenario number j
    column: str  # the one that the scores were read from
    scopes: dict[str, list[str]] = field(default_factory=dict)  # the scenarios of shifts that have only some

    @cached_property
    def scenarios(self) -> list[str]:
        return list(self.scale.index)

    @cached_property
    def scenario_numbers(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.scenarios)}

    @property
    def environments(self) -> list[str]:
        return list(dict.fromkeys([self.base, *self.cells["environment"], *self.scopes]))

    def cells_in(self, environment: str) -> pd.DataFrame:
        return self._by_environment.get(environment, self.cells[:0])

    @cached_property
    def _by_environment(self) -> dict[Any, pd.DataFrame]:
        return dict(iter(self.cells.groupby("environment")))

    @cached_property
    def episodes(self) -> int:
        """Of a typical base cell."""
        return int(self.cells_in(self.base)["episodes"].median())

    def span(self, j: np.ndarray | slice) -> np.ndarray:
        """The score that one normalised unit is worth; negative where lower is better."""
        return self._spans[j]

    @cached_property
    def _spans(self) -> np.ndarray:
        low, high, _, flipped = self.scale[_SCALE].to_numpy(float).T
        # Where all scored the same there is no range, and the score's own size stands in for one.
        return np.where(high > low, high - low, np.maximum(np.abs(low), 1)) * (1 - 2 * flipped)

    def normalised(self, scores: np.ndarray, j: np.ndarray) -> np.ndarray:
        """0 at the worse bound and 1 at the better."""
        return 0.5 + (scores - self._middles[j]) / self.span(j)

    def in_units(self, normalised: np.ndarray | float, j: np.ndarray) -> np.ndarray:
        return self._middles[j] + (normalised - 0.5) * self.span(j)

    def clipped(self, normalised: np.ndarray, j: np.ndarray | slice) -> np.ndarray:
        """Within the bounds, where they were declared."""
        return np.where(self.declared[j], normalised.clip(0, 1), normalised)

    @cached_property
    def declared(self) -> np.ndarray:
        return self.scale["declared"].to_numpy()

    def wanted(self, environment: str) -> np.ndarray:
        """[strategy, scenario]: the cells that the environment has."""
        scenarios = self.scale.index.isin(self.scopes.get(environment, self.scenarios))
        return np.tile(scenarios, (len(self.strategies), 1))

    @cached_property
    def groups(self) -> np.ndarray:
        return linked_groups(*self.cells_in(self.base)[["i", "j"]].to_numpy().T)

    @cached_property
    def drifts(self) -> list[np.ndarray]:
        return drifts(*self.cells_in(self.base)[["i", "j"]].to_numpy().T)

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

    @cached_property
    def run_errors(self) -> np.ndarray:
        """By strategy, normalised: the error that all its cells share, because a run can be good or bad everywhere."""
        i, j, run = self.runs[:, :3].T.astype(int)
        runs = pd.DataFrame({"i": i, "j": j, "run": run, "y": self.normalised(self.runs[:, 3], j)})
        runs["y"] -= runs.groupby(["i", "j"])["y"].transform("mean")
        each = runs.groupby(["i", "run"])["y"].agg(["mean", "sem"]).dropna()
        excess = (each["mean"] ** 2 - each["sem"] ** 2).groupby("i").agg(["sum", "size"]).query("size > 1")
        # A few runs hardly show their own spread, so the other strategies' count for four more.
        pooled = excess["sum"].sum() / max((excess["size"] - 1).sum(), 1)
        variance = ((excess["sum"] + 4 * pooled) / (excess["size"] + 3) / excess["size"]).clip(lower=0)
        return np.sqrt(variance.reindex(range(len(self.strategies)), fill_value=0).to_numpy(float))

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
        cells = cells[[*CELL, *_MEASURES]].assign(**numbers).reset_index(drop=True)
        self.check_bounds(cells, numbers["j"], source)
        return cells

    def check_bounds(self, cells: Any, j: np.ndarray, source: str) -> None:
        """`cells` has a strategy and a score for each scenario number."""
        scores = np.asarray(cells["score"])
        for n in np.flatnonzero(self.declared[j] & (np.abs(self.normalised(scores, j) - 0.5) > 0.5 + 1e-9))[:1]:
            low, high = self.scale.iloc[j[n]][["low", "high"]]
            raise UserError(
                f"{source}: {np.asarray(cells['strategy'], object)[n]!r} scores {scores[n]:g} in "
                f"{self.scenarios[j[n]]!r}, outside the declared bounds {low:g} to {high:g}. "
                "Widen the bounds or correct the score."
            )

    def with_shifts(self, cells: pd.DataFrame) -> "ScoreDataset":
        """These cells in place of all that is known of their environments."""
        if not cells.attrs["counted"]:  # a bare score is taken to be measured as well as the base ones
            cells = cells.assign(episodes=self.episodes)
        kept = self.cells[~self.cells["environment"].isin(cells["environment"])]
        return replace(self, cells=pd.concat([kept, self.numbered(cells)], ignore_index=True))

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        names = {"strategies": self.strategies, "scenarios": self.scenarios, "capabilities": self.capabilities}
        details = {
            "vocabulary": names | {"environments": self.environments},
            "scopes": self.scopes,
            "score_column": self.column,
            "bounds": self.scale.to_dict("list"),
            "about": self.about.to_dict("list"),
            "modalities": self.modalities,
            "embedded": list(self.features),
        }
        arrays = {f"cells.{column}": self.cells[column].to_numpy() for column in ["i", "j", *_MEASURES]}
        arrays["cells.environment"] = pd.Index(self.environments).get_indexer(self.cells["environment"])
        return details, arrays | {"tags": self.tags, "runs": self.runs, "features": np.stack([*self.features.values()])}

    @classmethod
    def from_stored(cls, details: dict[str, Any], arrays: dict[str, np.ndarray]) -> "ScoreDataset":
        names = details["vocabulary"]
        cells = pd.DataFrame(
            {
                "strategy": pd.Index(names["strategies"])[arrays["cells.i"]],
                "scenario": pd.Index(names["scenarios"])[arrays["cells.j"]],
                "environment": pd.Index(names["environments"])[arrays["cells.environment"]],
            }
            | {column: arrays[f"cells.{column}"] for column in [*_MEASURES, "i", "j"]}
        )
        scale, about = (pd.DataFrame(details[key], index=names["scenarios"]) for key in ("bounds", "about"))
        features = dict(zip(details["embedded"], arrays["features"], strict=True))
        return cls(
            names["environments"][0], names["strategies"], names["capabilities"], scale, arrays["tags"], about,
            details["modalities"], features, arrays["runs"], cells, details["score_column"], details["scopes"],
        )  # fmt: skip

    @cached_property
    def _middles(self) -> np.ndarray:
        return (self.scale["low"].to_numpy() + self.scale["high"].to_numpy()) / 2


def build_dataset(
    cells: pd.DataFrame,
    tags: pd.DataFrame | None = None,
    base: str | None = None,
    bounds: Sequence[float] | None = None,
    lower_is_better: bool = False,
    descriptions: Sequence[ScenarioDescription] = (),
    modalities: Sequence[str] = (PARAMETERS,),
) -> ScoreDataset:
    """`cells` and `tags` are as `read_scores` and `read_tags` return them."""
    source = cells.attrs["source"]
    base = base_environment(cells, base, source)
    if not cells.attrs["counted"]:
        cells = cells.assign(episodes=UNCOUNTED_EPISODES)
    # Sorted, so that the order of a table's rows never moves a result.
    own = cells[cells["environment"] == base].sort_values(["scenario", "strategy"])
    strategies = sorted(own["strategy"].unique())
    if len(strategies) < MIN_STRATEGIES:
        raise UserError(
            f"{source}: {base!r} has only the strategies {listing(strategies)}. "
            f"Capabilities are relative, so a model needs at least {MIN_STRATEGIES}."
        )
    scale = _scale(own, bounds, lower_is_better, source)
    if len(strategies) * len(scale) > MAX_TABLE:
        raise UserError(f"{source}: strategies × scenarios is over the limit of {MAX_TABLE:,}. Fit a part of it.")
    about, features, scopes = _described(own.groupby("scenario")["game"].first(), base, descriptions, modalities)
    capabilities, matrix = _tag_matrix(tags, list(scale.index))
    dataset = ScoreDataset(
        base, strategies, capabilities, scale, matrix, about, list(modalities), features, np.zeros((0, 4)), own,
        cells.attrs["column"], scopes,
    )  # fmt: skip
    numbered = dataset.numbered(own)
    several = numbered[["i", "j"]].assign(runs=own["runs"].to_numpy()).dropna()
    owners = several[["i", "j"]].to_numpy(float).repeat([len(runs) for runs in several["runs"]], 0)
    runs = np.hstack([owners, np.vstack([np.zeros((0, 2)), *several["runs"]])])
    return replace(dataset, cells=numbered, runs=runs).with_shifts(cells[cells["environment"] != base])


def _described(
    games: pd.Series, base: str, descriptions: Sequence[ScenarioDescription], modalities: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, np.ndarray], dict[str, list[str]]]:
    """What each scenario is, its features by environment, and the scenarios of each shift that has descriptions."""
    found: dict[str, dict[str, ScenarioDescription]] = {base: {}}
    for description in descriptions:
        if description.scenario in games.index:
            found.setdefault(description.environment or base, {})[description.scenario] = description
    for name in games.index.difference(list(found[base]))[: bool(descriptions)]:
        raise UserError(f"the scenarios table has no row for {name!r} in {base!r}. Add one.")
    own = [found[base].get(name, ScenarioDescription(name, None, {})) for name in games.index]
    own = [replace(p, parameters={"game": game} | p.parameters) for p, game in zip(own, games, strict=True)]
    everyone = own + [shift.get(p.scenario, p) for name, shift in found.items() if name != base for p in own]
    features = np.split(scenario_features(everyone, len(own), modalities), len(found))
    about = pd.DataFrame(
        {
            "family": games.index.str.replace(r"(?<=.)[/_\-. ]?\d+$", "", regex=True),  # the name without its number
            "game": [str(description.parameters["game"]) for description in own],
            "parameters": [description.parameters for description in own],
            "overridden": [{name: _changed(p, shift.get(p.scenario, p)) for name, shift in found.items()} for p in own],
        },
        index=games.index,
    )
    scopes = {name: list(shift) for name, shift in found.items() if name != base}
    return about, dict(zip(found, features, strict=True)), scopes


def _changed(before: ScenarioDescription, after: ScenarioDescription) -> list[str]:
    return [name for name, value in after.parameters.items() if before.parameters.get(name) != value]


def _scale(cells: pd.DataFrame, bounds: Sequence[float] | None, lower_is_better: bool, source: str) -> pd.DataFrame:
    if bounds is not None and not (len(bounds) == 2 and np.isfinite(bounds).all() and bounds[0] < bounds[1]):
        raise UserError(f"{argument('bounds')} {listing(bounds)}: give two numbers, the lower first.")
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
