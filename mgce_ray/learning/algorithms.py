"""The algorithms: each is an update rule with its options."""

from collections.abc import Callable
from functools import partial

from mgce_ray.core.training_spec import TrainingSpec
from mgce_ray.learning.actor_critics import Ddpg, Sac, Td3
from mgce_ray.learning.policy_gradients import Coma, Ppo
from mgce_ray.learning.q_learning import Dcg, Iql, Mixing, Qtran
from mgce_ray.learning.update_rule import Rule
from mgce_ray.policies.learnt.team_network import Roster

# A single-agent algorithm that each agent runs for itself is its independent form, so ppo is ippo and sac is isac.
RULES: dict[str, Callable[[Roster, TrainingSpec], Rule]] = {
    "ppo": partial(Ppo, central=False),
    "ippo": partial(Ppo, central=False),
    "mappo": partial(Ppo, central=True),
    "sac": partial(Sac, central=False),
    "isac": partial(Sac, central=False),
    "masac": partial(Sac, central=True),
    "td3": partial(Td3, central=False),
    "matd3": partial(Td3, central=True),
    "iddpg": partial(Ddpg, central=False),
    "maddpg": partial(Ddpg, central=True),
    "iql": Iql,
    "vdn": partial(Mixing, monotonic=False),
    "qmix": partial(Mixing, monotonic=True),
    "dcg": Dcg,
    "qtran": Qtran,
    "coma": Coma,
}
