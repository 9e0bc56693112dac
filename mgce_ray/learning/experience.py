"""Collecting experience: the rollout loop with an exploring policy, a record of every step, and the replay buffer."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mgce_ray.core.cells import Cell
from mgce_ray.games.arena import Arena, Seat
from mgce_ray.learning.update_rule import Transitions, UpdateRule
from mgce_ray.policies.learnt.team_network import Roster
from mgce_ray.policies.learnt.team_policy import TeamPolicy, TeamTurn
from mgce_ray.rollouts.lineup import cast
from mgce_ray.rollouts.rollout_loop import play

MAX_REPLAY_BYTES = 2**30


@dataclass(frozen=True)
class Experience:
    """The steps of a batch of episodes, with observations as the game gave them."""

    steps: dict[str, np.ndarray]
    live: np.ndarray  # [time, episode]: true for each of `steps`, in their order
    returns: np.ndarray  # per episode

    def __len__(self) -> int:
        return len(self.steps["reward"])

    def encoded(self, rule: UpdateRule, reward_scale: float, reward_offset: float = 0.0) -> Transitions:
        """The steps as the rule's networks take them: observations encoded, and rewards offset and scaled.

        A terminal step also bears the offset of all the steps that would have followed it. Every value then moves by
        the same constant, so the best policy does not change.
        """
        everyone = list(range(len(rule.roster.agents)))
        steps = {key: torch.from_numpy(values) for key, values in self.steps.items()}
        steps["observation"] = rule.network.encode(self.steps["observation"], everyone)
        steps_offset = torch.where(steps["terminated"], 1 / (1 - rule.training_settings.discount), 1.0)
        steps["reward"] = (steps["reward"] - reward_offset * steps_offset) * reward_scale
        next_index = steps.pop("next_index")
        if rule.on_policy:
            return steps
        return steps | {f"next_{key}": steps[key][next_index] for key in ("observation", "legal")}


class Collector:
    """One scenario's arena, with the learner in the strategy's seats."""

    recorder: "Recorder"

    def __init__(self, cell: Cell, arena: Arena, rule: UpdateRule, root: str) -> None:
        self.arena, self.rule, self.epsilon = arena, rule, 1.0
        self.lineup = cast(cell, arena, root, lambda seat: _Explorer(self, seat))

    def collect(self, seeds: np.ndarray, epsilon: float) -> Experience:
        self.epsilon = epsilon
        team = tuple(self.rule.roster.agents)
        outcomes = play(
            self.arena, self.lineup, seeds, after_step=lambda: self.recorder.record_returns(self.arena.earnings(team))
        )
        # A user's game may pay its prize on the last step, so its horizon counts as termination, not truncation.
        truncated = (outcomes.steps == self.arena.horizon) & self.arena.truncates_at_horizon
        return Experience(*self.recorder.steps(truncated), outcomes.returns)


class Recorder:
    """[step, episode, agent] records. A step ends when someone acts again, so turns of one round share a step.

    An agent that does not act in a step observes zeros, and has only its first action.
    """

    def __init__(self, roster: Roster, episodes: int, horizon: int | None) -> None:
        shape = min(horizon or 32, 256), episodes, len(roster.agents)  # room to start with; it doubles when full
        self._step, self._episodes = np.zeros(episodes, np.int64), np.arange(episodes)
        self._arrays: dict[str, np.ndarray] = {
            "observation": np.zeros((*shape, max(roster.observed)), np.float32),
            "legal": np.zeros((*shape, roster.outputs), bool),
            "action": np.zeros(shape, np.int64) if roster.discrete else np.zeros((*shape, roster.outputs), np.float32),
            "earned": np.zeros(shape),
            "acted": np.zeros(shape, bool),
        }

    def record_actions(
        self, episode: np.ndarray, agent: np.ndarray, observed: np.ndarray, legal: np.ndarray, action: np.ndarray
    ) -> None:
        """One row per agent that acts."""
        acts_again = self._arrays["acted"][self._step[episode], episode, agent]
        self._step[episode[acts_again]] += 1
        if self._step.max() == len(self._arrays["acted"]):
            self._arrays = {
                key: np.concatenate([values, np.zeros_like(values)]) for key, values in self._arrays.items()
            }
        place = self._step[episode], episode, agent
        self._arrays["observation"][(*place, slice(observed.shape[1]))] = observed
        self._arrays["legal"][place], self._arrays["action"][place], self._arrays["acted"][place] = legal, action, True

    def record_returns(self, earned: np.ndarray) -> None:
        """`earned` is each agent's return so far, as [agent, episode]."""
        self._arrays["earned"][self._step, self._episodes] = earned.T

    def steps(self, truncated: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The `steps` and `live` of an `Experience`. `truncated` marks the episodes that did not terminate."""
        arrays = {key: values[: self._step.max() + 1] for key, values in self._arrays.items()}
        time = np.arange(len(arrays["acted"]))[:, None]
        live, last = time <= self._step, time == self._step
        arrays["legal"][..., 0] |= ~arrays.pop("acted")
        arrays["reward"] = np.diff(arrays.pop("earned"), axis=0, prepend=0).astype(np.float32)[..., None]
        arrays["terminated"] = np.broadcast_to((last & ~truncated)[..., None, None], arrays["reward"].shape)
        # A step's successor is the episode's next one, or for its last, itself.
        number = np.cumsum(live).reshape(live.shape) - 1
        arrays["next_index"] = np.where(last, number, np.roll(number, -1, 0))
        return {key: values[live] for key, values in arrays.items()}, live


class _Explorer(TeamPolicy):
    def __init__(self, collector: Collector, seat: Seat) -> None:
        super().__init__(collector.rule.roster, seat)
        self._collector = collector

    def start(self, seeds: np.ndarray) -> None:
        super().start(seeds)
        collector = self._collector  # a batch may start again, and then so does its record
        collector.recorder = Recorder(collector.rule.roster, len(seeds), collector.arena.horizon)

    @torch.no_grad()
    def choose(self, team_turn: TeamTurn) -> np.ndarray:
        collector, rows = self._collector, (team_turn.row, team_turn.member)
        inputs = collector.rule.network.encode(team_turn.observed, self.members)
        actions = collector.rule.explore(inputs, team_turn.legal, self.members, collector.epsilon)
        agent = np.array(self.members)[team_turn.member]
        collector.recorder.record_actions(
            team_turn.episode, agent, team_turn.observed[rows], team_turn.legal[rows], actions[rows]
        )
        return actions


class ReplayBuffer:
    """The latest `size` steps, or as many as fit in `MAX_REPLAY_BYTES`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._steps: Transitions = {}
        self._added = 0

    def add(self, steps: Transitions) -> None:
        if not self._steps:
            capacity = min(MAX_REPLAY_BYTES // sum(values[0].nbytes for values in steps.values()) + 1, self._size)
            self._steps = {key: values.new_empty((capacity, *values.shape[1:])) for key, values in steps.items()}
        count, capacity = len(steps["reward"]), len(self._steps["reward"])
        places = (self._added + torch.arange(count))[-capacity:] % capacity
        for key, values in steps.items():
            self._steps[key][places] = values[-capacity:]
        self._added += count

    def sample(self, count: int) -> Transitions:
        return select_rows(self._steps, torch.randint(min(self._added, len(self._steps["reward"])), (count,)))


def select_rows(steps: Transitions, rows: Tensor) -> Transitions:
    return {key: values.index_select(0, rows) for key, values in steps.items()}
