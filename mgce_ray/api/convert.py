"""Score tables from one form to another."""

import io
import zipfile
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.marl_eval import marl_eval_json
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.score_tables import BASE, CELL, TRAITS, base_environment, more_is_better, run_means, score_rows
from mgce_ray.tables.table_files import TableSource, write_table


def convert(
    scores: TableSource,
    out: PathLike | None = None,
    *,
    score: str = "score",
    environment: str | None = None,
    **layout: Any,
) -> pd.DataFrame:
    """Any score table as a long one with the usual columns. `layout` names its own, as for `fit`.

    An `out` that ends in .json is marl-eval's, and in .npz rliable's; those hold one `environment`.
    """
    target = None if out is None else output_file(out, scores)
    source, rows = _rows(scores, score, environment, layout)
    if target and target.name.lower().endswith(".json"):
        runs = _runs(source, rows, environment)
        target.write(
            marl_eval_json(
                runs.assign(score=more_is_better(runs["score"], runs["lower_is_better"])), runs["environment"].iloc[0]
            )
        )
    elif target and target.name.lower().endswith(".npz"):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:  # np.savez would take some names for its options
            for name, values in _matrices(source, rows, environment).items():
                with archive.open(f"{name}.npy", "w") as entry:
                    np.save(entry, values)
        target.write(file.getvalue())
    if environment is not None:
        rows = rows[rows["environment"] == base_environment(rows, environment, source)]
    table = rows.replace("", np.nan).dropna(axis=1, how="all").reset_index(drop=True)
    table = table.astype({"lower_is_better": "boolean"} if "lower_is_better" in table else {})
    table = table.drop(columns=[] if rows.attrs["episodes"] else "episodes")
    if target and not target.name.lower().endswith((".json", ".npz")):
        write_table(table, target)
    return table


def rliable_arrays(
    scores: TableSource, *, score: str = "score", environment: str | None = None, **layout: Any
) -> dict[str, np.ndarray]:
    """By strategy, [run, scenario], with the scenarios sorted by name. Higher is better, and a scenario with declared
    bounds runs from 0 to 1.
    """
    return _matrices(*_rows(scores, score, environment, layout), environment)


def _rows(scores: TableSource, score: str, environment: str | None, layout: dict[str, Any]) -> tuple[str, pd.DataFrame]:
    if run := RunFolder.given(scores):
        scores = run / "scores.csv"
    table, rows = score_rows(scores, score, environment or BASE, layout=ScoreLayout.of(layout))
    rows.attrs["episodes"] = "episodes" in table
    return table.source, rows.astype({"episodes": int})


def _runs(source: str, rows: pd.DataFrame, environment: str | None) -> pd.DataFrame:
    own = rows[rows["environment"] == base_environment(rows, environment, source)]
    return run_means(own).join(own.groupby("scenario")[TRAITS].first(), on="scenario").sort_values([*CELL, "run"])


def _matrices(source: str, rows: pd.DataFrame, environment: str | None) -> dict[str, np.ndarray]:
    runs = _runs(source, rows, environment)
    bounded = (runs["score"] - runs["scale_low"]) / (runs["scale_high"] - runs["scale_low"])
    flipped = runs["lower_is_better"] == 1
    better = bounded.mask(flipped, 1 - bounded).fillna(more_is_better(runs["score"], flipped))
    runs = runs.assign(score=better, run=runs.groupby(CELL).cumcount())
    wide = runs.pivot(index=["strategy", "run"], columns="scenario", values="score")
    for (strategy, _), gaps in wide[wide.isna().any(axis=1)].head(1).isna().iterrows():
        raise UserError(
            f"{source}: rliable needs as many runs in every scenario, and {strategy!r} lacks some in "
            f"{listing(gaps.index[gaps], 3)}. Add them, or use `mgce stats`."
        )
    return {str(name): own.to_numpy() for name, own in wide.groupby("strategy")}
