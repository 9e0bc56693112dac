"""What a game reports in its info over an episode, and the success and scores that follow from it."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mgce_ray.common.errors import PlayError, UserError
from mgce_ray.core.study import SB3_SUCCESS, InfoScore, Success


def info_value(info: Mapping[str, Any], key: str) -> Any:
    """The value under `key`, where `a.b` may also be a nested one. None if `info` has none."""
    if key in info:
        return info[key]
    value: Any = info
    for part in key.split("."):
        if not (isinstance(value, Mapping) and part in value):
            return None
        value = value[part]
    return value


class Series:
    """The values of one key for one agent. What `reset` reported is no step's value, and only stands in for `last`."""

    def __init__(self, key: str) -> None:
        self.key, self.last = key, math.nan
        self.values: list[float] = []
        self.is_current = False  # whether the latest step reported it
        self.first_true = self.true_since = 0  # the first step with a true value, and the first of the latest streak

    def add(self, value: Any, step: int) -> None:
        """Note `value`, reported on `step`, which is 0 for `reset`."""
        try:
            self.last = number = float(value if isinstance(value, float | int) else np.asarray(value).item())
        except (TypeError, ValueError) as error:
            raise PlayError(f"the game's info has {value!r:.60} under {self.key!r}, not a number.") from error
        if step:
            self.values.append(number)
            if number and not math.isnan(number):
                self.first_true = self.first_true or step
                self.true_since = self.true_since if self.true_since and self.is_current else step
            else:
                self.true_since = 0
        self.is_current = True


def info_score(series: Series, score: InfoScore) -> float:
    """One agent's `score`, from its `series`."""
    if score.reduction is None and len(series.values) > 1:
        raise UserError(
            f"the game reports {score.key!r} on more than one step, so `info.{score.key}` is ambiguous. Write "
            f"`sum(info.{score.key})` for a value that each step adds, `last(info.{score.key})` for a running total or "
            "a final value, or max, min or mean."
        )
    if score.reduction == "sum":
        return sum(series.values)
    if score.reduction in (None, "last") or not series.values:
        return series.last
    return float(getattr(np, str(score.reduction))(series.values))


def success_step(series: Series, success: Success, measures: Collection[str]) -> int:
    """The step on which one agent succeeded, or 0 if it did not.

    `success` says which steps count. Where it does not and the `measures` depend on that, this raises `UserError`.
    """
    at_any, at_end = series.first_true, series.true_since if series.is_current else 0
    if success.when == "any":
        return at_any
    if success.when is None and ("success" in measures or "speed" in measures):
        if success.key == SB3_SUCCESS:  # it is judged on the last step, unless it was reported only earlier
            is_ambiguous = series.true_since != at_end
        else:
            is_ambiguous = at_any != at_end if "speed" in measures else bool(at_any) != bool(at_end)
        if is_ambiguous:
            raise UserError(
                f"success: {success.key!r} was true on step {at_any} of an episode and not on every later one. Write "
                f"`success: {{key: {success.key}, when: any}}` if reaching the goal counts, or `when: end` if it must "
                "hold on the last step."
            )
    return at_end
