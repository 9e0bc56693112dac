"""The base of everything that a study declares."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from mgce_ray.tables.names import CONTROL, HAS_CONTROL, composed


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

    # These names are written to tables, and must be the same when they are read back. Paths are left as they are.
    @field_validator("scenarios", "strategies", "shifts", "runs", mode="before", check_fields=False)
    @classmethod
    def _keys_are_names(cls, entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        named = {}
        for key, entry in entries.items():
            if (name := table_name(key)) in named:
                raise ValueError(f"{name!r} appears twice, with its accents encoded in two ways. Keep one.")
            named[name] = entry
        return named

    @field_validator("capabilities", "only", check_fields=False)
    @classmethod
    def _items_are_names(cls, names: list[str] | None) -> list[str] | None:
        return names and list(map(table_name, names))


def table_name(name: Any) -> Any:
    """The `name` as a table would give it back. What is not text is left to the field's own validation."""
    if not isinstance(name, str):
        return name
    if re.search(CONTROL, name):
        raise ValueError(f"the name {name!r} {HAS_CONTROL}")
    return composed(name)
