"""Parameter draws: `{uniform: [a, b]}`, `{log_uniform: [a, b]}`, `{choice: [...]}` and `{grid: [...]}`."""

import difflib
import math
from typing import Any

from mgce_ray.common.hashing import derive_seed

KINDS = ("uniform", "log_uniform", "choice", "grid")


def kind_of(value: Any) -> str | None:
    """Which draw `value` is, or None for a plain value."""
    key = next(iter(value)) if isinstance(value, dict) and len(value) == 1 else None
    return key if key in KINDS else None


def validate(value: Any) -> Any:
    kind = kind_of(value)
    if kind is None:
        key = next(iter(value)) if isinstance(value, dict) and len(value) == 1 else ""
        if nearest := difflib.get_close_matches(str(key), KINDS, n=1, cutoff=0.8):
            raise ValueError(f"{key!r} is not a draw. Did you mean {nearest[0]!r}?")
        return value
    options = value[kind]
    if not isinstance(options, list) or not options:
        raise ValueError(f"{kind} needs a list, as in {{{kind}: [1, 2]}}.")
    if kind in ("uniform", "log_uniform"):
        numbers = all(isinstance(end, int | float) and math.isfinite(end) for end in options)
        if len(options) != 2 or not numbers or options[0] > options[1]:
            raise ValueError(f"{kind} needs two numbers, [low, high], not {options}.")
        if kind == "log_uniform" and options[0] <= 0:
            raise ValueError(f"log_uniform needs a range above 0, not {options}.")
    return value


def draw(value: Any, *key: object) -> Any:
    """The value for one variant. It depends on `key` alone, so other parameters never move it."""
    kind = kind_of(value)
    if kind is None:
        return value
    options, quantile = value[kind], derive_seed(*key) / 2**31
    if kind == "uniform":
        return options[0] + quantile * (options[1] - options[0])
    if kind == "log_uniform":
        return options[0] * (options[1] / options[0]) ** quantile
    return options[int(quantile * len(options))]
