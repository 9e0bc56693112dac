"""Embedding a scenario's image, text and situation with pretrained models, cached by content."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import digest
from mgce_ray.common.storage import Location, locate
from mgce_ray.core.embedding_spec import EmbeddingSpec, Modality
from mgce_ray.embedding.endpoint import KEY_VARIABLE, describe_at
from mgce_ray.tables.scenario_descriptions import ScenarioDescription

PROMPT = "This is the start of a game, seen from above. Describe the situation, and what makes it hard. The rules: "


@dataclass(frozen=True)
class Encoder:
    spec: EmbeddingSpec
    key: str | None = field(default_factory=lambda: os.environ.get(KEY_VARIABLE), repr=False)

    def cache_file(self, scenario: ScenarioDescription, modality: Modality) -> Location:
        """The vector's file in the cache, named by a hash of the models and the inputs."""
        image, text, models = scenario.image or b"", scenario.description, self.spec
        if modality != "text":
            _require_image(scenario)
        if modality != "image" and not text:
            raise UserError(f"embed: the scenario {scenario.scenario!r} has no `description` of its rules. Add one.")
        content = {
            "image": (models.image_model, image),
            "text": (models.text_model, text),
            "situation": (models.situation_model, models.endpoint, models.text_model, PROMPT, image, text),
        }[modality]
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        return locate(home / "mgce-ray" / "embeddings" / f"{digest(modality, *content)}.npy")

    def encode(self, name: str, scenario: ScenarioDescription, modality: Modality) -> Iterator[tuple[str, bytes]]:
        """A Ray task, which yields `name` and the vector as the bytes of a .npy file."""
        from mgce_ray.embedding import encoders

        models, image, text = self.spec, scenario.image or b"", scenario.description or ""
        if modality == "situation" and models.endpoint:
            text = describe_at(models.endpoint, models.situation_model, image, PROMPT + text, self.key)
        elif modality == "situation":
            text = encoders.describe_here(models.situation_model, image, PROMPT + text)
        if modality == "image":
            vector = encoders.encode_image(models.image_model, image)
        else:
            vector = encoders.encode_text(models.text_model, text)
        np.save(file := io.BytesIO(), vector)
        yield name, file.getvalue()


def _require_image(scenario: ScenarioDescription) -> None:
    try:
        Image.open(io.BytesIO(scenario.image or b"")).verify()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"embed: the scenario {scenario.scenario!r} has no readable `image`. Give a PNG or JPEG."
        ) from error
