"""What a cluster's nodes can hold, now or once the autoscaler has added more."""

import math
import time

import ray

from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.core.resources import Resources
from mgce_ray.distributed.ray_internals import autoscaler_node_groups
from mgce_ray.distributed.runtime import is_embedded

NODE_WAIT_SECONDS = 30  # seconds for a node to join a cluster that does not say which it can add
POLL_SECONDS = 0.5
ROUNDING_SLACK = 1e-6  # so that 0.3 GPUs hold three workers of 0.1, although 0.3 / 0.1 < 3 in floating point


def ray_options(resources: Resources) -> dict[str, float]:
    return {"num_cpus": resources.cpus, "num_gpus": resources.gpus, "memory": int(resources.memory)}


def live_nodes() -> dict[str, dict[str, float]]:
    """Each live node's resources, by its id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def capacity(resources: Resources) -> int:
    """How many workers with these resources the present nodes hold."""
    return sum(_workers_per_node(resources, node) for node in live_nodes().values())


def max_capacity(resources: Resources) -> float:
    """How many they would hold with all the nodes that the autoscaler may add."""
    autoscaled = 0.0
    for group in autoscaler_node_groups():
        if per_node := _workers_per_node(resources, group.resources):
            autoscaled += per_node * (math.inf if group.max_count < 0 else group.max_count)
    return max(capacity(resources), autoscaled)


def require_room(resources: Resources, count: int = 1, setting: str = "resources") -> None:
    """Refuse the `setting` that asks for `count` workers if they can never be placed. Ray would wait for ever."""
    if max_capacity(resources) >= count:
        return
    deadline = time.monotonic()
    if not is_embedded():
        deadline += NODE_WAIT_SECONDS
        log.info("The cluster has no room for this work. Waiting %d s for a node to join.", NODE_WAIT_SECONDS)
    while max_capacity(resources) < count:
        if time.monotonic() >= deadline:
            nodes = live_nodes().values()
            cpus, gpus, memory = (max(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU", "memory"))
            raise UserError(
                f"{setting}: the cluster has room for {capacity(resources)} worker(s) of {resources}, not {count}. Its "
                f"nodes have at most {cpus:g} CPUs, {gpus:g} GPUs and {memory:,.0f} bytes. Ask for less, or add nodes."
            )
        time.sleep(POLL_SECONDS)


def _workers_per_node(resources: Resources, node: dict[str, float]) -> int:
    needs = {"CPU": resources.cpus, "GPU": resources.gpus, "memory": resources.memory}
    return min(int(node.get(name, 0) / amount + ROUNDING_SLACK) for name, amount in needs.items() if amount)
