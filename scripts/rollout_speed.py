"""Rollout speed beside its peers: the figures in docs/benchmarks.md. Needs `pip install ".[benchmark]"`.

Without arguments it takes under a minute, and times each kind of network in this process: on spread beside VMAS, and
on a small batch beside its own framework. Arguments name slower cases, or are `commands` for all of them. Their rates
are those of the whole `mgce rollout` command, results written, less the time of a tiny campaign.
Run it on an idle machine.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import psutil
import safetensors.torch
import torch
import vmas
import yaml
from mpe2 import simple_spread_v4
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from stable_baselines3 import PPO
from torch import nn

from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.games.arena import Turn
from mgce_ray.policies.catalog import ZOO
from mgce_ray.policies.learnt.roster import Roster
from mgce_ray.policies.learnt.team_network import TeamNetwork
from mgce_ray.policies.learnt.training_record import training_record
from mgce_ray.rollouts.shards import BUILT_IN_EPISODES, Shard
from mgce_ray.rollouts.stage import Stage

REPEATS = 3
HORIZON = 25
VMAS_BATCHES = (8192, 16384, 32768)
SMALL_BATCH = 12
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
    start, steps = time.process_time(), 0
    while time.process_time() - start < seconds:
        steps += episode()
    return steps / (time.process_time() - start)


@torch.inference_mode()
def vmas_rate(network: nn.Module | None, batch: int, seconds: float = 1) -> float:
    """Without a network its actions are drawn beforehand, so it pays for no policy at all."""
    env = vmas.make_env("simple_spread", batch, continuous_actions=False, seed=0, n_agents=3)
    fixed = list(torch.randint(5, (3, batch)))

    def episode() -> int:
        observations = env.reset()
        for _ in range(HORIZON):
            observations = env.step([network(seen).argmax(1) for seen in observations] if network else fixed)[0]
        return HORIZON * batch

    return rate(episode, seconds)


@torch.inference_mode()
def vmas_dcg_rate(batch: int, seconds: float) -> float:
    """VMAS with `zoo:dcg` as it was trained: both its networks in torch, and then our own max-plus."""
    file = ZOO / "dcg" / "spread.safetensors"
    network = TeamNetwork(Roster(**training_record(file)["roster"]), with_payoffs=True)
    network.load_state_dict(safetensors.torch.load_file(file))
    env = vmas.make_env("simple_spread", batch, continuous_actions=False, seed=0, n_agents=3)
    team, legal = [0, 1, 2], np.ones((batch, 3, 5), bool)

    def episode() -> int:
        observations = env.reset()
        for _ in range(HORIZON):
            actions = network.best_actions(network.encode(torch.stack(observations, 1).numpy(), team), legal, team)
            observations = env.step(list(torch.from_numpy(actions.T)))[0]
        return HORIZON * batch

    return rate(episode, seconds)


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


def saved_networks(folder: Path) -> dict[str, tuple[str, type[nn.Module], Callable[[np.ndarray], object] | None]]:
    """By kind: the policy, its activation, and how its own framework acts on a batch. All are 64×64."""
    game = gymnasium.Env()
    game.observation_space, game.action_space = (
        gymnasium.spaces.Box(-np.inf, np.inf, (18,)),
        gymnasium.spaces.Discrete(5),
    )
    network, examples = mlp(nn.ReLU), (torch.zeros(4, 18),)
    export(network, folder / "exported.pt2")
    exported, traced = torch.export.load(folder / "exported.pt2").module(), torch.jit.trace(network, examples)
    traced.save(folder / "traced.pt")
    torch.onnx.export(
        network, examples, folder / "net.onnx", input_names=["seen"], dynamic_axes={"seen": [0]}, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "net.onnx", options)
    torch.save(network, folder / "whole.pt")
    (folder / "plain_module.py").write_text(
        f"import torch\nnet = torch.load({str(folder / 'whole.pt')!r}, weights_only=False)\n"
    )
    sb3 = PPO("MlpPolicy", game, seed=0)
    sb3.save(folder / "sb3.zip")
    rllib = DefaultPPOTorchRLModule(
        observation_space=game.observation_space,
        action_space=game.action_space,
        model_config={"fcnet_hiddens": [64, 64]},
    ).eval()
    rllib.save_to_path(folder / "rllib")

    def in_torch(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[np.ndarray], object]:
        return lambda seen: function(torch.from_numpy(seen)).argmax(1).numpy()

    return {
        "zoo:mappo": ("zoo:mappo", nn.ReLU, None),
        "zoo:qmix": ("zoo:qmix", nn.ReLU, None),
        "module": ("plain_module:net", nn.ReLU, in_torch(network)),
        "torch.export": ("exported.pt2", nn.ReLU, in_torch(exported)),
        "TorchScript": ("traced.pt", nn.ReLU, in_torch(traced)),
        "ONNX": ("net.onnx", nn.ReLU, lambda seen: session.run(None, {"seen": seen})[0].argmax(1)),
        "SB3": ("sb3.zip", nn.Tanh, lambda seen: sb3.predict(seen, deterministic=True)),
        "RLlib": (
            "rllib",
            nn.Tanh,
            in_torch(lambda seen: rllib.forward_inference({"obs": seen})["action_dist_inputs"]),
        ),
    }


def spread_player(policy: str, folder: Path) -> tuple[Callable[[], int], Callable[[np.ndarray], object]]:
    """What plays one shard of spread as an actor does, and what makes the policy act on a batch."""
    strategy = policy if policy.startswith("zoo:") else {"policy": policy, "actions": "discrete"}
    study = Study.model_validate(
        {"scenarios": {"s": {"game": "spread"}}, "strategies": {"p": strategy}, "root": str(folder)}
    )
    stage, cell, slots = Stage(study), expand(study)[0], np.arange(SMALL_BATCH)
    shard, [loaded] = Shard(cell, range(BUILT_IN_EPISODES)), stage.seat(cell)[1].policies
    return lambda: int(stage.play(shard).outcomes.steps.sum()), lambda seen: loaded.act(Turn(seen, slots))


def networks(folder: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        kinds = saved_networks(folder)
    players = {name: spread_player(policy, folder) for name, (policy, _, _) in kinds.items()}
    peers = {
        activation: mlp(activation, 14) for activation in (nn.ReLU, nn.Tanh)
    }  # VMAS has no inputs that are always 0
    best_batch = max(VMAS_BATCHES, key=lambda batch: vmas_rate(peers[nn.ReLU], batch, 0.01))
    seen = np.random.default_rng(0).standard_normal((SMALL_BATCH, 18), np.float32)

    @torch.inference_mode()
    def microseconds(act: Callable[[np.ndarray], object] | None) -> float:
        return 1e6 / rate(lambda: len([act(seen) for _ in range(100)]), 0.05) if act else float("nan")

    runs: dict[str, list[tuple[float, ...]]] = {name: [] for name in kinds}
    for _ in range(REPEATS):
        peer_rates = {activation: vmas_rate(network, best_batch, 0.5) for activation, network in peers.items()}
        for name, (_, activation, framework) in kinds.items():
            (play, act), peer = players[name], peer_rates[activation]
            own = rate(play, 0.3)
            runs[name].append((own, peer, own / peer, microseconds(act), microseconds(framework)))
    print(f"{'':<13}{'steps/s':>11}{'VMAS':>11}{'ratio':>7}   {SMALL_BATCH} rows: ours, its framework (µs)")
    for name, figures in runs.items():
        print(
            "{:<13}{:>11,.0f}{:>11,.0f}{:>7.1f}{:>16.1f}{:>8.1f}".format(name, *np.median(figures, 0)).replace(
                "nan", "  -"
            )
        )


def coordination_graph(folder: Path) -> None:
    play, _ = spread_player("zoo:dcg", folder)
    batch = max((1024, 2048, 4096, 8192), key=lambda batch: vmas_dcg_rate(batch, 0.01))
    runs = [(rate(play, 0.3), vmas_dcg_rate(batch, 0.3)) for _ in range(REPEATS)]
    own, peer, ratio = np.median([(own, peer, own / peer) for own, peer in runs], 0)
    print(f"{'zoo:dcg':<13}{own:>11,.0f}{peer:>11,.0f}{ratio:>7.1f}")


def commands(folder: Path, only: list[str]) -> None:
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
        torch.set_num_threads(1)
        if sys.argv[1:]:
            commands(Path(scratch), [name for name in sys.argv[1:] if name != "commands"])
        else:
            networks(Path(scratch))
            coordination_graph(Path(scratch))
