"""Scenario descriptions with their pretrained embeddings. What the cache lacks is computed on Ray."""

import importlib.util
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from pydantic import ValidationError

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, explain_invalid
from mgce_ray.common.progress_bar import progress_bar
from mgce_ray.core.embedding_spec import EmbeddingSpec
from mgce_ray.tables.scenario_descriptions import ScenarioDescription

if TYPE_CHECKING:
    from mgce_ray.core.study import Study

# The modalities' names, in a list or separated by commas; or the fields of an `EmbeddingSpec`.
Embed: TypeAlias = str | Sequence[str] | dict[str, Any] | None


def embedding_spec(embed: Embed, **options: str | None) -> EmbeddingSpec:
    """From the options `embed`, `endpoint` and `situation_model`."""
    try:
        return EmbeddingSpec.model_validate((embed if isinstance(embed, dict) else {"modalities": embed}) | options)
    except ValidationError as error:
        raise UserError(f"{argument('embed')}: {explain_invalid(error, EmbeddingSpec.model_fields)}") from error


def study_descriptions(
    study: "Study", embedding: EmbeddingSpec, workers: int | None, address: str | None
) -> list[ScenarioDescription]:
    from mgce_ray.core.cells import expand, scenarios_of
    from mgce_ray.distributed.parallel_map import stream_tasks
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.distributed.study_bundle import Bundle
    from mgce_ray.games.describe_scenarios import describe_scenario, describe_with_images
    from mgce_ray.rollouts.files_to_ship import needed_files

    scenarios = scenarios_of(expand(study))
    if not {"image", "situation"} & set(embedding.modalities):
        return with_embeddings([describe_scenario(scenario) for scenario in scenarios], embedding, workers, address)
    with ray_session(address, workers):
        bundle = Bundle.of(study.root, needed_files(study))
        descriptions = stream_tasks(lambda: describe_with_images(scenarios, bundle.enter()), [()], workers)
        return with_embeddings(list(descriptions), embedding, workers, address)


def with_embeddings(
    descriptions: list[ScenarioDescription], embedding: EmbeddingSpec, workers: int | None, address: str | None
) -> list[ScenarioDescription]:
    if not embedding.pretrained:
        return descriptions
    if not descriptions:
        raise UserError(
            f"{argument('embed')} needs each scenario's description and image. "
            f"Give their table with {argument('scenarios')}."
        )
    from mgce_ray.distributed.parallel_map import stream_tasks
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.embedding.modalities import Encoder

    encoder = Encoder(embedding)
    files = [
        {modality: encoder.cache_file(description, modality) for modality in embedding.pretrained}
        for description in descriptions
    ]
    missing = {
        file.name: (file, description, modality)
        for description, by_modality in zip(descriptions, files, strict=True)
        for modality, file in by_modality.items()
        if not file.is_file()
    }
    if missing:
        if not importlib.util.find_spec("transformers"):
            raise UserError('embed: it needs transformers. In a clone of mgce-ray, run: pip install ".[embed]"')
        calls = [(name, description, modality) for name, (_, description, modality) in missing.items()]
        with ray_session(address, workers), progress_bar("Embedding", len(calls)) as advance:
            for name, vector in stream_tasks(encoder.encode, calls, workers):
                missing[name][0].write(vector)
                advance(1)
    return [
        replace(
            description,
            vectors={modality: np.load(io.BytesIO(file.read_bytes())) for modality, file in by_modality.items()},
        )
        for description, by_modality in zip(descriptions, files, strict=True)
    ]
