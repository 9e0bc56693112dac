"""Observation statistics that training saved, applied frozen."""

from collections.abc import Callable
from pathlib import Path

from gymnasium import Space

from mgce_ray.games.arena import Batch
from mgce_ray.strategies.policy import Policy


def load_statistics(file: Path, space: Space) -> Callable[[Batch], Batch]:
    raise NotImplementedError


def normalised(policy: Policy, file: Path) -> Policy:
    raise NotImplementedError
