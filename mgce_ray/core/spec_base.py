"""The base of everything that a study declares."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, value: Any) -> Any:
        """A key with nothing after it takes its default, and `yes` is not the number 1."""
        if not isinstance(value, dict):
            return value
        for key, field in cls.model_fields.items():
            if isinstance(value.get(key), bool) and field.annotation in (int, float, int | None):
                raise ValueError(f"{key} must be a number, not yes or no.")
        return {key: given for key, given in value.items() if given is not None or key not in cls.model_fields}
