"""Making a library's game from its id, a scenario's parameters and its horizon. The libraries are optional."""

from typing import Any

import gymnasium

from mgce_ray.common.errors import UserError, suggest


def gymnasium_game(name: str, params: dict[str, Any], horizon: int | None) -> Any:
    defaults: dict[str, Any] = {"disable_env_checker": True}
    return gymnasium.make(name, **defaults | params | _given(max_episode_steps=horizon))


def gymnasium_vector(name: str, params: dict[str, Any], horizon: int | None) -> Any:
    # A vector game that is registered without a limit, as ALE's are, may not take one.
    is_limited = name in gymnasium.registry and gymnasium.registry[name].max_episode_steps
    return gymnasium.make_vec(name, **params | _given(max_episode_steps=is_limited and horizon))


def envpool_pool(name: str, params: dict[str, Any], horizon: int | None) -> Any:
    import envpool

    return envpool.make_gymnasium(name, **params | _given(max_episode_steps=horizon))


def vmas_environment(name: str, params: dict[str, Any], horizon: int | None) -> Any:
    import vmas

    # Some scenarios draw their world when they are built.
    return vmas.make_env(name, **{"seed": 0} | params | _given(max_steps=horizon))


def check_envpool(name: str) -> None:
    import envpool

    if name not in (known := envpool.list_all_envs()):
        raise UserError(f"game: EnvPool has no game {name!r}. {suggest(name, known)}")


def check_vmas(name: str) -> None:
    import vmas

    if name not in (known := [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]):
        raise UserError(f"game: VMAS has no scenario {name!r}. {suggest(name, known)}")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}
