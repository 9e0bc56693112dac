"""Reading tables of scores, pooled to one row per cell, and tables of tags."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.storage import locate
from mgce_ray.tables.column_names import PAIRING
from mgce_ray.tables.column_names import TRAITS as TRAITS
from mgce_ray.tables.names import CONTROL, HAS_CONTROL, composed
from mgce_ray.tables.score_layouts import ScoreLayout, resolve_layout
from mgce_ray.tables.table_files import Table, TableSource, column_key, read_table
from mgce_ray.tables.training_steps import at_step as at_step
from mgce_ray.tables.training_steps import has_final_rows, step_numbers

MAX_COUNT = 10**12  # episodes in a row of a table; a million such rows still add up in 64 bits
BASE = "base"
CELL = ["strategy", "scenario", "environment"]
UNCOUNTED_FREEDOM = 1000  # so many degrees of freedom make the interval all but the normal one


def read_scores(
    source: TableSource,
    score: str = "score",
    environment: str = BASE,
    kind: str = "scores",
    layout: ScoreLayout | None = None,
    step: float | None = None,
) -> pd.DataFrame:
    """One row per measured cell, with its mean `score`, `episodes`, and `stderr` (NaN if unknown) on
    `freedom` degrees of freedom.

    Each run counts with its last step, or its last at or before `step`.
    `runs` holds each training run's number and mean, where there are several. Rows that name no environment belong to
    `environment`. `attrs["source"]` names the table for messages, and `attrs["counted"]` is whether it says how many
    episodes or runs are behind its scores.
    """
    table, rows = score_rows(source, score, environment, kind, layout)
    rows = at_step(rows, step)
    cells = _pool_replicates(rows).join(rows.groupby("scenario")[TRAITS].first(), on="scenario")
    counted = "episodes" in table and (table.cells["episodes"] != "").any()
    cells.attrs = {
        "source": table.source,
        "column": column_key(score),
        "counted": counted or (rows["run"] != "").any() or len(cells) < len(rows),
    }
    return cells


def score_rows(
    source: TableSource, score: str, environment: str = BASE, kind: str = "scores", layout: ScoreLayout | None = None
) -> tuple[Table, pd.DataFrame]:
    """The rows that have a score, checked but not pooled, with their `run` ("" if none) and `step` (NaN if none).

    A command that takes a `layout` tells the user how the table was read. Others do so only if that took a guess.
    """
    score = column_key(score)
    resolved = resolve_layout(source, score, layout or ScoreLayout(), kind)
    table = resolved.table
    rows = pd.DataFrame({column: table.names(column) for column in ("strategy", "scenario")})
    rows["environment"] = table.names("environment") if "environment" in table else composed(environment)
    rows["run"] = table.cells.get("run", "")
    table.reject(rows["run"].str.contains(CONTROL), "run", HAS_CONTROL)
    rows["step"] = np.nan if score == "step" else step_numbers(table)
    rows["score"] = table.scores(score)
    if score != "score" and "score" in table:
        # The table's errors, bounds and direction describe its column `score`, not the one asked for.
        table = table.without(["stderr", *PAIRING, *TRAITS[1:]])
    # A column called `correlation` means something else in a table of anything but trials.
    rows = rows.assign(**{name: table.numbers(name) if "paired" in table else np.nan for name in PAIRING})
    table.reject(rows["correlation"].abs() > 1 + 1e-9, "correlation", "is not between -1 and 1.")
    rows = rows.assign(**_episodes_and_errors(table), **_traits(table, rows))
    rows = rows.dropna(subset="score").reset_index(drop=True)
    if rows.empty:
        raise UserError(f"{table.source}: the column {score!r} holds no number. Name another with {argument('score')}.")
    if (layout or not resolved.is_plain) and not _is_run_folders(source):
        replace(resolved, table=table).tell(has_final_rows(rows))
    return table, rows


def _is_run_folders(source: TableSource) -> bool:
    """Whether it is the table that we wrote in a run folder."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return False
    return (file := locate(source)).name == "scores.csv" and (file.parent / "run.json").is_file()


def more_is_better(scores: pd.Series, lower_is_better: pd.Series) -> pd.Series:
    return scores.mask(lower_is_better == 1, -scores)


def read_tags(source: TableSource) -> pd.DataFrame:
    table = read_table(source, ["scenario", "capability"], "tags")
    tags = pd.DataFrame({column: table.names(column) for column in ("scenario", "capability")})
    tags = tags.drop_duplicates(ignore_index=True)
    tags.attrs["source"] = table.source
    return tags


def base_environment(cells: pd.DataFrame, named: str | None, source: str) -> str:
    """The unshifted environment: the `named` one, or else "base", or else the only one."""
    environments, named = list(cells["environment"].unique()), named and composed(named)
    if named is not None and named not in environments:
        raise UserError(f"{source}: there is no environment {named!r}. {suggest(named, environments)}")
    if named is None and len(environments) > 1 and BASE not in environments:
        raise UserError(
            f"{source}: it has the environments {listing(environments)}, and none is called {BASE!r}. "
            f"Say which is the unshifted one with {argument('environment')}."
        )
    return named or (BASE if BASE in environments else environments[0])


def _episodes_and_errors(table: Table) -> dict[str, pd.Series]:
    episodes, stderr = table.numbers("episodes"), table.numbers("stderr")
    is_wrong = (episodes < 1) | (episodes % 1 > 0) | (episodes > MAX_COUNT)
    table.reject(is_wrong, "episodes", f"is not a count. Use a whole number from 1 to {MAX_COUNT:,}.")
    table.reject(stderr < 0, "stderr", "is negative. A standard error is 0 or more.")
    return {"episodes": episodes.fillna(1), "stderr": stderr}


def _traits(table: Table, rows: pd.DataFrame) -> dict[str, pd.Series]:
    blank = pd.Series("", index=rows.index)
    flags = table.cells.get("lower_is_better", blank).str.lower()
    table.reject(~flags.isin(["", "true", "false"]), "lower_is_better", "is neither true nor false.")
    traits = {column: table.numbers(column) for column in ("scale_low", "scale_high")}
    traits["lower_is_better"] = flags.map({"true": 1.0, "false": 0.0}).astype(float)
    for column, values in traits.items():
        first = values.groupby(rows["scenario"]).transform("first")
        table.reject(values.notna() & (values != first), column, "differs from the scenario's other rows.")
    return traits | {"game": table.cells.get("game", blank)}


def stated_freedom(freedom: np.ndarray) -> np.ndarray:
    """The degrees of freedom of stated errors. One without an episode count is taken to rest on many episodes."""
    return np.where(freedom > 0, freedom, UNCOUNTED_FREEDOM)


def run_means(rows: pd.DataFrame) -> pd.DataFrame:
    """A row per training run and step of each cell."""
    return _pool(rows.assign(weight=rows["episodes"], freedom=rows["episodes"] - 1), [*CELL, "run", "step"])


def _pool_replicates(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of one run pool their episodes. Runs then count equally, and their spread is the error."""
    runs = run_means(rows)
    cells = _pool(runs.assign(weight=1.0), CELL)
    cell = runs.groupby(CELL, sort=False).ngroup().to_numpy()
    count, run_scores = np.bincount(cell), np.full(len(cells), None)
    label = pd.factorize(runs["run"], sort=True)[0]
    scores, ends = np.column_stack([label, runs["score"]])[np.lexsort((label, cell))], count.cumsum()
    for n in np.flatnonzero(count > 1):
        run_scores[n] = scores[ends[n] - count[n] : ends[n]]
    return cells.assign(freedom=np.where(count > 1, count - 1, cells["freedom"]), runs=run_scores)


def _pool(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A row per value of the `keys`, with the mean score by `weight` and its standard error."""
    group = rows.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    count = np.bincount(group)
    share = rows["weight"].to_numpy() / np.bincount(group, rows["weight"])[group]
    mean = np.bincount(group, share * rows["score"])
    stated = np.bincount(group, (share * rows["stderr"]) ** 2)
    scatter = np.bincount(group, share * (rows["score"] - mean[group]) ** 2)
    observed = np.divide(scatter, count - 1, out=np.full(len(count), np.nan), where=count > 1)
    freedom = np.bincount(group, stated_freedom(rows["freedom"].to_numpy()))
    return (
        rows[keys]
        .drop_duplicates(ignore_index=True)
        .assign(
            score=mean,
            paired=np.bincount(group, share * rows["paired"]),
            paired_stderr=np.sqrt(np.bincount(group, (share * rows["paired_stderr"]) ** 2)),
            correlation=np.bincount(group, share * rows["correlation"]),
            # Replicates that disagree by more than their stated errors show that those errors are too small.
            stderr=np.sqrt(np.fmax(stated, observed)),
            episodes=np.bincount(group, rows["episodes"]).astype(int),
            freedom=np.where(np.isnan(stated) | (observed > stated), count - 1, freedom),
        )
    )
