"""The `learn` key of a strategy: the table of algorithms, their settings, and where the weights go."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from mgce_ray.common.errors import suggest
from mgce_ray.common.hashing import digest
from mgce_ray.core.spec_base import Spec

ActionType = Literal["continuous", "discrete"]
CONTINUOUS: tuple[ActionType, ...] = ("continuous",)
DISCRETE: tuple[ActionType, ...] = ("discrete",)


@dataclass(frozen=True)
class Algorithm:
    action_types: tuple[ActionType, ...]  # those that it suits; where a game takes both, it uses the first
    update_rule: str  # `module:Class` in mgce_ray.learning, as text so that checking a study does not import torch
    options: dict[str, Any] = field(default_factory=dict)  # keyword arguments of that class


# A single-agent algorithm that each agent runs for itself is its independent form, so ppo is ippo and sac is isac.
ALGORITHMS = {
    "ppo": Algorithm(CONTINUOUS + DISCRETE, "policy_gradients:Ppo", {"central": False}),
    "ippo": Algorithm(CONTINUOUS + DISCRETE, "policy_gradients:Ppo", {"central": False}),
    "mappo": Algorithm(CONTINUOUS + DISCRETE, "policy_gradients:Ppo", {"central": True}),
    "sac": Algorithm(CONTINUOUS, "actor_critics:Sac", {"central": False}),
    "isac": Algorithm(CONTINUOUS, "actor_critics:Sac", {"central": False}),
    "masac": Algorithm(CONTINUOUS, "actor_critics:Sac", {"central": True}),
    "td3": Algorithm(CONTINUOUS, "actor_critics:Td3", {"central": False}),
    "matd3": Algorithm(CONTINUOUS, "actor_critics:Td3", {"central": True}),
    "iddpg": Algorithm(CONTINUOUS, "actor_critics:Ddpg", {"central": False}),
    "maddpg": Algorithm(CONTINUOUS, "actor_critics:Ddpg", {"central": True}),
    "iql": Algorithm(DISCRETE, "q_learning:Iql"),
    "vdn": Algorithm(DISCRETE, "q_learning:ValueMixing", {"monotonic": False}),
    "qmix": Algorithm(DISCRETE, "q_learning:ValueMixing", {"monotonic": True}),
    "dcg": Algorithm(DISCRETE, "q_learning:Dcg"),
    "qtran": Algorithm(DISCRETE, "q_learning:Qtran"),
    "coma": Algorithm(DISCRETE, "policy_gradients:Coma"),
}


class TrainingSpec(Spec):
    algorithm: str
    steps: int = Field(300_000, ge=1, le=10**12)  # of the game, over all episodes
    batch: int = Field(3000, ge=1, le=10**6)  # steps played between rounds of updates
    minibatch: int = Field(256, ge=2, le=10**5)
    epochs: int = Field(4, ge=1, le=1000)  # on-policy: passes over each batch
    steps_per_update: float = Field(50, gt=0)  # off-policy
    replay: int = Field(100_000, ge=1, le=10**8)  # off-policy: the latest steps kept
    learning_rate: float = Field(1e-3, gt=0, le=1)
    discount: float = Field(0.95, ge=0, lt=1)
    exploration: float = Field(0.1, ge=0, le=1)  # what ε, or the action noise, falls to
    # How many runs to train, or their numbers. It decides no run's weights, so a resolved study leaves it out.
    seeds: Annotated[int, Field(ge=1, le=1000)] | list[int] | None = Field(None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, value: Any) -> Any:
        value = {"algorithm": value} if isinstance(value, str) else value
        if isinstance(value, dict) and "algorithm" in value and str(value["algorithm"]) not in ALGORITHMS:
            raise ValueError(f"there is no algorithm {value['algorithm']!r}. {suggest(value['algorithm'], ALGORITHMS)}")
        return value


def weights_path(strategy: str, game: str) -> str:
    """Where `learn` puts a policy, relative to the study."""
    return f"learned/{_file_name(strategy)}/{_file_name(game)}.safetensors"


def _file_name(name: str) -> str:
    """`name`, made safe for any file system. If that changes it, a hash is added so that two names cannot collide."""
    plain = re.sub(r"[^a-z0-9_-]", "_", name.lower())[:80]
    return plain if plain == name else f"{plain}-{digest(name)[:6]}"
