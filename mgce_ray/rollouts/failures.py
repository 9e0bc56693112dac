"""What went wrong in play, in a form that travels from an actor to the driver."""

import math
import traceback
from dataclasses import dataclass
from pathlib import Path

from mgce_ray.common.errors import PlayError, UserError
from mgce_ray.common.watchdog import Stalled

LONGEST_CAUSE = 1000  # characters; an error may quote a whole observation


@dataclass(frozen=True)
class Failure:
    cause: str
    in_study: bool = False  # a mistake in the study, as opposed to a game or policy that broke in play
    seed: int | None = None  # of the one episode that is to blame


def failures_in_a_row(allowed_share: float) -> int:
    """How many episodes in a row must fail to show that a cell is past its `allowed_share` of failures.

    In a cell that is just within it, and that share is at most a half, they do so less than once in 4,000 times.
    """
    return 2 + math.ceil(20 * allowed_share)


def describe_failure(error: BaseException) -> str:
    """The `error`, with the deepest line of the first code outside this package that it passed through."""
    own = isinstance(error, UserError | PlayError | Stalled)
    text = str(error) if own else f"{type(error).__name__}: {error}"[:LONGEST_CAUSE]
    package = str(Path(__file__).parents[1])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(package)]
    if isinstance(error, UserError | PlayError) or not frames:
        return text
    frame = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f"{text} (at {Path(frame.filename).name}, line {frame.lineno})"
