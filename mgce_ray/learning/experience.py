"""Playing in order to learn: the rollout loop, with a policy that explores and a record of every step."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mgce_ray.core.cells import Cell
from mgce_ray.games.arena import Arena, Seat
from mgce_ray.learning.rule import Rule, Steps
from mgce_ray.rollouts.lineup import cast
from mgce_ray.rollouts.play import play
from mgce_ray.strategies.learned import TeamPolicy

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
        roster, self.randomness = self.rule.roster, randomness
        shape = len(seeds), len(roster.agents)
        self.now = {
            "observation": np.zeros((*shape, max(roster.observed)), np.float32),
            "legal": np.zeros((*shape, roster.outputs), bool),
            "action": np.zeros(shape, np.int64) if roster.discrete else np.zeros((*shape, roster.outputs), np.float32),
        }
        self.now["legal"][..., 0] = True
        tape: list[dict[str, np.ndarray]] = []
        self._going = np.ones(len(seeds), bool)
        outcomes = play(self.arena, self.lineup, seeds, after_step=lambda: tape.append(self._record()))
        whole = {key: np.stack([step[key] for step in tape]) for key in tape[0]}
        live, earned = whole.pop("live"), whole.pop("earned")
        whole["reward"] = np.diff(earned, axis=0, prepend=0).astype(np.float32)[..., None]
        steps = {key: values[live] for key, values in whole.items()}
        # A step's successor is the episode's next one, or for its last, itself.
        number = np.cumsum(live).reshape(live.shape) - 1
        goes_on = np.concatenate([live[1:], np.zeros_like(live[:1])])
        steps["following"] = np.where(goes_on, np.roll(number, -1, 0), number)[live]
        cut_off = (outcomes.steps == self.arena.horizon) & (outcomes.steps > 1)
        steps["terminated"] = np.repeat((~goes_on & ~cut_off)[live][:, None, None], shape[1], axis=1)
        return Experience(steps, live, outcomes.returns)

    def _record(self) -> dict[str, np.ndarray]:
        """An agent that does not act keeps its last observation, and has only its first action."""
        earned, going = self.arena.progress(tuple(self.rule.roster.agents))
        step = {key: values.copy() for key, values in self.now.items()} | {"earned": earned.T, "live": self._going}
        self.now["legal"][:], self.now["legal"][..., 0], self.now["action"][:], self._going = False, True, 0, going
        return step


class _Explorer(TeamPolicy):
    def __init__(self, collector: Collector, seat: Seat) -> None:
        super().__init__(collector.rule.network, seat)
        self._collector = collector

    @torch.no_grad()
    def choose(self, observed: np.ndarray, legal: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        collector, block = self._collector, (episodes[:, None], self.members)
        inputs = self.network.encode(observed, self.members)
        actions = collector.rule.explore(inputs, legal, self.members, collector.randomness)
        collector.now["observation"][(*block, slice(observed.shape[2]))] = observed
        collector.now["legal"][block], collector.now["action"][block] = legal, actions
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
