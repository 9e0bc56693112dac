"""What a job has to tell an experiment tracker. Without a listener, it goes nowhere."""

from collections.abc import Callable
from typing import Any

listeners: list[Callable[[dict[str, Any]], None]] = []


def emit(values: dict[str, Any]) -> None:
    """Numbers, tables, figures and models, by name."""
    for listener in listeners:
        listener(values)
