"""`compare`: every capability model on one table."""

from collections.abc import Sequence

import pandas as pd

from mgce_ray.api.shared_options import check_workers, in_range
from mgce_ray.capability.analysis.model_comparison import ABLATIONS, Comparison, summarise
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.report.comparison_page import comparison_page
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, split_names
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.common.storage import PathLike, output_folder
from mgce_ray.core.embedding_spec import PRETRAINED
from mgce_ray.distributed.parallel_map import stream_tasks
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.table_files import TableSource, write_table
from mgce_ray.workflows.scenario_embeddings import Embed
from mgce_ray.workflows.score_sources import read_sources

TABLE_FILE = "comparison.csv"
MAX_SEEDS = 1000


def compare(
    scores: TableSource,
    out: PathLike | None = None,
    *,
    models: Sequence[str] | str | None = None,
    ablation: bool = False,
    seeds: int = 3,
    k: float | None = None,
    tags: TableSource | None = None,
    scenarios: TableSource | None = None,
    score: str = "score",
    environment: str | None = None,
    bounds: Sequence[float] | None = None,
    lower_is_better: bool = False,
    embed: Embed = None,
    endpoint: str | None = None,
    situation_model: str | None = None,
    strategy: str | None = None,
    scenario: str | None = None,
    run: str | None = None,
    environment_column: str | None = None,
    wide: str | None = None,
    columns: Sequence[str] | str | None = None,
    step_column: str | None = None,
    step: float | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> pd.DataFrame:
    """Judge capability models and baselines on cells that they do not see.

    In each shift, one anchor strategy's cells predict the others'. A table without shifts has a fifth of its cells
    hidden instead.

    Args:
        scores: a DataFrame or file with the columns `strategy`, `scenario` and `score`; or a run folder.
        out: a folder to write comparison.csv, predictions.csv and comparison.html to.
        models: their names, as for `fit`, in a list or separated by commas. By default all.
        ablation: compare MGCE without each subset of the image, text and situation modalities instead.
        seeds: how many times to fit each model.
        k: the weight of the tags in "mgce". The paper has 1; by default it follows the number of capabilities.
        tags: a table with the columns `scenario` and `capability`. Without one there is a single capability.
        scenarios: a table of each `scenario`'s parameters, and optionally its `description` and `image`.
        score: the column that holds the score.
        environment: the name of the unshifted environment. By default "base", or the table's only one.
        bounds: the lowest and the highest possible score. By default the table's own, or else the range seen.
        lower_is_better: whether the score is a cost.
        embed: what describes a scenario: any of "parameters" (the default), "image", "text" and "situation"; or a
            dict like a study's `embed`.
        endpoint: the URL of an OpenAI-compatible API that describes situations, in place of a local model.
        situation_model: the name of the model that describes situations.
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
        workers: how many fits to run at once. By default one per CPU.
        address: a Ray cluster to join, by default `RAY_ADDRESS`. A Ray that this process already has is used instead.

    Returns:
        A row per `environment`, `anchor` and `model`, with `mae` and `rmse` in the scores' units, `r2`, and the
        `coverage` of the 90% intervals. Each is the mean over seeds, with its spread as `mae_std` and so on.
        `anchor` is "each" for the mean over anchors, "chosen" for the one that MGCE picks, or empty without shifts.

    Raises:
        UserError: if there are too few cells to hide any, or a shift has only trials.

    Example:
        >>> import mgce_ray
        >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> table = mgce_ray.compare(scores, models=["unchanged"], seeds=1, workers=1)
        >>> table[["environment", "model"]].to_numpy().tolist()
        [['base', 'unchanged']]
    """
    check_workers(workers)
    if ablation:
        names, embed = list(ABLATIONS), embed or list(PRETRAINED)
    else:
        names = list(dict.fromkeys(split_names(models or list(CAPABILITY_MODELS))))
        for name in names:
            choose(name, CAPABILITY_MODELS)
    folder = None if out is None else output_folder(out, TABLE_FILE, "comparison")
    repeats = range(in_range(argument("seeds"), seeds, 1, MAX_SEEDS))
    layout = ScoreLayout(strategy, scenario, run, environment_column, wide, step_column, columns)
    cells, to_dataset = read_sources(
        scores, tags=tags, scenarios=scenarios, score=score, environment=environment, bounds=bounds,
        lower_is_better=lower_is_better, embed=embed, endpoint=endpoint, situation_model=situation_model,
        layout=layout, step=step, workers=workers, address=address,
    )  # fmt: skip
    dataset = to_dataset(cells)
    if ablation and not set(PRETRAINED) <= set(dataset.modalities):
        raise UserError(f"{argument('ablation')} needs all of {', '.join(PRETRAINED)}. Leave out {argument('embed')}.")
    shifted = cells[cells["environment"] != dataset.base]
    if shifted.empty and len(cells) < len(dataset.strategies) + len(dataset.scenarios) + 2:
        raise UserError(f"{cells.attrs['source']}: it has no shift, and too few cells to hide any. Add scenarios.")
    for name, shift_cells in shifted.groupby("environment"):
        has_few_episodes = cells.attrs["counted"] and shift_cells["episodes"].median() < dataset.episodes / 2
        if shift_cells["strategy"].nunique() < 2 or has_few_episodes:
            raise UserError(f"{cells.attrs['source']}: {name!r} has only trials. Measure it in full: `mgce rollout`.")
    calls, parts = [(name, seed) for name in names for seed in repeats], []
    with ray_session(address, workers), progress_bar("Comparing", len(calls)) as advance:
        comparison = Comparison(cells, to_dataset, k)
        anchors = dict(stream_tasks(comparison.chosen_anchor, [(seed,) for seed in repeats if len(shifted)], workers))
        for part in stream_tasks(
            comparison.held_out_predictions, [(*call, anchors.get(call[1])) for call in calls], workers
        ):
            parts.append(part)
            advance(1)
    predictions = pd.concat(parts, ignore_index=True).sort_values(["model", "seed"], kind="stable")
    figures = summarise(predictions, anchors)
    if folder:
        write_table(figures, folder / TABLE_FILE)
        shown = predictions[(predictions["seed"] == 0) & (predictions["anchor"] == anchors.get(0, ""))]
        write_table(shown.drop(columns=["seed", "half_width"]), folder / "predictions.csv")
        (folder / "comparison.html").write(comparison_page(figures, shown))
    return figures
