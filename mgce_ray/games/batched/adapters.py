"""From a batched environment to its library's adapter."""

from typing import Any

from mgce_ray.common.errors import UserError
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.batched.envpool_pool import EnvPoolSimulator
from mgce_ray.games.batched.gymnasium_vector import AleSimulator, VectorSimulator
from mgce_ray.games.batched.sb3_vec_env import VecEnvSimulator
from mgce_ray.games.batched.simulator import Simulator, close_quietly
from mgce_ray.games.batched.vmas_environment import VmasSimulator
from mgce_ray.games.training_wrappers import TrainingSetup

# The first that fits is used: EnvPool's and ALE's are also Gymnasium environments.
ADAPTERS: tuple[type[Simulator], ...] = (
    EnvPoolSimulator,
    AleSimulator,
    VectorSimulator,
    VecEnvSimulator,
    VmasSimulator,
)


def adapter_for(env: Any) -> type[Simulator] | None:
    """None if `env` is not a batched environment."""
    return next((adapter for adapter in ADAPTERS if adapter.adapts(env)), None)


def adapted(env: Any, size: int, spec: ScenarioSpec, setup: TrainingSetup) -> Simulator:
    """A simulator that owns `env`, which is closed if it is refused.

    Args:
        env: as the user's factory made it.
        size: the `num_envs` that the factory was given.
        spec: the scenario that declares it.
        setup: what the strategy adds to it.
    """
    try:
        adapter = adapter_for(env)
        simulator = adapter(env, spec, setup) if adapter else None
        if not simulator or simulator.size != size:
            gave = f"{simulator.size} environments" if simulator else f"a {type(env).__name__}"
            raise UserError(f"game: it gave {gave} for num_envs={size}. Return a new batch of that size in each call.")
    except BaseException:
        close_quietly(env)
        raise
    return simulator
