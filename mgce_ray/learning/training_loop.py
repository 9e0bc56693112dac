"""The one training loop: play a batch of episodes, update, and now and then save."""

import io
import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch

from mgce_ray.common.errors import PlayError
from mgce_ray.common.hashing import derive_seed
from mgce_ray.games.catalog import BUILT_IN
from mgce_ray.learning.experience import Collector, Experience, ReplayBuffer, select_rows
from mgce_ray.learning.gradient_steps import Updater
from mgce_ray.learning.policy_gradients import OnPolicyRule
from mgce_ray.learning.training_jobs import TrainingJob
from mgce_ray.learning.update_rule import make_update_rule
from mgce_ray.policies.learnt.training_record import RECORD_KEY, WEIGHTS_FORMAT

SAVE_SECONDS = 10  # between checkpoints
MAX_HOSTED_EPISODES = 50  # in one round of a user's game, where each episode needs its own copy of the game
EXPLORATION_DECAY = 0.3  # the share of training over which ε would fall from 1 to 0
FINAL_RATE = 0.05  # the learning rate falls to this share of its start, linearly over about the second half
LENGTH_SMOOTHING = 0.3  # the weight of the latest round in the running mean of episode lengths

# Before training, untrained play sets the scales of inputs and rewards.
CALIBRATION_VARIANTS = 16
# Noise in those scales makes identical agents look different, and a built-in game's episodes cost next to nothing.
CALIBRATION_EPISODES_BUILT_IN, CALIBRATION_EPISODES_HOSTED = 512, 32
MIN_EPISODES_PER_VARIANT = 4
MIN_INPUT_STD = 0.25  # an input that barely varied in calibration must not be blown up when it later does


@dataclass(frozen=True)
class Progress:
    job: TrainingJob
    curve: list[tuple[int, float]]  # steps so far, and the mean return of that round's exploring episodes
    checkpoint: bytes | None = None
    weights: bytes | None = None  # when it has finished


def train(job: TrainingJob, checkpoint: bytes | None = None) -> Iterator[Progress]:
    """Run the job, from its `checkpoint` if there is one. Yields a checkpoint now and then, and last the weights."""
    trainer, saved = Trainer(job, checkpoint), time.monotonic()
    while trainer.steps < job.training.steps:
        trainer.round()
        if time.monotonic() - saved > SAVE_SECONDS:
            yield Progress(job, list(trainer.curve), checkpoint=trainer.checkpoint())
            saved = time.monotonic()
    yield Progress(job, trainer.curve, weights=trainer.weights())


class Trainer:
    def __init__(self, job: TrainingJob, checkpoint: bytes | None = None) -> None:
        torch.manual_seed(job.seed)
        self.job, self.training = job, job.training
        self.rule = make_update_rule(job.roster(), self.training)
        self.updater, self.replay = Updater(self.rule), ReplayBuffer(self.training.replay)
        self._collectors: dict[int, Collector] = {}
        self.curve: list[tuple[int, float]] = []
        self.reward_scale, self.reward_offset, self.mean_length = self._calibrate()
        if checkpoint:
            self._restore(torch.load(io.BytesIO(checkpoint), weights_only=True))

    @property
    def steps(self) -> int:
        return self.curve[-1][0] if self.curve else 0

    def round(self) -> None:
        """Play one batch of episodes, and learn from it."""
        training, progress = self.training, self.steps / self.training.steps
        # A round plays one variant, and even a short training has a round for each.
        round_steps = min(training.batch, training.steps / len(self.job.cells), training.steps - self.steps)
        episodes = math.ceil(round_steps / self.mean_length)
        experience = self._collect(
            len(self.curve), episodes, max(1 - progress / EXPLORATION_DECAY, training.exploration)
        )
        steps = experience.encoded(self.rule, self.reward_scale, self.reward_offset)
        self.updater.optimiser.param_groups[0]["lr"] = training.learning_rate * min(1, FINAL_RATE + 2 * (1 - progress))
        if isinstance(self.rule, OnPolicyRule):
            steps, size = self.rule.with_advantages(steps, torch.from_numpy(experience.live)), training.minibatch
            passes = training.epochs + size // len(experience)  # more, if the batch is smaller than a minibatch
            order = torch.cat([torch.randperm(len(experience)) for _ in range(passes)])
            for rows in order.split(size)[: max(training.epochs * len(experience) // size, 1)]:
                self.updater.update(select_rows(steps, rows))
        else:
            self.replay.add(steps)
            while self.updater.updates * training.steps_per_update < self.steps + len(experience):
                self.updater.update(self.replay.sample(training.minibatch))
        self.mean_length += LENGTH_SMOOTHING * (len(experience) / len(experience.returns) - self.mean_length)
        self.curve.append((self.steps + len(experience), float(experience.returns.mean())))

    def checkpoint(self) -> bytes:
        """The replay buffer is left out; it fills again."""
        state = {
            "parameters": [parameter.detach() for parameter in self._all_parameters()],
            "optimiser": self.updater.optimiser.state_dict(),
            "counts": (self.updater.updates, self.mean_length, self.curve),
        }
        torch.save(state, file := io.BytesIO())
        return file.getvalue()

    def weights(self) -> bytes:
        weights = {name: value.detach().clone() for name, value in self.rule.network.state_dict().items()}
        if not all(value.isfinite().all() for value in weights.values()):
            raise PlayError("training diverged. Lower its learning_rate.")
        record = {
            "format_version": WEIGHTS_FORMAT,
            "game": self.job.game,
            "seed": self.job.seed,
            "steps": self.steps,
            "training": self.training.model_dump(),
            "identity": self.job.identity,
            "roster": self.rule.roster.to_json(),
        }
        return safetensors.torch.save(weights, {RECORD_KEY: json.dumps(record)})

    def _all_parameters(self) -> list[torch.Tensor]:
        return [*self.updater.parameters, *(target for target, _ in self.rule.target_pairs())]

    @torch.no_grad()
    def _restore(self, state: dict[str, Any]) -> None:
        for parameter, saved in zip(self._all_parameters(), state["parameters"], strict=True):
            parameter.copy_(saved)
        self.updater.optimiser.load_state_dict(state["optimiser"])
        self.updater.updates, self.mean_length, self.curve = state["counts"]

    def _collect(self, number: int, episodes: int, epsilon: float) -> Experience:
        """Round `number` plays one variant, on seeds that are unrelated to any evaluation's."""
        cells, hosted = self.job.cells, self.job.game not in BUILT_IN
        variant = number % len(cells)
        if variant not in self._collectors:
            self._collectors[variant] = Collector(
                cells[variant], self.job.arena(cells[variant]), self.rule, self.job.root
            )
        count = min(episodes, MAX_HOSTED_EPISODES) if hosted else episodes
        seeds = (derive_seed(self.job.seed, "learn", number) + np.arange(count)) % 2**31
        experience = self._collectors[variant].collect(seeds, epsilon)
        if not all(np.isfinite(experience.steps[key]).all() for key in ("observation", "reward")):
            raise PlayError("the game gave NaN or infinity as an observation or a reward.")
        return experience

    def _calibrate(self) -> tuple[float, float, float]:
        """Set the input scaling from untrained play, and return the reward scale, reward offset and episode length."""
        count = min(len(self.job.cells), CALIBRATION_VARIANTS)
        episodes = CALIBRATION_EPISODES_BUILT_IN if self.job.game in BUILT_IN else CALIBRATION_EPISODES_HOSTED
        # Negative round numbers give seeds that training does not use, spread evenly over the variants.
        experiences = [
            self._collect(-1 - n * len(self.job.cells) // count, max(episodes // count, MIN_EPISODES_PER_VARIANT), 1.0)
            for n in range(count)
        ]
        observed = np.concatenate([experience.steps["observation"] for experience in experiences])
        self.rule.network.mean.copy_(torch.from_numpy(observed.mean(0)))
        self.rule.network.scale.copy_(torch.from_numpy(1 / np.maximum(observed.std(0), MIN_INPUT_STD)))
        rewards = np.concatenate([experience.steps["reward"] for experience in experiences])
        length = len(rewards) / sum(len(experience.returns) for experience in experiences)
        terminates = any(experience.steps["terminated"].any() for experience in experiences)
        offset = (
            0.0 if terminates else float(rewards.mean())
        )  # where episodes end by themselves, values are near 0 as it is
        # Values then spread over a few units, whatever the game pays in.
        effective_horizon = min(length, 1 / (1 - self.training.discount))
        reward_size = rewards.std() or np.abs(rewards).max() or 1
        return float(1 / (reward_size * math.sqrt(effective_horizon))), offset, length
