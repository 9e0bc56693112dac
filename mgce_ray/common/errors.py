"""The errors that users see, and the wording that they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    from pydantic import ValidationError


class UserError(ValueError):
    """A mistake in the input. The message names the place, the cause and the remedy."""


class PlayError(RuntimeError):
    """A game or a policy misbehaved, so a cell cannot be scored."""


class ReplayMismatch(RuntimeError):
    """An episode that was played again did not come out as its run recorded it."""


class CampaignError(RuntimeError):
    """Some cells failed. The others were played, and everything was written without the failed ones.

    Args:
        failures: one row per failed cell: `strategy`, `scenario`, `environment` and `cause`.
        result: what `run` or `rollout` would have returned.
    """

    def __init__(self, failures: "pd.DataFrame", result: Any = None) -> None:
        super().__init__(failures)
        self.failures = failures
        self.result = result

    def __str__(self) -> str:
        groups = self.failures.groupby(["strategy", "cause"], sort=False)
        lines = [
            f"  {strategy!r} in {listing(cells['scenario'] + ' (' + cells['environment'] + ')', 3)}: {cause}"
            for (strategy, cause), cells in groups
        ]
        return "\n".join([f"{len(self.failures)} cell(s) failed and have no score:", *lines[:20]])


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put `place` in front of the user errors raised inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from error


def listing(names: Iterable[object], limit: int = 8) -> str:
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def split_names(names: Iterable[str] | str) -> list[str]:
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)


def suggest(name: object, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest:
        return f"Did you mean {choices[nearest[0]]!r}?"
    return f"Choose from: {listing(choices.values(), limit=16)}." if choices else "Remove it."


def explain_invalid(error: "ValidationError", keys: Iterable[str]) -> str:
    """The most telling of pydantic's complaints as `place: cause`; `keys` are offered for a misspelt one."""
    # A misspelt key also makes the real one go missing, and the misspelling is the cause.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        cause = f"unknown key. {suggest(problem['loc'][-1], keys)}"
    elif problem["type"] == "missing":
        cause = "this key is required. Add it."
    elif problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
    elif problem["type"] in ("model_type", "dict_type"):
        cause = f"expected `key: value` entries, not {problem['input']!r:.80}."
    elif problem["type"] == "int_from_float":
        cause = f"expected a whole number, not {problem['input']:g}. To draw one, use choice or grid."
    else:
        cause = f"{problem['msg']}, not {problem['input']!r:.80}."
    return f"{place}: {cause}" if place else cause
