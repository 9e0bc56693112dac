"""The one shape of data that all statistics take: a score for each training run of each cell."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.intervals import Z
from mgce_ray.statistics.scales import spans
from mgce_ray.tables.scenario_descriptions import ScenarioDescription
from mgce_ray.tables.score_tables import CELL, UNCOUNTED_FREEDOM, stated_freedom

COLUMNS = [*CELL, "run", "step", "score", "error", "freedom", "predicted"]


@dataclass(frozen=True)
class RunScores:
    """Scores in their own units, with what is known of their scenarios.

    Attributes:
        rows: `COLUMNS`, with one step of each run. `error` is the part of the cell's standard error that its runs do
            not show, on `freedom` degrees of freedom: all of it if there is one run. It is NaN if unknown.
        scale: by scenario, as `score_scales` gives it.
        base: the name of the unshifted environment.
        name: of the score, such as `return`.
        is_scale_given: whether the scale is the user's, and not the range seen.
        is_raw: whether scores are aggregated as they are, without the scale.
        has_common_units: whether scenarios can be averaged in the score's own units.
        history: as `rows`, with every step. None if no run has two.
        episodes: one row for each episode of `rows`, with `score`, and perhaps `episode` and `success`.
        tags: `scenario` and `capability`.
        descriptions: the scenarios' parameters.
        confidence: of all intervals.
    """

    rows: pd.DataFrame
    scale: pd.DataFrame
    base: str
    name: str = "score"
    is_scale_given: bool = False
    is_raw: bool = False
    has_common_units: bool = False
    history: pd.DataFrame | None = None
    episodes: pd.DataFrame | None = None
    tags: pd.DataFrame | None = None
    descriptions: list[ScenarioDescription] = field(default_factory=list)
    confidence: float = 0.9

    @property
    def environments(self) -> list[str]:
        return list(dict.fromkeys([self.base, *self.rows["environment"].unique()]))

    @property
    def strategies(self) -> list[str]:
        return list(self.rows["strategy"].unique())

    @cached_property
    def signs(self) -> pd.Series:
        """By scenario: 1 if more is better, and else −1."""
        return 1 - 2 * self.scale["lower_is_better"].astype(int)

    def signs_of(self, rows: pd.DataFrame) -> np.ndarray:
        """The same for each row."""
        return self.signs.loc[rows["scenario"]].to_numpy()

    @property
    def sign(self) -> int:
        """The same for a figure of `normalised` scores."""
        return int(self.signs.iloc[0]) if self.is_raw else 1

    @property
    def limits(self) -> tuple[float, float]:
        """That no figure of `normalised` scores can pass."""
        if not self.scale["declared"].all():
            return -np.inf, np.inf
        return (self.scale["low"].min(), self.scale["high"].max()) if self.is_raw else (0, 1)

    @property
    def units(self) -> str:
        """What `normalised` scores are called."""
        return self.name if self.is_raw else f"normalised {self.name}"

    @cached_property
    def spans(self) -> pd.Series:
        return pd.Series(spans(self.scale), self.scale.index)

    def name_in(self, scenario: str) -> str:
        """What the score is called in one `scenario`."""
        described = (row.parameters for row in self.descriptions if row.scenario == scenario and self.name == "score")
        return str(next(described, {}).get("scored_by", self.name))

    def of_scenarios(self, names: pd.Index) -> "RunScores":
        tables = {name: getattr(self, name) for name in ("rows", "history", "episodes")}
        return replace(
            self, **{k: rows[rows["scenario"].isin(names)] for k, rows in tables.items() if rows is not None}
        )

    def in_common_units(self) -> "RunScores":
        """Raw, if the scenarios allow it."""
        return replace(self, is_raw=self.is_raw or self.has_common_units)

    def normalised(self, rows: pd.DataFrame) -> pd.DataFrame:
        """With 0 at a scenario's worse end and 1 at its better."""
        if self.is_raw:
            return rows
        j = self.scale.index.get_indexer(rows["scenario"])
        span, middle = self.spans.to_numpy()[j], self.scale[["low", "high"]].mean(axis=1).to_numpy()[j]
        score = 0.5 + (rows["score"] - middle) / span
        return rows.assign(score=score, error=rows["error"] / np.abs(span))

    def rows_in(self, environment: str | None) -> pd.DataFrame:
        """By default the base environment's."""
        if environment not in (None, *self.environments):
            remedy = suggest(environment, self.environments)
            raise UserError(f"{argument('environment')}: there are no scores in {environment!r}. {remedy}")
        return self.rows[self.rows["environment"] == (environment or self.base)]

    def comparable_rows(self, environment: str | None) -> pd.DataFrame:
        """The rows of the scenarios that all strategies of a `group` have. Groups share no measured scenario."""
        if (environment := environment or self.base) not in self._comparable:
            self._comparable[environment] = self._shared_rows(self.rows_in(environment))
        return self._comparable[environment]

    @cached_property
    def _comparable(self) -> dict[str, pd.DataFrame]:
        return {}

    def _shared_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        cells = rows.drop_duplicates(["strategy", "scenario"])
        measured = self.rows[~self.rows["predicted"]]
        (i, strategies), (j, scenarios) = (pd.factorize(measured[name], sort=True) for name in ("strategy", "scenario"))
        of_strategy, of_scenario = linked_groups(i, j)
        group = pd.Series(of_strategy, strategies)
        cells = cells.assign(group=cells["strategy"].map(group))
        cells = cells[cells["group"] == cells["scenario"].map(pd.Series(of_scenario, scenarios))]
        group_size = cells.groupby("group")["strategy"].transform("nunique")
        is_shared = cells.groupby("scenario")["strategy"].transform("size") == group_size
        shared = rows.merge(cells.loc[is_shared, ["strategy", "scenario", "group"]])
        shared.attrs = {
            "left_out": sorted(cells["scenario"][~is_shared].unique()),
            "sparsest": listing(cells["strategy"].value_counts(ascending=True).index[:1]),
            "unranked": sorted(set(cells["strategy"]) - set(shared["strategy"].unique())),
        }
        return shared

    def caveats(self, environment: str | None = None, names: dict[str, str] | None = None) -> list[str]:
        """What a reader must know of aggregates in this `environment`. `names` are for scenarios."""
        rows, notes = self.comparable_rows(environment), []
        remedy = "A model from `fit` can fill in the missing cells."
        if unranked := rows.attrs["unranked"]:
            notes.append(
                f"No scenario has scores of all of {listing(unranked, 4)}, so they have no aggregates. {remedy}"
            )
        elif left_out := rows.attrs["left_out"]:
            left_out = [f'"{names[name]}"' if names and name in names else name for name in left_out]
            notes.append(
                f"Aggregates use the {rows['scenario'].nunique():,} scenario(s) that all strategies share, and leave "
                f"out {listing(left_out, 4)}. The strategy with the fewest is {rows.attrs['sparsest']}. {remedy}"
            )
        return notes


def linked_groups(i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each strategy's group and each scenario's, from 0: the connected components of the graph of measured cells."""
    count, nodes = i.max() + 1, i.max() + j.max() + 2
    played = sparse.csr_array((np.ones(len(i)), (i, count + j)), (nodes, nodes))
    groups = sparse.csgraph.connected_components(played, directed=False)[1]
    return groups[:count], groups[count:]


def measured_rows(runs: pd.DataFrame) -> pd.DataFrame:
    """`COLUMNS`, from `run_means`."""
    keys = [*CELL, "step"] if runs.duplicated([*CELL, "run"]).any() else CELL
    is_alone = ~runs.duplicated(keys, keep=False)
    error = runs["stderr"].where(is_alone, 0)
    return runs.assign(error=error, freedom=stated_freedom(runs["freedom"].to_numpy()), predicted=False)[COLUMNS]


def predicted_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """`COLUMNS`, from predicted cells with 90% intervals. Bounds may have cut one end of an interval short."""
    error = np.fmax(cells["high"] - cells["score"], cells["score"] - cells["low"]) / Z
    return cells.assign(run="", step=np.nan, error=error, freedom=UNCOUNTED_FREEDOM, predicted=True)[COLUMNS]


def with_shared_errors(rows: pd.DataFrame, episodes: pd.DataFrame) -> pd.DataFrame:
    """In each cell of several runs, the `error` is the one that they have in common, if `episodes` are numbered."""
    is_replicated = rows.duplicated(CELL, keep=False)
    if "episode" not in episodes or not is_replicated.any():
        return rows
    shared = _shared_errors(episodes).reindex(pd.MultiIndex.from_frame(rows[CELL]), fill_value=0).to_numpy()
    return rows.assign(error=rows["error"].mask(is_replicated, shared))


def _shared_errors(episodes: pd.DataFrame) -> pd.Series:
    """By cell, the standard error that its runs have in common, since they met the same starts.

    Its square is the covariance of two runs' scores in one episode, over the number of episodes.
    """
    residual = episodes["score"] - episodes.groupby([*CELL, "run"])["score"].transform("mean")
    starts = episodes.assign(total=residual, squares=residual**2, runs=1).groupby([*CELL, "episode"])
    starts = starts[["total", "squares", "runs"]].sum()
    products, pairs = starts["total"] ** 2 - starts["squares"], starts["runs"] * (starts["runs"] - 1)
    covariance = products.groupby(CELL).sum() / pairs.groupby(CELL).sum()
    return np.sqrt(covariance.clip(lower=0) / (pairs.groupby(CELL).size() - 1).clip(lower=1)).fillna(0)
