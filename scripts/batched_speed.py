"""Batched simulators beside hand-written loops, on one core. Needs `pip install ".[benchmark]"`.

Both sides play one episode from each slot with the same 64×64 network, and only those episodes' steps count. The loop
keeps one simulator, at its best size. Ours has the batch that a dry run chooses. `raw` is the same loop when every
step counts, also those after a slot's first episode. Arguments, if any, name the cases to run.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path

import envpool
import gymnasium
import numpy as np
import torch
import vmas
from torch import nn

from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.rollouts.dry_runs import dry_run, dry_run_shard
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

REPEATS, SECONDS, VMAS_HORIZON = 3, 0.4, 30
Batch = Callable[[], tuple[int, int]]  # plays one, and returns the steps that count and all steps


def mlp(inputs: int, outputs: int) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)).eval()


def balancer() -> nn.Module:
    """A network that has learnt to hold CartPole's pole up."""
    network, seen = mlp(4, 2), 0.2 * torch.randn(512, 4)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(seen), (seen @ torch.tensor([0.05, 0.1, 1, 0.5]) > 0).long()).backward()
        optimiser.step()
    return network


def gymnasium_loop(env, network: nn.Module, size: int) -> Batch:
    is_discrete = network[-1].out_features == 2

    @torch.inference_mode()
    def batch() -> tuple[int, int]:
        seen, alive, returns, steps, clock = env.reset()[0], np.ones(size, bool), np.zeros(size), 0, 0
        while live := np.count_nonzero(alive):
            outputs = network(torch.as_tensor(seen, dtype=torch.float32))
            seen, rewards, terminated, truncated, _ = env.step((outputs.argmax(1) if is_discrete else outputs).numpy())
            returns += rewards * alive
            alive &= ~(terminated | truncated)
            steps, clock = steps + live, clock + 1
        return steps, clock * size

    return batch


def pool_loop(name: str, **params) -> Callable[[nn.Module, int], Batch]:
    return lambda network, size: gymnasium_loop(
        envpool.make_gymnasium(name, num_envs=size, num_threads=1, **params), network, size
    )


def vector_loop(network: nn.Module, size: int) -> Batch:
    return gymnasium_loop(gymnasium.make_vec("CartPole-v1", size), network, size)


def vmas_loop(network: nn.Module, size: int) -> Batch:
    env = vmas.make_env("balance", size, continuous_actions=False, max_steps=VMAS_HORIZON, seed=0)

    @torch.inference_mode()
    def batch() -> tuple[int, int]:
        seen, alive, returns, steps, clock = env.reset(), torch.ones(size, dtype=torch.bool), torch.zeros(size), 0, 0
        while live := int(alive.sum()):
            seen, rewards, is_over, _ = env.step([network(own).argmax(1) for own in seen])
            returns += torch.stack(rewards).mean(0) * alive
            alive &= ~is_over
            steps, clock = steps + live, clock + 1
        return steps, clock * size

    return batch


def rates(batch: Batch, seconds: float) -> np.ndarray:
    start, steps = time.process_time(), np.zeros(2)
    while not steps[0] or time.process_time() - start < seconds:
        steps += batch()
    return steps / (time.process_time() - start)


def compare(name: str, scenario: dict, network: nn.Module, loop: Callable, sizes: tuple[int, ...], folder: str) -> None:
    example, file = (torch.zeros(4, network[0].in_features),), Path(folder, f"{name}.pt2")
    torch.export.save(torch.export.export(network, example, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)), file)
    study = Study.model_validate({"episodes": 10**6, "scenarios": {"s": scenario}, "strategies": {"p": str(file)}})
    [cell] = expand(study)
    loops = {size: loop(network, size) for size in sizes}
    best = max(sizes, key=lambda size: rates(loops[size], SECONDS / 5)[0])
    with closing(Stage(study)) as stage:
        size = dry_run(stage, dry_run_shard(cell, study.episodes, 0)).batch
        shards = (Shard(cell, range(start, start + size), batch=size) for start in count(0, size))

        def ours() -> tuple[int, int]:
            return stage.play(next(shards)).outcomes.steps.sum(), 0

        runs = [(rates(ours, SECONDS)[0], *rates(loops[best], SECONDS)) for _ in range(REPEATS)]
    own, peer, raw = (statistics.median(side) for side in zip(*runs, strict=True))
    print(
        f"{name:<17} {own:>10,.0f} steps/s at {size:<5} peer {peer:>10,.0f} at {best:<5} ratio {own / peer:.2f}   "
        f"raw {raw:>10,.0f} ratio {own / raw:.2f}",
        flush=True,
    )


def main(folder: str, only: list[str]) -> None:
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):  # EnvPool has threads of its own
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    pool, vector = {"game": "envpool:CartPole-v1"}, {"game": "gymnasium-vector:CartPole-v1"}
    balance = {"game": "vmas:balance", "params": {"continuous_actions": False}, "horizon": VMAS_HORIZON}
    # Its episodes last long, as a trained hopper's do.
    endless = {"game": "envpool:Hopper-v4", "params": {"terminate_when_unhealthy": False, "max_episode_steps": 300}}
    trained = balancer()
    cases = {
        "envpool-cartpole": (pool, trained, pool_loop("CartPole-v1"), (1024,)),
        "envpool-untrained": (pool, mlp(4, 2), pool_loop("CartPole-v1"), (256, 1024, 4096)),
        "envpool-hopper": ({"game": "envpool:Hopper-v4"}, mlp(11, 3), pool_loop("Hopper-v4"), (16, 64)),
        "envpool-long": (endless, mlp(11, 3), pool_loop("Hopper-v4", **endless["params"]), (16,)),
        "vector-cartpole": (vector, trained, vector_loop, (1024, 4096)),
        "vmas-balance": (balance, mlp(16, 9), vmas_loop, (4096, 16384)),
    }
    for name, case in cases.items():
        if name in only or not only:
            compare(name, *case, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, sys.argv[1:])
