"""Rollout speed beside its peers: the figures in docs/benchmarks.md. Needs `pip install ".[benchmark]"`.

Our rates are those of the whole `mgce rollout` command, results written, less the time of a tiny campaign.
Run it on an idle machine. Arguments, if any, name the cases to run.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import psutil
import torch
import vmas
import yaml
from mpe2 import simple_spread_v4
from torch import nn

REPEATS = 3
HORIZON = 25
COMPILED: set[str] = set()  # the cases whose kernels an untimed campaign has cached


def mlp(activation: type[nn.Module], inputs: int = 18) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 64), activation(), nn.Linear(64, 64), activation(), nn.Linear(64, 5)).eval()


def export(network: nn.Module, file: Path) -> dict[str, str]:
    batch = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(network, (torch.zeros(4, 18),), dynamic_shapes=batch), file)
    return {"policy": str(file), "actions": "discrete"}


def campaign(scenario: dict, strategy: object, episodes: int, workers: int) -> tuple[float, float, float]:
    """Seconds, steps, and the largest memory in MB that any one process reached."""
    with tempfile.TemporaryDirectory() as folder:
        study = {"episodes": episodes, "scenarios": {"s": scenario}, "strategies": {"p": strategy}}
        Path(folder, "study.yaml").write_text(yaml.safe_dump(study))
        command = [sys.executable, "-m", "mgce_ray", "rollout", "study.yaml", "--out", "run", "--workers", str(workers)]
        start, memory = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while True:
            try:
                assert process.wait(1) == 0
                break
            except subprocess.TimeoutExpired:
                memory = max(memory, largest_process(process.pid))
        seconds = time.perf_counter() - start
        return seconds, pd.read_csv(Path(folder, "run/scores.csv"))["steps"].item() * episodes, memory / 2**20


def largest_process(pid: int) -> int:
    try:
        process = psutil.Process(pid)
        return max(member.memory_info().rss for member in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


def ours(scenario: dict, strategy: object, episodes: int, workers: int = 1) -> float:
    # The tiny campaign still gives every actor a shard, so that it pays the same start-up.
    few = workers * (50 if ":" in scenario["game"] else 2000)
    if str((scenario, strategy)) not in COMPILED:
        COMPILED.add(str((scenario, strategy)))
        campaign(scenario, strategy, 1, 1)
    (start_up, early, _), (seconds, steps, _) = (campaign(scenario, strategy, n, workers) for n in (few, episodes))
    return (steps - early) / (seconds - start_up)


def rate(episode: Callable[[], int], seconds: float) -> float:
    episode()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        steps += episode()
    return steps / (time.perf_counter() - start)


@torch.inference_mode()
def vmas_rate(network: nn.Module | None, batch: int) -> float:
    """Without a network its actions are drawn beforehand, so it pays for no policy at all."""
    env = vmas.make_env("simple_spread", batch, continuous_actions=False, seed=0, n_agents=3)
    fixed = list(torch.randint(5, (3, batch)))

    def episode() -> int:
        observations = env.reset()
        for _ in range(HORIZON):
            observations = env.step([network(seen).argmax(1) for seen in observations] if network else fixed)[0]
        return HORIZON * batch

    return rate(episode, 1)


def best_vmas(network: nn.Module | None) -> float:
    return max(vmas_rate(network, batch) for batch in (4096, 8192, 16384, 32768, 65536))


@torch.inference_mode()
def mpe2_alone() -> float:
    """It replays actions that the network chose beforehand, since the game's own cost depends on them."""
    env, network, recorded = simple_spread_v4.parallel_env(), mlp(nn.ReLU), []
    for seed in range(40):
        seen, actions = env.reset(seed=seed)[0], []
        while env.agents:
            actions.append({agent: network(torch.tensor(own)).argmax().item() for agent, own in seen.items()})
            seen = env.step(actions[-1])[0]
        recorded.append(actions)

    def episodes() -> int:
        for seed, actions in enumerate(recorded):
            env.reset(seed=seed)
            for step in actions:
                env.step(step)
        return HORIZON * len(recorded)

    return rate(episodes, 10)


def main(folder: Path, only: list[str]) -> None:
    torch.set_num_threads(1)
    spread, user = {"game": "spread"}, {"game": "mpe2.simple_spread_v4:parallel_env"}
    tag = {"game": "tag", "controls": ["adversary_*"], "others": "scripted"}
    walled = spread | {"params": {"walls": True, "sensors": True, "obstacles": 3}}
    relu, tanh = (export(mlp(kind), folder / f"{kind.__name__}.pt2") for kind in (nn.ReLU, nn.Tanh))
    # VMAS leaves out the four inputs that are always zero.
    cases: dict[str, tuple[Callable[[], float], Callable[[], float] | None]] = {
        "relu": (lambda: ours(spread, relu, 2_000_000), lambda: best_vmas(mlp(nn.ReLU, 14))),
        "tanh": (lambda: ours(spread, tanh, 2_000_000), lambda: best_vmas(mlp(nn.Tanh, 14))),
        "scripted": (lambda: ours(spread, "scripted", 15_000_000), lambda: best_vmas(None)),
        "mpe2": (lambda: ours(user, relu, 3000), mpe2_alone),
        "two actors": (lambda: ours(spread, "scripted", 30_000_000, 2), lambda: ours(spread, "scripted", 15_000_000)),
        "walls": (lambda: ours(walled, "scripted", 3_000_000), None),
        "tag": (lambda: ours(tag, "scripted", 5_000_000), None),
        "pursuit": (lambda: ours({"game": "pursuit"}, "naive", 1_200_000), None),
    }
    for name in [name for name in cases if name in only or not only]:
        own, peer = cases[name]
        pairs = [(own(), peer() if peer else float("nan")) for _ in range(REPEATS if peer else 1)]
        ratios = sorted(a / b for a, b in pairs)
        ours_median, peer_median = (statistics.median(side) for side in zip(*pairs, strict=True))
        print(
            f"{name:<11} {ours_median:>12,.0f} steps/s   peer {peer_median:>12,.0f}   "
            f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )
    if "memory" in only or not only:
        for episodes in (2_000_000, 20_000_000):
            print(f"largest process at {episodes:,} episodes: {campaign(spread, 'scripted', episodes, 1)[2]:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
