"""The paper's three modalities of a scenario, cached by their content."""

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
    encoding: EmbeddingSpec
    key: str | None = field(default_factory=lambda: os.environ.get(KEY_VARIABLE), repr=False)

    def cached(self, portrait: ScenarioDescription, modality: Modality) -> Location:
        """The vector's file, named by all that decides it."""
        image, text, models = portrait.image or b"", portrait.description, self.encoding
        if modality != "text":
            _require_image(portrait)
        if modality != "image" and not text:
            raise UserError(f"embed: the scenario {portrait.scenario!r} has no `description` of its rules. Add one.")
        content = {
            "image": (models.image_model, image),
            "text": (models.text_model, text),
            "situation": (models.situation_model, models.endpoint, models.text_model, PROMPT, image, text),
        }[modality]
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        return locate(home / "mgce-ray" / "embeddings" / f"{digest(modality, *content)}.npy")

    def encode(self, name: str, portrait: ScenarioDescription, modality: Modality) -> Iterator[tuple[str, bytes]]:
        from mgce_ray.embedding import encoders

        models, image, text = self.encoding, portrait.image or b"", portrait.description or ""
        if modality == "situation" and models.endpoint:
            text = describe_at(models.endpoint, models.situation_model, image, PROMPT + text, self.key)
        elif modality == "situation":
            text = encoders.describe_here(models.situation_model, image, PROMPT + text)
        seen = modality == "image"
        vector = (
            encoders.encode_image(models.image_model, image) if seen else encoders.encode_text(models.text_model, text)
        )
        np.save(file := io.BytesIO(), vector)
        yield name, file.getvalue()


def _require_image(portrait: ScenarioDescription) -> None:
    try:
        Image.open(io.BytesIO(portrait.image or b"")).verify()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"embed: the scenario {portrait.scenario!r} has no readable `image`. Give a PNG or JPEG."
        ) from error
