"""What Gymnasium's and Stable-Baselines3's batches of ordinary games have in common."""

from collections.abc import Callable, Sequence
from typing import Any

# Finished slots are stepped with the rest, so a wide batch of ordinary games only wastes more steps.
LARGEST_LOCAL_BATCH = 50
LARGEST_REMOTE_BATCH = 4  # each slot is a process, whose memory a dry run does not see


class SlotGames:
    """The games in a batch's slots. `ask(name, *arguments)` calls a method of each."""

    def __init__(self, ask: Callable[..., Sequence[Any]]) -> None:
        self._ask = ask
        self._has_masks = self._has("action_masks")  # the convention of Stable-Baselines3's MaskablePPO

    def masks(self) -> Sequence[Any] | None:
        return self._ask("action_masks") if self._has_masks else None

    def limit(self) -> int | None:
        return self._largest("_max_episode_steps")

    def counted_steps(self) -> int | None:
        return self._largest("_elapsed_steps")

    def _has(self, name: str) -> bool:
        return all(self._ask("has_wrapper_attr", name))

    def _largest(self, name: str) -> int | None:
        return max(filter(None, self._ask("get_wrapper_attr", name)), default=None) if self._has(name) else None
