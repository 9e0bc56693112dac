"""The parts of HTTP requests and answers that all kinds of model share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


class Request(BaseModel):
    model_config = STRICT
    version: Text | None = Field(None, description="Answer only from this version of the model.")


class Answer(BaseModel):
    version: str


class Refusal(BaseModel):
    detail: str
