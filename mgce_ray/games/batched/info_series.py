"""What a batch of episodes reports in its info, as arrays. The rules are those of `games/info_values.py`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mgce_ray.common.errors import PlayError
from mgce_ray.core.study import InfoScore, Success
from mgce_ray.games.info_values import Series, info_score, info_value, success_step


class Report(NamedTuple):
    """One info key on one step, by row."""

    values: np.ndarray
    is_given: np.ndarray


def batch_report(info: Mapping[str, Any], key: str) -> Report | None:
    """From an `info` of arrays, in which Gymnasium's `_key` says which rows have a value. None if it lacks `key`."""
    if (found := info_value(info, key)) is None:
        return None
    values = found.detach().cpu().numpy() if hasattr(found, "detach") else np.asarray(found)
    if not values.ndim or values.size != len(values):
        raise PlayError(f"the game's info has {found!r:.60} under {key!r}, not one number for each environment.")
    parents, dot, name = key.rpartition(".")
    marks = info.get(f"_{key}") if key in info else info_value(info, f"{parents}{dot}_{name}")
    is_given = np.ones(len(values), bool) if marks is None else np.array(marks.tolist(), bool)
    if values.dtype.kind not in "biuf":
        return _report(key, [value if given else None for value, given in zip(values.ravel(), is_given, strict=True)])
    return Report(values.ravel().astype(float), is_given)


def list_report(infos: Iterable[Mapping[str, Any] | None], key: str) -> Report | None:
    """From one of the `infos` for each row. None if they all lack `key`."""
    return _report(key, [info_value(info, key) if info else None for info in infos])


def _report(key: str, values: Any) -> Report | None:
    is_given = np.array([value is not None for value in values])
    if not is_given.any():
        return None
    numbers, series = np.zeros(len(values)), Series(key)
    for row in np.flatnonzero(is_given):
        series.add(values[row], 0)
        numbers[row] = series.last
    return Report(numbers, is_given)


class SeriesBatch:
    """One agent's `Series` of a `key` in each of so many `episodes`, as running totals."""

    def __init__(self, key: str, episodes: int) -> None:
        self.key, self.is_reported = key, np.zeros(episodes, bool)
        self.last, self._sum = np.full(episodes, np.nan), np.zeros(episodes)
        self._max, self._min = np.full(episodes, -np.inf), np.full(episodes, np.inf)
        self._count, self._last_step, self._first_true, self._true_since = np.zeros((4, episodes), np.int64)

    def add(self, episodes: np.ndarray, values: np.ndarray, step: int) -> None:
        """Note the `values` that these `episodes` reported on `step`, which is 0 for `reset`."""
        self.is_reported[episodes], self.last[episodes] = True, values
        if not step:
            return
        self._count[episodes] += 1
        self._sum[episodes] += values
        self._max[episodes] = np.maximum(self._max[episodes], values)
        self._min[episodes] = np.minimum(self._min[episodes], values)
        is_true, first, since = np.abs(values) > 0, self._first_true[episodes], self._true_since[episodes]
        goes_on = (since > 0) & (self._last_step[episodes] == step - 1)
        self._first_true[episodes] = np.where(first > 0, first, is_true * step)
        self._true_since[episodes] = is_true * np.where(goes_on, since, step)
        self._last_step[episodes] = step

    def scores(self, score: InfoScore, is_over: np.ndarray) -> np.ndarray:
        """Each episode's `score`. Raises `UserError` if it is ambiguous in one that `is_over`."""
        most_reported = Series(self.key)
        most_reported.values = [0.0] * self._count[is_over].max(initial=0)
        info_score(most_reported, score)
        if score.reduction == "sum":
            return self._sum
        reduced = {"max": self._max, "min": self._min, "mean": self._sum / np.maximum(self._count, 1)}
        return np.where(self._count > 0, reduced.get(str(score.reduction), self.last), self.last)

    def success_steps(self, success: Success, measures: Collection[str], steps: np.ndarray) -> np.ndarray:
        """The `success_step`, for this `success` and `measures`, of each episode that ended after so many `steps`."""
        found, series = np.zeros(len(steps), np.int64), Series(self.key)
        for episode in np.flatnonzero((steps > 0) & (self._first_true > 0) & ~np.isnan(self.last)):
            series.first_true, series.true_since = self._first_true[episode], self._true_since[episode]
            series.is_current = self._last_step[episode] == steps[episode]
            found[episode] = success_step(series, success, measures)
        return found
