"""Ordinary Python games with a 64×64 network, beside the bare game with no policy. Needs mujoco and minigrid.

Our side is all that an actor does for a shard: resets, audits, the network and the scores. The bare game is one copy in
a plain loop, which plays the same seeds with the network's actions, recorded beforehand, since a game's cost depends on
them. Both are timed in processor seconds, once the copies are built and the early audits are over.
Arguments, if any, name the cases to run.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn

from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.games.env_reuse import EARLY_AUDIT_SECONDS
from mgce_ray.rollouts.rollout_loop import episode_seeds
from mgce_ray.rollouts.shards import Shard
from mgce_ray.rollouts.stage import Stage

REPEATS = 3


def cartpole() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1", disable_env_checker=True)


def minigrid() -> gymnasium.Env:
    from minigrid.wrappers import ImgObsWrapper

    game = gymnasium.make("MiniGrid-Empty-Random-5x5-v0", disable_env_checker=True)
    return gymnasium.wrappers.FlattenObservation(ImgObsWrapper(game))


def half_cheetah() -> gymnasium.Env:
    import mujoco

    mujoco.set_mju_user_warning(lambda _: None)  # one for each copy, about its model file
    return gymnasium.make("HalfCheetah-v5", disable_env_checker=True, max_episode_steps=200)


class Network(nn.Sequential):
    def __init__(self, env: gymnasium.Env) -> None:
        torch.manual_seed(0)
        inputs, outputs = map(gymnasium.spaces.flatdim, (env.observation_space, env.action_space))
        super().__init__(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return super().forward(observations.float())


def balancing(env: gymnasium.Env) -> nn.Module:
    """As a trained network does, it keeps CartPole's pole up: it pushes the way that the pole falls."""
    network = Network(env).requires_grad_(False)
    for layer, weights in zip(list(network)[::2], ([0.1, 0.5, 5, 2], [1] + [0] * 63, [-10] + [0] * 63), strict=True):
        layer.weight[0], layer.bias[0] = torch.tensor(weights), 0
    return network


# The game, its network, and how many batches of how many episodes are timed.
CASES: dict[str, tuple[Callable[[], gymnasium.Env], Callable[[gymnasium.Env], nn.Module], int, int]] = {
    "cartpole-trained-50": (cartpole, balancing, 2, 50),
    "cartpole-trained-250": (cartpole, balancing, 1, 250),
    "cartpole-untrained-50": (cartpole, Network, 40, 50),
    "cartpole-untrained-250": (cartpole, Network, 8, 250),
    "minigrid-50": (minigrid, Network, 1, 50),
    "halfcheetah-50": (half_cheetah, Network, 1, 50),
}


@torch.inference_mode()
def recorded_actions(env: gymnasium.Env, network: nn.Module, seed: int) -> list[Any]:
    (observation, _), actions, space = env.reset(seed=seed), [], env.action_space
    while True:
        output = network.forward(torch.as_tensor(observation, dtype=torch.float32)[None])[0].numpy()
        is_box = isinstance(space, gymnasium.spaces.Box)
        actions.append(np.clip(output, space.low, space.high) if is_box else int(output.argmax()))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            return actions


def rate(play: Callable[[], int]) -> float:
    start = time.process_time()
    return play() / (time.process_time() - start)


def measure(name: str, folder: Path) -> list[tuple[float, float]]:
    """Our steps a second and the bare game's, in each run."""
    make, make_network, batches, batch = CASES[name]
    env = make()
    network, file = make_network(env).eval(), folder / f"{name}.pt2"
    example = torch.as_tensor(np.stack([env.observation_space.sample()] * 4))
    torch.export.save(torch.export.export(network, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)), file)
    scenario = {"game": f"{Path(__file__).stem}:{make.__name__}"}
    study = Study.model_validate({"scenarios": {"s": scenario}, "strategies": {"p": str(file)}})
    stage, cell = Stage(study), expand(study)[0]
    shards = [Shard(cell, range(n * batch, (n + 1) * batch), batch=batch) for n in range(batches)]
    seeds = episode_seeds(study.seed, "s", range(batches * batch)).tolist()
    episodes = [(seed, recorded_actions(env, network, seed)) for seed in seeds]

    def ours() -> int:
        return sum(int(stage.attempt(Stage.play, shard).outcomes.steps.sum()) for shard in shards)

    def bare() -> int:
        for seed, actions in episodes:
            env.reset(seed=seed)
            for action in actions:
                env.step(action)
        return sum(len(actions) for _, actions in episodes)

    ours()
    start = time.monotonic()
    while time.monotonic() - start < 2 * EARLY_AUDIT_SECONDS:
        ours()
    pairs = [(rate(ours), rate(bare)) for _ in range(REPEATS)]
    stage.close()
    return pairs


def main(folder: Path, only: list[str]) -> None:
    torch.set_num_threads(1)
    for name in [name for name in CASES if name in only or not only]:
        pairs = measure(name, folder)
        ratios = sorted(ours / bare for ours, bare in pairs)
        ours, bare = (statistics.median(side) for side in zip(*pairs, strict=True))
        print(
            f"{name:<23} {ours:>9,.0f} steps/s   bare game {bare:>9,.0f}   "
            f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
