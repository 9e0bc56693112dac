"""What a cluster's nodes can hold, now or once the autoscaler has added more."""

import math
import time

import ray

from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log
from mgce_ray.core.resources import Resources
from mgce_ray.distributed.runtime import is_embedded

NODE_PATIENCE = 30  # seconds for a node to join a cluster that does not say which it can add


def ray_options(resources: Resources) -> dict[str, float]:
    return {"num_cpus": resources.cpus, "num_gpus": resources.gpus, "memory": int(resources.memory)}


def live_nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def capacity(resources: Resources) -> int:
    """How many such workers the present nodes hold."""
    return sum(_fitting(resources, node) for node in live_nodes().values())


def most_possible(resources: Resources) -> float:
    """The same, with all the nodes that the autoscaler may add."""
    config = ray._private.state.state.get_cluster_config()
    groups = [(_fitting(resources, dict(g.resources)), g.max_count) for g in getattr(config, "node_group_configs", ())]
    return max(capacity(resources), sum(each * (math.inf if most < 0 else most) for each, most in groups if each))


def require_room(resources: Resources, count: int = 1, asked: str = "resources") -> None:
    """Ray would wait for ever for a node that can never come."""
    if most_possible(resources) >= count:
        return
    deadline = time.monotonic() + (0 if is_embedded() else NODE_PATIENCE)
    if not is_embedded():
        log.info("The cluster has no room for this work. Waiting %d s for a node to join.", NODE_PATIENCE)
    while most_possible(resources) < count:
        if time.monotonic() >= deadline:
            nodes = live_nodes().values()
            largest = (max(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU", "memory"))
            raise UserError(
                f"{asked}: the cluster has room for {capacity(resources)} worker(s) of {resources}, not {count}. Its "
                "nodes have at most {:g} CPUs, {:g} GPUs and {:,.0f} bytes. Ask for less, or add nodes.".format(
                    *largest
                )
            )
        time.sleep(0.5)


def _fitting(resources: Resources, node: dict[str, float]) -> int:
    asked = {"CPU": resources.cpus, "GPU": resources.gpus, "memory": resources.memory}
    return min(int(node.get(name, 0) / amount + 1e-6) for name, amount in asked.items() if amount)
