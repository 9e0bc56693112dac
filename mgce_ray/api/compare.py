"""`compare`: every capability model on one table."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mgce_ray.api.arguments import check_workers, in_range
from mgce_ray.capability.analysis.model_comparison import ABLATIONS, Split, summarise
from mgce_ray.capability.catalog import CAPABILITY_MODELS
from mgce_ray.capability.report.comparison_page import comparison_page
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, split_names
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.common.storage import PathLike, output_folder
from mgce_ray.core.embedding_spec import PRETRAINED
from mgce_ray.distributed.runtime import ray_session
from mgce_ray.distributed.tasks import stream_tasks
from mgce_ray.fitting.model_kinds import choose
from mgce_ray.tables.table_files import TableSource, write_table
from mgce_ray.workflows.score_sources import read_sources

TABLE = "comparison.csv"


def compare(
    scores: TableSource,
    out: PathLike | None = None,
    *,
    models: Sequence[str] | str | None = None,
    ablation: bool = False,
    seeds: int = 3,
    k: float | None = None,
    workers: int | None = None,
    address: str | None = None,
    **table: Any,
) -> pd.DataFrame:
    """MAE, RMSE, R² and coverage of each model, in the scores' units.

    In each shift, one strategy's cells predict the others'. A table without shifts has a fifth of its cells hidden.
    `ablation` compares MGCE without each set of the three modalities instead. `table` is as for `fit`.
    """
    check_workers(workers)
    names = list(ABLATIONS) if ablation else list(dict.fromkeys(split_names(models or list(CAPABILITY_MODELS))))
    for name in [] if ablation else names:
        choose(name, CAPABILITY_MODELS)
    folder = None if out is None else output_folder(out, TABLE, "comparison")
    repeats = range(in_range(argument("seeds"), seeds, 1, 1000))
    if ablation:
        table["embed"] = table.get("embed") or list(PRETRAINED)
    cells, gather = read_sources(scores, workers=workers, address=address, **table)
    dataset = gather(cells)
    if ablation and not set(PRETRAINED) <= set(dataset.modalities):
        raise UserError(f"{argument('ablation')} needs all of {', '.join(PRETRAINED)}. Leave out {argument('embed')}.")
    shifted = cells[cells["environment"] != dataset.base]
    if shifted.empty and len(cells) < len(dataset.strategies) + len(dataset.scenarios) + 2:
        raise UserError(f"{cells.attrs['source']}: it has no shift, and too few cells to hide any. Add scenarios.")
    for name, own in shifted.groupby("environment"):
        if own["strategy"].nunique() < 2 or own["episodes"].median() < dataset.episodes / 2:
            raise UserError(f"{cells.attrs['source']}: {name!r} has only trials. Measure it in full: `mgce rollout`.")
    calls, parts = [(name, seed) for name in names for seed in repeats], []
    with ray_session(address, workers), progress_bar("Comparing", len(calls)) as advance:
        split = Split(cells, gather, k)
        chosen = dict(stream_tasks(split.chosen_anchor, [(seed,) for seed in repeats if len(shifted)], workers))
        for part in stream_tasks(split.judge, [(*call, chosen.get(call[1])) for call in calls], workers):
            parts.append(part)
            advance(1)
    answers = pd.concat(parts, ignore_index=True).sort_values(["model", "seed"], kind="stable")
    figures = summarise(answers, chosen)
    if folder:
        write_table(figures, folder / TABLE)
        shown = answers[(answers["seed"] == 0) & (answers["anchor"] == chosen.get(0, ""))]
        write_table(shown.drop(columns=["seed", "reach"]), folder / "predictions.csv")
        (folder / "comparison.html").write(comparison_page(figures, shown))
    return figures
