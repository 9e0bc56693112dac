"""How a study, or a fit, asks for its scenarios to be embedded."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from mgce_ray.core.spec_base import Spec

Modality = Literal["parameters", "image", "text", "situation"]
PRETRAINED: tuple[Modality, ...] = ("image", "text", "situation")


class EmbeddingSpec(Spec):
    modalities: list[Modality] = ["parameters"]  # noqa: RUF012 - pydantic copies it
    image_model: str = "microsoft/swin-tiny-patch4-window7-224"
    text_model: str = "google-bert/bert-base-uncased"
    situation_model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    endpoint: str | None = Field(default=None, pattern=r"^https?://\S+$")  # where situation_model runs, if not here

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        value = dict(value) if isinstance(value, dict) else {"modalities": value}
        if isinstance(value.get("modalities"), str):
            value["modalities"] = value["modalities"].replace(",", " ").split()
        return value

    @model_validator(mode="after")
    def _endpoint_has_a_model(self) -> Self:
        if self.endpoint and not ("situation_model" in self.model_fields_set and "situation" in self.modalities):
            raise ValueError("an endpoint needs the modality `situation`, and a situation_model for it to run.")
        return self

    @property
    def pretrained(self) -> list[Modality]:
        return [modality for modality in PRETRAINED if modality in self.modalities]
