"""`convert` and `rliable_arrays`: score tables from one form to another."""

import io
import zipfile
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.storage import PathLike, output_file
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.marl_eval import marl_eval_json
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.score_tables import BASE, CELL, TRAITS, base_environment, more_is_better, run_means, score_rows
from mgce_ray.tables.table_files import TableSource, write_table
from mgce_ray.tables.training_steps import at_step


def convert(
    scores: TableSource,
    out: PathLike | None = None,
    *,
    score: str = "score",
    environment: str | None = None,
    strategy: str | None = None,
    scenario: str | None = None,
    run: str | None = None,
    environment_column: str | None = None,
    wide: str | None = None,
    columns: Sequence[str] | str | None = None,
    step_column: str | None = None,
    step: float | None = None,
) -> pd.DataFrame:
    """Any score table as a long one, with the usual column names.

    Args:
        scores: a DataFrame or a file of scores, long or wide; marl-eval's JSON; or a run folder.
        out: a file to write as well: .csv, .tsv, .xlsx, .parquet or .jsonl; or for one environment, marl-eval's
            .json or rliable's .npz.
        score: the column that holds the score.
        environment: keep only this environment. It also names the environment of a table that has none.
        strategy: the column that names the strategy, if it is not called `strategy`.
        scenario: the column that names the scenario, if it is not called `scenario`.
        run: the column that names the training run, if it is not called `run`. By default a `seed` column does,
            unless each seed has a single episode. "none" reads every row as an episode.
        environment_column: the column that names the shift, if it is not called `environment`.
        wide: for a table with a column per strategy or per scenario, what its rows are: "scenario" or "strategy".
        columns: those of a wide table that hold scores, in a list or separated by commas: names, patterns such as
            "ppo*", or a range "FIRST:LAST". By default all but text, summaries, and facts such as a model's size.
        step_column: the column of training steps. By default `step`, or one such as `timesteps` or `epoch` that
            varies within a run. "none" averages a run's rows.
        step: keep only each run's last training step at or before this one. By default a table and marl-eval get
            every step, and rliable the final scores.

    Returns:
        A row per score, with `strategy`, `scenario`, `environment` and `score`; and those of `run`, `step`,
        `paired`, `episodes`, `stderr`, `scale_low`, `scale_high`, `lower_is_better` and `game` that the table has.

    Raises:
        UserError: if the table's layout is ambiguous, a score is not a number, or .json or .npz would lack runs.

    Example:
        >>> import pandas as pd
        >>> import mgce_ray
        >>> table = pd.DataFrame({"game": ["pong"], "dqn": [19.5], "ppo": [20.5]})
        >>> mgce_ray.convert(table, wide="scenario")
          strategy scenario environment  score
        0      dqn     pong        base   19.5
        1      ppo     pong        base   20.5
    """
    target = None if out is None else output_file(out, scores)
    layout = ScoreLayout(strategy, scenario, run, environment_column, wide, step_column, columns)
    source, rows = _read_rows(scores, score, environment, layout, step)
    if target and target.name.lower().endswith(".json"):
        runs = _run_scores(source, rows, environment)
        runs = runs.assign(score=more_is_better(runs["score"], runs["lower_is_better"]))
        target.write(marl_eval_json(runs, _finals(runs, step), runs["environment"].iloc[0], source))
    elif target and target.name.lower().endswith(".npz"):
        target.write(_npz(_run_matrices(source, rows, environment, step)))
    if environment is not None:
        rows = rows[rows["environment"] == base_environment(rows, environment, source)]
    table = rows.replace("", np.nan).dropna(axis=1, how="all").reset_index(drop=True)
    table = table.astype({"lower_is_better": "boolean"} if "lower_is_better" in table else {})
    table = table.astype({"step": int} if ((rows["step"] % 1 == 0) & (rows["step"] < 2**53)).all() else {})
    table = table.drop(columns=[] if rows.attrs["episodes"] else "episodes")
    if target and not target.name.lower().endswith((".json", ".npz")):
        write_table(table, target)
    return table


def rliable_arrays(
    scores: TableSource,
    *,
    score: str = "score",
    environment: str | None = None,
    strategy: str | None = None,
    scenario: str | None = None,
    run: str | None = None,
    environment_column: str | None = None,
    wide: str | None = None,
    columns: Sequence[str] | str | None = None,
    step_column: str | None = None,
    step: float | None = None,
) -> dict[str, np.ndarray]:
    """One environment of a score table, as the arrays that rliable takes.

    Args:
        scores: a DataFrame or a file of scores, long or wide; marl-eval's JSON; or a run folder.
        score: the column that holds the score.
        environment: which to take. By default "base", or the table's only one.
        strategy: the column that names the strategy, if it is not called `strategy`.
        scenario: the column that names the scenario, if it is not called `scenario`.
        run: the column that names the training run, if it is not called `run`. By default a `seed` column does,
            unless each seed has a single episode. "none" reads every row as an episode.
        environment_column: the column that names the shift, if it is not called `environment`.
        wide: for a table with a column per strategy or per scenario, what its rows are: "scenario" or "strategy".
        columns: those of a wide table that hold scores, in a list or separated by commas: names, patterns such as
            "ppo*", or a range "FIRST:LAST". By default all but text, summaries, and facts such as a model's size.
        step_column: the column of training steps. By default `step`, or one such as `timesteps` or `epoch` that
            varies within a run. "none" averages a run's rows.
        step: use each run's last training step at or before this one. By default its final score.

    Returns:
        By strategy, an array [run, scenario], with the scenarios sorted by name. Higher is better, and a scenario
        with declared bounds runs from 0 to 1.

    Raises:
        UserError: if a strategy has more runs in some scenarios than in others.

    Example:
        >>> import mgce_ray
        >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> mgce_ray.rliable_arrays(scores)["s00"].shape
        (1, 6)
    """
    layout = ScoreLayout(strategy, scenario, run, environment_column, wide, step_column, columns)
    return _run_matrices(*_read_rows(scores, score, environment, layout, step), environment, step)


def _npz(arrays: dict[str, np.ndarray]) -> bytes:
    """`np.savez` would take a strategy named "file" for one of its own arguments."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, values)
    return file.getvalue()


def _read_rows(
    scores: TableSource, score: str, environment: str | None, layout: ScoreLayout, step: float | None
) -> tuple[str, pd.DataFrame]:
    if run := RunFolder.given(scores):
        scores = run / "scores.csv"
    table, rows = score_rows(scores, score, environment or BASE, layout=layout)
    if step is not None:
        rows = at_step(rows, step)
    rows.attrs["episodes"] = "episodes" in table
    return table.source, rows.astype({"episodes": int})


def _run_scores(source: str, rows: pd.DataFrame, environment: str | None) -> pd.DataFrame:
    rows = rows[rows["environment"] == base_environment(rows, environment, source)]
    return run_means(rows).join(rows.groupby("scenario")[TRAITS].first(), on="scenario").sort_values([*CELL, "run"])


def _finals(runs: pd.DataFrame, step: float | None) -> pd.DataFrame:
    """A row per run. With a `step`, `_read_rows` has chosen it already."""
    return at_step(runs) if step is None else runs


def _run_matrices(
    source: str, rows: pd.DataFrame, environment: str | None, step: float | None
) -> dict[str, np.ndarray]:
    runs = _finals(_run_scores(source, rows, environment), step)
    bounded = (runs["score"] - runs["scale_low"]) / (runs["scale_high"] - runs["scale_low"])
    flipped = runs["lower_is_better"] == 1
    better = bounded.mask(flipped, 1 - bounded).fillna(more_is_better(runs["score"], flipped))
    runs = runs.assign(score=better, run=runs.groupby(CELL).cumcount())
    wide = runs.pivot(index=["strategy", "run"], columns="scenario", values="score")
    if len(incomplete := wide[wide.isna().any(axis=1)]):
        strategy, gaps = incomplete.index[0][0], incomplete.iloc[0].isna()
        raise UserError(
            f"{source}: rliable needs as many runs in every scenario, and {strategy!r} lacks some in "
            f"{listing(gaps.index[gaps], 3)}. Add them, or use `mgce stats`."
        )
    return {str(name): matrix.to_numpy() for name, matrix in wide.groupby("strategy")}
