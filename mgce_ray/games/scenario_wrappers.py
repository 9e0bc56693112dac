"""The wrappers that a scenario puts around its game."""

from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from mgce_ray.common.errors import UserError, naming
from mgce_ray.common.live_objects import with_live_values
from mgce_ray.common.user_code import import_reference
from mgce_ray.core.study import Wrapper
from mgce_ray.games.batched.simulator import close_quietly
from mgce_ray.games.training_wrappers import IS_DECLARED, layers


def wrapped(env: Any, wrappers: list[Wrapper], root: str) -> Any:
    """`env` inside the `wrappers`, the first of them innermost. Their modules are looked for in `root` first."""
    for wrapper in wrappers:
        try:
            with naming("wrappers"):
                outer = _wrap(env, wrapper, root)
        except UserError:
            close_quietly(env)
            raise
        inner = {id(layer) for layer in layers(env)}
        for layer in layers(outer):
            if id(layer) not in inner:
                vars(layer)[IS_DECLARED] = True
        env = outer
    return env


def _wrap(env: Any, wrapper: Wrapper, root: str) -> Any:
    kind = import_reference(wrapper.name, root)
    try:
        outer = kind(env, **with_live_values(wrapper.arguments))
    except Exception as error:
        raise UserError(
            f"{wrapper.label} raised {type(error).__name__}: {str(error).rstrip('.')}. Check its arguments, and that "
            "it suits this game."
        ) from error
    if not isinstance(outer, gymnasium.Env | AECEnv | ParallelEnv):
        raise UserError(f"{wrapper.label} gave a {type(outer).__name__}. Have it return the wrapped environment.")
    return outer
