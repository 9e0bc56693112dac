"""Playing a study in the caller's process, and leaving that as it was."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mgce_ray.common.user_code import visiting
from mgce_ray.core.study import Study


@contextmanager
def playing_here(study: Study) -> Iterator[None]:
    """The body runs in the `study`'s folder. It may seed the global generators, from which a training draws."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        with visiting(study.root):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
