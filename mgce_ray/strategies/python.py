"""Policies written in Python: a function of a batch, or an object with state per episode."""

from collections.abc import Callable
from typing import Any

from mgce_ray.core.errors import UserError
from mgce_ray.core.study import StrategySpec
from mgce_ray.core.user_code import import_reference
from mgce_ray.games.arena import Batch, Seat, Turn
from mgce_ray.strategies.checked import checked_actions
from mgce_ray.strategies.policy import Policy


def load_python(reference: str, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    target = import_reference(reference, root)
    if not callable(target):
        raise UserError(f"{reference} is not a function. Name a function from observations to actions.")
    return FunctionPolicy(target, spec, seat)


class FunctionPolicy(Policy):
    def __init__(self, function: Callable[..., Any], spec: StrategySpec, seat: Seat) -> None:
        super().__init__(seat)
        self._function = function

    def act(self, turn: Turn) -> Batch:
        actions = self._function(turn.observations)
        return checked_actions(self.space_of(actions), actions, turn)
