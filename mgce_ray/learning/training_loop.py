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
from mgce_ray.learning.algorithms import RULES
from mgce_ray.learning.experience import Collector, Experience, Replay, rows_of
from mgce_ray.learning.gradient_steps import Updater
from mgce_ray.learning.policy_gradients import OnPolicy
from mgce_ray.learning.training_jobs import TrainingJob
from mgce_ray.policies.checkpoints.formats import RECORD_KEY, WEIGHTS_FORMAT

SAVE_SECONDS = 10
MOST_HOSTED_EPISODES = 50
SURVEYED_VARIANTS = 16
LEAST_DEVIATION = 0.25  # of an input: one that barely varied at first must not be blown up when it does


@dataclass(frozen=True)
class Progress:
    lesson: TrainingJob
    curve: list[tuple[int, float]]  # steps so far, and the mean return of that round's exploring episodes
    checkpoint: bytes | None = None
    weights: bytes | None = None  # when it has finished


def train(lesson: TrainingJob, checkpoint: bytes | None = None) -> Iterator[Progress]:
    trainer, saved = Trainer(lesson, checkpoint), time.monotonic()
    while trainer.steps < lesson.training.steps:
        trainer.round()
        if time.monotonic() - saved > SAVE_SECONDS:
            yield Progress(lesson, list(trainer.curve), checkpoint=trainer.checkpoint())
            saved = time.monotonic()
    yield Progress(lesson, trainer.curve, weights=trainer.weights())


class Trainer:
    def __init__(self, lesson: TrainingJob, checkpoint: bytes | None = None) -> None:
        torch.manual_seed(lesson.seed)
        self.lesson, self.training = lesson, lesson.training
        self.rule = RULES[self.training.algorithm](lesson.roster(), self.training)
        self.updater, self.replay = Updater(self.rule), Replay(self.training.replay)
        self._collectors: dict[int, Collector] = {}
        self.curve: list[tuple[int, float]] = []
        self.reward_scale, self.usual_reward, self.mean_length = self._survey()
        if checkpoint:
            self._restore(torch.load(io.BytesIO(checkpoint), weights_only=True))

    @property
    def steps(self) -> int:
        return self.curve[-1][0] if self.curve else 0

    def round(self) -> None:
        training, done = self.training, self.steps / self.training.steps
        # A round plays one variant, and even a short training has a round for each.
        wanted = min(training.batch, training.steps / len(self.lesson.cells), training.steps - self.steps)
        episodes = math.ceil(wanted / self.mean_length)
        experience = self._collect(len(self.curve), episodes, max(1 - done / 0.3, training.exploration))
        steps = experience.encoded(self.rule, self.reward_scale, self.usual_reward)
        self.updater.optimiser.param_groups[0]["lr"] = training.learning_rate * min(1, 0.05 + 2 * (1 - done))
        if isinstance(self.rule, OnPolicy):
            steps, size = self.rule.judged(steps, torch.from_numpy(experience.live)), training.minibatch
            order = torch.cat(
                [torch.randperm(len(experience)) for _ in range(training.epochs + size // len(experience))]
            )
            for rows in order.split(size)[: max(training.epochs * len(experience) // size, 1)]:
                self.updater.update(rows_of(steps, rows))
        else:
            self.replay.add(steps)
            while self.updater.updates * training.steps_per_update < self.steps + len(experience):
                self.updater.update(self.replay.sample(training.minibatch))
        self.mean_length += 0.3 * (len(experience) / len(experience.returns) - self.mean_length)
        self.curve.append((self.steps + len(experience), float(experience.returns.mean())))

    def checkpoint(self) -> bytes:
        """The replay buffer is left out; it fills again."""
        state = {
            "parameters": [p.detach() for p in [*self.updater.parameters, *(t for t, _ in self.rule.followers())]],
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
            "game": self.lesson.game,
            "seed": self.lesson.seed,
            "steps": self.steps,
            "training": self.training.model_dump(),
            "identity": self.lesson.identity,
            "roster": self.rule.roster.to_json(),
        }
        return safetensors.torch.save(weights, {RECORD_KEY: json.dumps(record)})

    @torch.no_grad()
    def _restore(self, state: dict[str, Any]) -> None:
        own = [*self.updater.parameters, *(target for target, _ in self.rule.followers())]
        for parameter, saved in zip(own, state["parameters"], strict=True):
            parameter.copy_(saved)
        self.updater.optimiser.load_state_dict(state["optimiser"])
        self.updater.updates, self.mean_length, self.curve = state["counts"]

    def _collect(self, number: int, episodes: int, randomness: float) -> Experience:
        """Round `number` plays one variant, on seeds that are unrelated to any evaluation's."""
        cells, hosted = self.lesson.cells, self.lesson.game not in BUILT_IN
        variant = number % len(cells)
        if variant not in self._collectors:
            self._collectors[variant] = Collector(
                cells[variant], self.lesson.arena(cells[variant]), self.rule, self.lesson.root
            )
        count = min(episodes, MOST_HOSTED_EPISODES) if hosted else episodes
        seeds = (derive_seed(self.lesson.seed, "learn", number) + np.arange(count)) % 2**31
        experience = self._collectors[variant].collect(seeds, randomness)
        if not all(np.isfinite(experience.steps[key]).all() for key in ("observation", "reward")):
            raise PlayError("the game gave NaN or infinity as an observation or a reward.")
        return experience

    def _survey(self) -> tuple[float, float, float]:
        """Standardise the inputs on untrained play; and return the rewards' scale and level, and the mean length."""
        count = min(len(self.lesson.cells), SURVEYED_VARIANTS)
        # Noise in the statistics makes like agents unalike, and a built-in game's episodes cost next to nothing.
        episodes = 512 if self.lesson.game in BUILT_IN else 32
        found = [
            self._collect(-1 - n * len(self.lesson.cells) // count, max(episodes // count, 4), 1.0)
            for n in range(count)
        ]
        observed = np.concatenate([experience.steps["observation"] for experience in found])
        self.rule.network.mean.copy_(torch.from_numpy(observed.mean(0)))
        self.rule.network.scale.copy_(torch.from_numpy(1 / np.maximum(observed.std(0), LEAST_DEVIATION)))
        rewards = np.concatenate([experience.steps["reward"] for experience in found])
        length = len(rewards) / sum(len(experience.returns) for experience in found)
        ends = any(experience.steps["terminated"].any() for experience in found)
        usual = 0.0 if ends else float(rewards.mean())  # where episodes end by themselves, values are near 0 as it is
        # Values then spread over a few units, whatever the game pays in.
        reach = min(length, 1 / (1 - self.training.discount))
        return float(1 / ((rewards.std() or np.abs(rewards).max() or 1) * math.sqrt(reach))), usual, length
