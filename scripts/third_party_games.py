"""Plays other people's games, inside their usual training wrappers, and compares each episode with a plain loop's.

The plain loop builds a new game for each episode, without the wrappers that change rewards or end episodes early.
It needs: pip install mujoco box2d minigrid highway-env magent2 chess rlcard pymunk
"""

import sys
import tempfile
import warnings
import zlib
from collections import defaultdict
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import yaml
from gymnasium import spaces, wrappers
from pettingzoo import AECEnv, ParallelEnv

import mgce_ray

EPISODES = 12


def cleanrl_mujoco(name: str, training: bool):
    env = wrappers.ClipAction(wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(gymnasium.make(name))))
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10)) if training else env


def sb3_atari(name: str, training: bool):
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from stable_baselines3.common.monitor import Monitor

    env = Monitor(gymnasium.make(f"ale_py:{name}", max_episode_steps=6000))
    return AtariWrapper(env, terminal_on_life_loss=training, clip_reward=training)


def gymnasium_atari(name: str, training: bool):
    env = gymnasium.make(f"ale_py:{name}", frameskip=1, max_episode_steps=4000)
    env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env, terminal_on_life_loss=training), 4)
    return wrappers.ClipReward(env, -1, 1) if training else env


def minigrid(name: str, training: bool):
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make(name))


def normalised(name: str, training: bool):
    return wrappers.NormalizeReward(gymnasium.make(name)) if training else gymnasium.make(name)


def plain(name: str, training: bool):
    return gymnasium.make(name, disable_env_checker=True)


def pettingzoo(name: str, training: bool):
    module, _, function = name.partition(":")
    return getattr(__import__(module, fromlist=[function]), function)()


def supersuit(name: str, training: bool):
    import supersuit as ss

    module, _, function = name.partition(":")
    env = ss.frame_stack_v1(getattr(__import__(module, fromlist=[function]), function)(max_cycles=40), 2)
    return ss.clip_reward_v0(env, -0.1, 0.1) if training else env


GAMES = {
    "Hopper-v5": cleanrl_mujoco,
    "HalfCheetah-v5": cleanrl_mujoco,
    "Ant-v5": normalised,
    "SpaceInvadersNoFrameskip-v4": sb3_atari,
    "ALE/Seaquest-v5": gymnasium_atari,
    "MiniGrid-Dynamic-Obstacles-5x5-v0": minigrid,
    "MiniGrid-Empty-Random-5x5-v0": minigrid,
    "LunarLander-v3": normalised,
    "BipedalWalker-v3": normalised,
    "highway_env:highway-fast-v0": normalised,
    "pettingzoo.classic.connect_four_v3:env": pettingzoo,
    "pettingzoo.classic.chess_v6:env": pettingzoo,
    "pettingzoo.classic.leduc_holdem_v4:env": pettingzoo,
    "pettingzoo.sisl.multiwalker_v10:parallel_env": supersuit,
    "pettingzoo.sisl.pursuit_v6:parallel_env": supersuit,
    "magent2.environments.battle_v4:parallel_env": supersuit,
    "lbforaging:Foraging-5x5-2p-1f-v3": plain,
    "rware:rware-tiny-2ag-v2": plain,
}


def make(name: str, training: bool = True):
    return GAMES[name](name, training)


def choose(observation, space, mask, step: int):
    """An arbitrary legal action that depends on every byte observed, so that any difference grows."""
    seen = observation["observation"] if isinstance(observation, dict) else observation
    rng = np.random.default_rng([zlib.crc32(np.ascontiguousarray(seen, np.float32)), step])
    if isinstance(space, spaces.Box):
        return rng.uniform(-1, 1, space.shape).astype(space.dtype)
    return rng.choice(np.arange(space.n) if mask is None else np.flatnonzero(mask))


class Arbitrary:
    def reset(self) -> None:
        self.step = 0

    def act(self, observations, action_space, action_mask):
        self.step += 1
        seen = observations["observation"] if isinstance(observations, dict) else observations
        return [choose(seen[0], action_space, None if action_mask is None else action_mask[0], self.step)]


def plain_loop(name: str, seed: int) -> float:
    env, returns, steps = make(name, training=False), defaultdict(float), defaultdict(int)

    def act(agent, observation, space):
        steps[agent] += 1
        mask = observation.get("action_mask") if isinstance(observation, dict) else None
        return choose(observation, space, mask, steps[agent])

    np.random.seed(seed)
    start = env.reset(seed=seed)
    if isinstance(env, AECEnv):
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            returns[agent] += reward
            env.step(None if terminated or truncated else act(agent, observation, env.action_space(agent)))
    elif isinstance(env, ParallelEnv):
        observations = start[0]
        while env.agents:
            observations, rewards, *_ = env.step({a: act(a, observations[a], env.action_space(a)) for a in env.agents})
            for agent, reward in rewards.items():
                returns[agent] += float(reward)
    else:
        observation, is_over = start[0], False
        while not is_over:
            if isinstance(env.action_space, spaces.Tuple):
                action = tuple(map(act, range(len(observation)), observation, env.action_space))
            else:
                action = act(0, observation, env.action_space)
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[0], is_over = returns[0] + float(np.mean(reward)), terminated or truncated
    env.close()
    # The two sides of a turn-based game sum to zero, so the first player's return says more than their mean.
    return returns[env.possible_agents[0]] if isinstance(env, AECEnv) else float(np.mean(list(returns.values())))


def main(names: list[str]) -> None:
    here, scenarios = Path(__file__), {}
    for name in names:
        scenarios[name] = {"game": f"{here.stem}:make", "params": {"name": name}}
        if name.endswith(":env"):
            scenarios[name] |= {"controls": [make(name).possible_agents[0]], "others": f"{here.stem}:Arbitrary"}
    study = {"root": str(here.parent.absolute()), "episodes": EPISODES, "scenarios": scenarios}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(yaml.safe_dump(study | {"strategies": {"a": f"{here.stem}:Arbitrary"}}))
        mgce_ray.rollout(Path(folder, "study.yaml"), Path(folder, "run"))
        episodes = mgce_ray.episodes(Path(folder, "run"))
    episodes["loop"] = [plain_loop(row.scenario, row.seed) for row in episodes.itertuples()]
    episodes["equal"] = np.isclose(episodes["score"], episodes["loop"], rtol=1e-6)
    table = episodes.groupby("scenario").agg({"steps": "mean", "score": "mean", "loop": "mean", "equal": "sum"})
    with pd.option_context("display.float_format", "{:.6g}".format):
        print(table.to_string())
    sys.exit(not episodes["equal"].all())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:] or list(GAMES))
