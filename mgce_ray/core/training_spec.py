"""How a study asks for a strategy to be learnt."""

import re
from typing import Any, Literal

from pydantic import Field, model_validator

from mgce_ray.common.errors import suggest
from mgce_ray.common.hashing import digest
from mgce_ray.core.spec import Spec

Kind = Literal["continuous", "discrete"]
# The kinds of action that each algorithm suits. Where a game takes both, it uses the first.
ALGORITHMS: dict[str, tuple[Kind, ...]] = {
    **dict.fromkeys(("ppo", "ippo", "mappo"), ("continuous", "discrete")),
    **dict.fromkeys(("sac", "isac", "masac", "td3", "matd3", "iddpg", "maddpg"), ("continuous",)),
    **dict.fromkeys(("iql", "vdn", "qmix", "dcg", "qtran", "coma"), ("discrete",)),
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
    """A name that had to change gets a hash, so that two never meet."""
    plain = re.sub(r"[^a-z0-9_-]", "_", name.lower())[:80]
    return plain if plain == name else f"{plain}-{digest(name)[:6]}"
