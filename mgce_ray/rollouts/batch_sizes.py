"""How many episodes of a scenario to play together, from what a dry run measured.

The choice is coarse, so that two machines nearly always make the same one. A run folder records it.
"""

from typing import NamedTuple

SIZES = (1, 4, 12, 50, 250, 1000, 4000, 16000)
SHARD_SECONDS = 1.5  # longer shards leave actors idle at the end, and a crash loses more
# A batch's copies are built for each variant. That may take this share of the variant's play, within these seconds.
BUILDING_SHARE, BUILDING_SECONDS = 0.25, (0.25, 1.0)
BATCH_BYTES = 256 * 2**20
FEWEST_WIDE_SHARDS = 8  # above 50 episodes, a batch is not worth leaving a cell fewer shards than this


class Costs(NamedTuple):
    """Of one more episode in a batch."""

    seconds: float
    building_seconds: float
    bytes: float


def affordable_batch(costs: Costs, largest: int, variant_seconds: float) -> int:
    """The largest of `SIZES`, up to `largest`, whose time and memory are within bounds at these `costs`.

    All strategies together play a variant in `variant_seconds`.
    """
    always, at_most = BUILDING_SECONDS
    limits = Costs(SHARD_SECONDS, min(max(BUILDING_SHARE * variant_seconds, always), at_most), BATCH_BYTES)
    fitting = (size for size in SIZES if all(size * cost <= limit for cost, limit in zip(costs, limits, strict=True)))
    return max((size for size in fitting if size <= largest), default=1)


def next_size(size: int) -> int:
    return next((larger for larger in SIZES if larger > size), size)
