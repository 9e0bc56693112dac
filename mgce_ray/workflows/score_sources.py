"""Reading the scores, tags and scenarios that `fit` and `compare` are given, as tables or as a run folder."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from mgce_ray.capability.score_dataset import ScoreDataset, build_dataset
from mgce_ray.rollouts.run_folder import RunFolder
from mgce_ray.tables.scenario_descriptions import read_descriptions
from mgce_ray.tables.score_layouts import ScoreLayout
from mgce_ray.tables.score_tables import BASE, read_scores, read_tags
from mgce_ray.tables.table_files import TableSource
from mgce_ray.workflows.folder_episodes import folder_scores
from mgce_ray.workflows.scenario_embeddings import Embed, embedding_spec, study_descriptions, with_embeddings


def read_sources(
    scores: TableSource,
    *,
    tags: TableSource | None = None,
    scenarios: TableSource | None = None,
    score: str = "score",
    environment: str | None = None,
    bounds: Sequence[float] | None = None,
    lower_is_better: bool = False,
    embed: Embed = None,
    endpoint: str | None = None,
    situation_model: str | None = None,
    workers: int | None = None,
    address: str | None = None,
    layout: ScoreLayout | None = None,
    step: float | None = None,
) -> tuple[pd.DataFrame, Callable[[pd.DataFrame], ScoreDataset]]:
    """The measured cells, and a function that builds a dataset from any subset of them.

    The arguments are those of `mgce_ray.fit`. A run folder brings its own tags and scenarios.
    """
    embedding = embedding_spec(embed, endpoint=endpoint, situation_model=situation_model)
    run = RunFolder.given(scores)
    cells = read_scores(
        folder_scores(run, score) if run else scores, score, environment or BASE, layout=layout, step=step
    )
    if run and tags is None and (run / "tags.csv").is_file():
        tags = run / "tags.csv"
    tag_table = None if tags is None else read_tags(tags)
    if run and scenarios is None and embedding.pretrained:
        from mgce_ray.core.study_file import load_play_study

        descriptions = study_descriptions(load_play_study(run / "study.yaml"), embedding, workers, address)
    else:
        scenarios = run / "scenarios.csv" if run and scenarios is None else scenarios
        needs_images = bool({"image", "situation"} & set(embedding.modalities))
        descriptions = with_embeddings(
            [] if scenarios is None else read_descriptions(scenarios, needs_images), embedding, workers, address
        )
    return cells, partial(
        build_dataset, tags=tag_table, base=environment, bounds=bounds, lower_is_better=lower_is_better,
        descriptions=descriptions, modalities=list(dict.fromkeys(embedding.modalities)),
    )  # fmt: skip
