"""Playing in order to learn: the rollout loop, with a policy that explores and a record of every step."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mgce_ray.core.cells import Cell
from mgce_ray.games.arena import Arena, Seat
from mgce_ray.games.built_in.kernel_arena import KernelArena
from mgce_ray.learning.update_rule import Rule, Steps
from mgce_ray.policies.learnt.team_network import Roster
from mgce_ray.policies.learnt.team_policy import Block, TeamPolicy
from mgce_ray.rollouts.lineup import cast
from mgce_ray.rollouts.rollout_loop import play

REPLAY_BYTES = 2**30


@dataclass(frozen=True)
class Experience:
    """The `steps` that `live`, [time, episode], marks. Observations are as the game gave them."""

    steps: dict[str, np.ndarray]
    live: np.ndarray
    returns: np.ndarray

    def __len__(self) -> int:
        return len(self.steps["reward"])

    def encoded(self, rule: Rule, reward_scale: float, usual_reward: float = 0.0) -> Steps:
        """Taking the usual reward off every step, also those after the end, moves all values by one constant."""
        everyone = list(range(len(rule.roster.agents)))
        steps = {key: torch.from_numpy(values) for key, values in self.steps.items()}
        steps["observation"] = rule.network.encode(self.steps["observation"], everyone)
        steps_paid = torch.where(steps["terminated"], 1 / (1 - rule.training_settings.discount), 1.0)
        steps["reward"] = (steps["reward"] - usual_reward * steps_paid) * reward_scale
        following = steps.pop("following")
        return (
            steps
            if rule.on_policy
            else steps | {f"next_{key}": steps[key][following] for key in ("observation", "legal")}
        )


class Collector:
    """One scenario's arena, with the learner in the strategy's seats."""

    def __init__(self, cell: Cell, arena: Arena, rule: Rule, root: str) -> None:
        self.arena, self.rule, self.randomness = arena, rule, 1.0
        self.lineup = cast(cell, arena, root, lambda seat: _Explorer(self, seat))

    def collect(self, seeds: np.ndarray, randomness: float) -> Experience:
        self.tape, self.randomness = Tape(self.rule.roster, len(seeds), self.arena.horizon), randomness
        team = tuple(self.rule.roster.agents)
        outcomes = play(self.arena, self.lineup, seeds, after_step=lambda: self.tape.pay(self.arena.earnings(team)))
        # A built-in game would go on just as it was. A user's may pay its prize on the last step, so that is an end.
        cut_off = (outcomes.steps == self.arena.horizon) & isinstance(self.arena, KernelArena)
        return Experience(*self.tape.steps(cut_off), outcomes.returns)


class Tape:
    """[step, episode, agent] records. A step ends when someone acts again, so turns of one round share a step.

    An agent that does not act in a step observes zeros, and has only its first action.
    """

    def __init__(self, roster: Roster, episodes: int, horizon: int | None) -> None:
        shape = min(horizon or 32, 256), episodes, len(roster.agents)
        self._now, self._episodes = np.zeros(episodes, np.int64), np.arange(episodes)
        self._arrays: dict[str, np.ndarray] = {
            "observation": np.zeros((*shape, max(roster.observed)), np.float32),
            "legal": np.zeros((*shape, roster.outputs), bool),
            "action": np.zeros(shape, np.int64) if roster.discrete else np.zeros((*shape, roster.outputs), np.float32),
            "earned": np.zeros(shape),
            "acted": np.zeros(shape, bool),
        }

    def write(
        self, episode: np.ndarray, agent: np.ndarray, observed: np.ndarray, legal: np.ndarray, action: np.ndarray
    ) -> None:
        """One row per agent that acts."""
        self._now[episode[self._arrays["acted"][self._now[episode], episode, agent]]] += 1
        if self._now.max() == len(self._arrays["acted"]):
            self._arrays = {
                key: np.concatenate([values, np.zeros_like(values)]) for key, values in self._arrays.items()
            }
        place = self._now[episode], episode, agent
        self._arrays["observation"][(*place, slice(observed.shape[1]))] = observed
        self._arrays["legal"][place], self._arrays["action"][place], self._arrays["acted"][place] = legal, action, True

    def pay(self, earned: np.ndarray) -> None:
        self._arrays["earned"][self._now, self._episodes] = earned.T

    def steps(self, cut_off: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        whole = {key: values[: self._now.max() + 1] for key, values in self._arrays.items()}
        time = np.arange(len(whole["acted"]))[:, None]
        live, last = time <= self._now, time == self._now
        whole["legal"][..., 0] |= ~whole.pop("acted")
        whole["reward"] = np.diff(whole.pop("earned"), axis=0, prepend=0).astype(np.float32)[..., None]
        whole["terminated"] = np.broadcast_to((last & ~cut_off)[..., None, None], whole["reward"].shape)
        # A step's successor is the episode's next one, or for its last, itself.
        number = np.cumsum(live).reshape(live.shape) - 1
        whole["following"] = np.where(last, number, np.roll(number, -1, 0))
        return {key: values[live] for key, values in whole.items()}, live


class _Explorer(TeamPolicy):
    def __init__(self, collector: Collector, seat: Seat) -> None:
        super().__init__(collector.rule.network, seat)
        self._collector = collector

    @torch.no_grad()
    def choose(self, block: Block) -> np.ndarray:
        collector, rows = self._collector, (block.row, block.member)
        inputs = self.network.encode(block.observed, self.members)
        actions = collector.rule.explore(inputs, block.legal, self.members, collector.randomness)
        agent = np.array(self.members)[block.member]
        collector.tape.write(block.episode, agent, block.observed[rows], block.legal[rows], actions[rows])
        return actions


class Replay:
    """The latest `size` steps, or as many as fit in `REPLAY_BYTES`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._steps: Steps = {}
        self._added = 0

    def add(self, steps: Steps) -> None:
        if not self._steps:
            capacity = min(REPLAY_BYTES // sum(values[0].nbytes for values in steps.values()) + 1, self._size)
            self._steps = {key: values.new_empty((capacity, *values.shape[1:])) for key, values in steps.items()}
        count, capacity = len(steps["reward"]), len(self._steps["reward"])
        places = (self._added + torch.arange(count))[-capacity:] % capacity
        for key, values in steps.items():
            self._steps[key][places] = values[-capacity:]
        self._added += count

    def sample(self, count: int) -> Steps:
        return rows_of(self._steps, torch.randint(min(self._added, len(self._steps["reward"])), (count,)))


def rows_of(steps: Steps, rows: Tensor) -> Steps:
    return {key: values.index_select(0, rows) for key, values in steps.items()}
