"""Portraits with their pretrained embeddings. What the cache lacks is computed on Ray."""

import importlib.util
import io
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from mgce_ray.core.encoding import Encoding
from mgce_ray.core.errors import UserError, explain_invalid
from mgce_ray.core.portraits import Portrait
from mgce_ray.core.progress import progress_bar

if TYPE_CHECKING:
    from mgce_ray.core.study import Study


def chosen_encoding(embed: Any, **options: str | None) -> Encoding:
    """From the options `embed`, `endpoint` and `situation_model`."""
    try:
        return Encoding.model_validate((embed if isinstance(embed, dict) else {"modalities": embed}) | options)
    except ValidationError as error:
        raise UserError(f"--embed: {explain_invalid(error, Encoding.model_fields)}") from error


def study_portraits(study: "Study", encoding: Encoding, workers: int | None, address: str | None) -> list[Portrait]:
    from mgce_ray.core.cells import expand, scenarios_of
    from mgce_ray.distributed.bundles import Bundle
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.distributed.tasks import spread_streams
    from mgce_ray.games.portraits import paint, sketch
    from mgce_ray.rollouts.shipping import needed_files

    scenarios = scenarios_of(expand(study))
    if not {"image", "situation"} & set(encoding.modalities):
        return embedded([sketch(scenario) for scenario in scenarios], encoding, workers, address)
    with ray_session(address, workers):
        bundle = Bundle.of(study.root, needed_files(study))
        portraits = spread_streams(lambda: paint(scenarios, bundle.enter()), [()], workers)
        return embedded(list(portraits), encoding, workers, address)


def embedded(portraits: list[Portrait], encoding: Encoding, workers: int | None, address: str | None) -> list[Portrait]:
    if not encoding.pretrained:
        return portraits
    if not portraits:
        raise UserError("--embed needs each scenario's description and image. Give their table with --scenarios.")
    from mgce_ray.distributed.runtime import ray_session
    from mgce_ray.distributed.tasks import spread_streams
    from mgce_ray.embedding.modalities import Encoder

    encoder = Encoder(encoding)
    files = [
        {modality: encoder.cached(portrait, modality) for modality in encoding.pretrained} for portrait in portraits
    ]
    missing = {
        file.name: (file, portrait, modality)
        for portrait, own in zip(portraits, files, strict=True)
        for modality, file in own.items()
        if not file.is_file()
    }
    if missing:
        if not importlib.util.find_spec("transformers"):
            raise UserError('embed: it needs transformers. In a clone of mgce-ray, run: pip install ".[embed]"')
        calls = [(name, portrait, modality) for name, (_, portrait, modality) in missing.items()]
        with ray_session(address, workers), progress_bar("Embedding", len(calls)) as advance:
            for name, vector in spread_streams(encoder.encode, calls, workers):
                missing[name][0].write(vector)
                advance(1)
    return [
        replace(portrait, vectors={modality: np.load(io.BytesIO(file.read_bytes())) for modality, file in own.items()})
        for portrait, own in zip(portraits, files, strict=True)
    ]
