"""The JSON Schema of study files, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from mgce_ray.core.battle_study import BattleStudy
from mgce_ray.core.study import Study

_SHORT_FORMS = {
    "StrategySpec": ["string"],
    "Success": ["string"],
    "Wrapper": ["string", "object"],
    "TrainingSpec": ["string"],
    "EmbeddingSpec": ["string", "array"],
}
_NAME_LISTS = (
    "capabilities",
    "controls",
    "only",
    "depends",
    "modalities",
    "untracked",
    "keep_wrappers",
    "metrics",
    "wrappers",
)


def schema() -> dict[str, Any]:
    """The JSON Schema of study files, with which an editor can complete and check one.

    Returns:
        The schema, as a dict.

    Example:
        >>> import mgce_ray
        >>> mgce_ray.schema()["$defs"]["Study"]["required"]
        ['scenarios', 'strategies']
    """
    definitions = models_json_schema([(Study, "validation"), (BattleStudy, "validation")])[1]["$defs"]
    for name, definition in definitions.items():
        for key in set(_NAME_LISTS) & set(definition.get("properties", ())):
            definition["properties"][key] = {"anyOf": [definition["properties"][key], {"type": "string"}]}
        if name in _SHORT_FORMS:
            definitions[name] = {"anyOf": [definition, {"type": _SHORT_FORMS[name]}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "mgce-ray study",
        "if": {"required": ["battles"]},
        "then": {"$ref": "#/$defs/BattleStudy"},
        "else": {"$ref": "#/$defs/Study"},
        "$defs": definitions,
    }
