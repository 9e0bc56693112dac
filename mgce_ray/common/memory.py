"""This process's memory: how much it holds, and freeing large objects that refer to themselves."""

import gc
import math

import psutil

GARBAGE_BYTES = 64 * 2**20  # a collection takes up to 0.1 s, which is about as long as filling this much


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


class Garbage:
    """Python collects cycles by counting objects, not bytes, so a few dropped copies of a large game would stay."""

    def __init__(self) -> None:
        self.is_expected = False  # set it on dropping something that may be large
        self._least_bytes = math.inf  # since the last collection

    def make_room(self) -> None:
        """Call this before building something that may be large."""
        if self.is_expected or self._least_bytes == math.inf:
            self.is_expected, self._least_bytes = False, min(self._least_bytes, held := resident_bytes())
            if held > self._least_bytes + GARBAGE_BYTES:
                gc.collect()
                self._least_bytes = resident_bytes()
