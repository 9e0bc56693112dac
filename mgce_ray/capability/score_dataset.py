"""What a capability model is fitted to: measured cells, tags, and each scenario's scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.capability.dataset_from_tables import describe_scenarios, run_scores, tag_matrix
from mgce_ray.capability.score_noise import shared_run_errors, with_borrowed_errors
from mgce_ray.capability.strategy_overlap import drifts
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.embedding.features import PARAMETERS
from mgce_ray.statistics.run_scores import linked_groups
from mgce_ray.statistics.scales import score_scales, spans
from mgce_ray.tables.scenario_descriptions import ScenarioDescription
from mgce_ray.tables.score_tables import CELL, PAIRING, base_environment

MIN_STRATEGIES = 3  # capabilities are relative
UNCOUNTED_EPISODES = 200  # behind each score of a table that gives no counts, as in the bundled studies
MAX_TABLE = 10_000_000  # strategies × scenarios: the models keep several dense arrays of this size
_MEASURES = ["score", "stderr", "episodes", "freedom", *PAIRING]


@dataclass(frozen=True)
class ScoreDataset:
    """Throughout, `i` numbers the strategies and `j` the scenarios. `build_dataset` makes one from tables."""

    base: str  # the name of the unshifted environment
    strategies: list[str]
    capabilities: list[str]
    scale: pd.DataFrame  # by scenario: low, high, declared, lower_is_better
    tags: np.ndarray  # the paper's Q: [scenario, capability]
    scenario_info: pd.DataFrame  # by scenario: family, game, parameters, and which of them each shift has overridden
    modalities: list[str]
    features: dict[str, np.ndarray]  # [scenario, modality, feature], for the base and the shifts that have their own
    runs: np.ndarray  # rows of i, j, run number and score, for the base cells that have several training runs
    cells: pd.DataFrame  # every environment's, as `read_scores` gives them, with i and j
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
        """The median count in a base cell."""
        return int(self.cells_in(self.base)["episodes"].median())

    def span(self, j: np.ndarray | slice) -> np.ndarray:
        """The score that one normalised unit is worth; negative where lower is better."""
        return self._spans[j]

    @cached_property
    def _spans(self) -> np.ndarray:
        return spans(self.scale)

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
        """By strategy, its group's number. Different groups share no scenario."""
        return linked_groups(*self.cells_in(self.base)[["i", "j"]].to_numpy().T)[0]

    @cached_property
    def drifts(self) -> list[np.ndarray]:
        return drifts(*self.cells_in(self.base)[["i", "j"]].to_numpy().T)

    def informative(self) -> np.ndarray:
        """Per scenario, whether any two strategies scored differently."""
        return self.cells_in(self.base).groupby("j")["score"].nunique().to_numpy() > 1

    def standard_errors(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The cells, with `stderr` and `freedom` filled in from the base cells where they have none to trust."""
        return with_borrowed_errors(cells, self.cells_in(self.base), self._spans)

    @cached_property
    def has_runs(self) -> np.ndarray:
        """By strategy: whether any of its base cells has several training runs."""
        return np.bincount(self.runs[:, 0].astype(int), minlength=len(self.strategies)) > 0

    @cached_property
    def run_errors(self) -> np.ndarray:
        """By strategy, normalised: the error that all its cells share, as the paper's model redraws it."""
        i, j, run = self.runs[:, :3].T.astype(int)
        return shared_run_errors(i, j, run, self.normalised(self.runs[:, 3], j), len(self.strategies))

    def numbered(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The cells with their numbers i and j. Unknown names and scores outside of declared bounds are refused."""
        source = cells.attrs.get("source", "the scores")
        numbers = {}
        for letter, column, known in (("i", "strategy", self.strategies), ("j", "scenario", self.scenarios)):
            numbers[letter] = pd.Index(known).get_indexer(cells[column])
            if (unknown := numbers[letter] < 0).any():
                name = cells[column][unknown].iloc[0]
                raise UserError(
                    f"{source}: the {column} {name!r} has no score in {self.base!r}. {suggest(name, known)}"
                )
        cells = cells[[*CELL, *_MEASURES]].assign(**numbers).reset_index(drop=True)
        self.check_bounds(cells, numbers["j"], source)
        return cells

    def check_bounds(self, cells: Any, j: np.ndarray, source: str) -> None:
        """Refuse a score outside of declared bounds. `cells` has the columns `strategy` and `score`, along `j`."""
        scores = np.asarray(cells["score"])
        outside = self.declared[j] & (np.abs(self.normalised(scores, j) - 0.5) > 0.5 + 1e-9)
        if outside.any():
            n = outside.argmax()
            low, high = self.scale.iloc[j[n]][["low", "high"]]
            raise UserError(
                f"{source}: {np.asarray(cells['strategy'], object)[n]!r} scores {scores[n]:g} in "
                f"{self.scenarios[j[n]]!r}, outside the declared bounds {low:g} to {high:g}. "
                "Widen the bounds or correct the score."
            )

    def with_shifts(self, cells: pd.DataFrame) -> "ScoreDataset":
        """A copy that has these cells, in place of any that it had in the same environments."""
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
            "about": self.scenario_info.to_dict("list"),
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
            | {column: arrays.get(f"cells.{column}", np.nan) for column in [*_MEASURES, "i", "j"]}  # format 1 has fewer
        )
        scale, info = (pd.DataFrame(details[key], index=names["scenarios"]) for key in ("bounds", "about"))
        features = dict(zip(details["embedded"], arrays["features"], strict=True))
        return cls(
            names["environments"][0], names["strategies"], names["capabilities"], scale, arrays["tags"], info,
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
    base_cells = cells[cells["environment"] == base].sort_values(["scenario", "strategy"])
    strategies = sorted(base_cells["strategy"].unique())
    if len(strategies) < MIN_STRATEGIES:
        raise UserError(
            f"{source}: {base!r} has only the strategies {listing(strategies)}. "
            f"Capabilities are relative, so a model needs at least {MIN_STRATEGIES}. `mgce stats` needs no model."
        )
    scale = score_scales(base_cells, bounds, lower_is_better, source)
    if len(strategies) * len(scale) > MAX_TABLE:
        raise UserError(f"{source}: strategies × scenarios is over the limit of {MAX_TABLE:,}. Fit a part of it.")
    games = base_cells.groupby("scenario")["game"].first()
    info, features, scopes = describe_scenarios(games, base, descriptions, modalities)
    capabilities, matrix = tag_matrix(tags, list(scale.index))
    dataset = ScoreDataset(
        base=base, strategies=strategies, capabilities=capabilities, scale=scale, tags=matrix, scenario_info=info,
        modalities=list(modalities), features=features, runs=np.zeros((0, 4)), cells=base_cells,
        column=cells.attrs["column"], scopes=scopes,
    )  # fmt: skip
    numbered = dataset.numbered(base_cells)
    dataset = replace(dataset, cells=numbered, runs=run_scores(numbered, base_cells["runs"]))
    return dataset.with_shifts(cells[cells["environment"] != base])
