"""Users' environments behind the arena interface: one copy of the game per episode, stepped together."""

import copy
import random
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.random.mtrand import set_bit_generator

from mgce_ray.common.errors import PlayError, UserError
from mgce_ray.common.hashing import derive_seed
from mgce_ray.common.opened_files import current_owner, reading_for
from mgce_ray.common.watchdog import NO_EPISODE, beat, running_seed
from mgce_ray.core.study import InfoScore, ScenarioSpec
from mgce_ray.games.arena import Agents, Arena, Batch, Outcomes, Repeatability, StartAgain, Turn
from mgce_ray.games.attribute_changes import AttributeChanges
from mgce_ray.games.env_reuse import EnvCopies
from mgce_ray.games.env_runners import Runner, Tally, TurnRunner, checksum, may_have_teams, runner_kind
from mgce_ray.games.global_generators import SEED_RANGE, EpisodeGenerators, seed_numpy
from mgce_ray.games.info_values import Series, info_score, success_step
from mgce_ray.games.recordings import Recording
from mgce_ray.games.rendering import has_render, rendered, step_rate
from mgce_ray.games.space_batches import CHOICES, leaves, stack, stack_masks, unstack
from mgce_ray.games.training_wrappers import TrainingSetup, for_evaluation, layers, own_attribute

MAX_STEPS = 100_000
# If no episode has ended by then, one goes on alone, so that a game that never ends is found out cheaply.
SUSPICIOUS_STEPS = 2000
COMPARED_EPISODES = 4
_masks_of = attrgetter("masks")


class EndlessEpisode(PlayError):
    """It takes long to find, and is seldom one episode's fault, so it fails the whole batch."""


class HostedArena(Arena):
    """Plays a Gymnasium or PettingZoo game.

    Args:
        make: returns a new copy of the game.
        spec: the scenario that declares it.
        setup: what the strategy adds to it.
        known: its repeatability, as far as it has been found out elsewhere.
    """

    errors: dict[int, BaseException]

    def __init__(self, make: Callable[[], Any], spec: ScenarioSpec, setup: TrainingSetup, known: Repeatability) -> None:
        self._make, self._spec, self._setup = make, spec, setup
        self._measures, self._info_scores, self._keys = spec.measures, list(spec.info_scores.values()), spec.info_keys
        self._changes = AttributeChanges(spec, make)
        self._kind: type[Runner] | None = None
        self._file_owner = current_owner()  # whoever built it also owns the files that it opens later
        self._going: dict[int, Runner] = {}  # by the episode's place in the batch
        self._copies, self.live = EnvCopies(self._new_runner, spec.game, spec.rebuild, known), 0
        try:
            self._describe(self._copies.first)
        except BaseException:
            self.close()
            raise
        self._last_step = spec.horizon or max(MAX_STEPS, self.horizon or 0) + 1
        self._generators = EpisodeGenerators(spec.game)
        self._rows: dict[Agents, list[tuple[Any, list[Runner]]]] = {}  # each agent, and the episodes where it must act

    @property
    def repeatability(self) -> Repeatability:
        return self._copies.repeatability

    @property
    def are_episodes_alike(self) -> bool:
        return len(self._trails) > 1 and len(set(self._trails.values())) == 1

    @property
    def seconds_per_copy(self) -> float:
        return self._copies.seconds_per_copy

    def spaces(self, agent: str) -> tuple[Space, tuple[Space, ...]]:
        return self._spaces[agent][0], self._spaces[agent][1:]

    def suits(self, setup: TrainingSetup) -> bool:
        return setup == self._setup if self.wrappers.normalises else setup.wrappers == self._setup.wrappers

    def reset(self, seeds: np.ndarray) -> None:
        self._abandon()
        for number, (_, action_space) in enumerate(self._spaces.values()):  # a policy may sample from these
            action_space.seed(int(seeds[0]) + (number + 2) * SEED_RANGE)
        self._tallies, self.errors = [Tally()] * len(seeds), {}
        self._unstarted = deque(enumerate(seeds.tolist()))
        self._recordings: dict[int, Recording] = {}
        self._trails: dict[int, int] = {}  # checksums of the first episodes: their starts, and then their actions
        self._has_one_start = False
        self.clock, self._any_ended = 0, False
        self._moving: list[Runner] = []
        self._numbers = np.zeros(0, np.int64)  # of those
        self.step()
        if not self._generators.is_shared:  # or policies would draw the first episode's own numbers
            random.seed(derive_seed(int(seeds[0]), "policies"))
        self._has_one_start = self.are_episodes_alike
        if self._has_one_start:
            for number in self._trails.keys() & self._going.keys():
                self._going[number].is_followed = True

    def observe(self, agents: Agents) -> Turn:
        self._rows[agents] = rows = []
        slots, seen, moving = [], [], self._moving
        for place, agent in enumerate(map(self._ids.get, agents)):
            acting, numbers = moving, self._numbers
            try:  # in most games everyone acts in every step
                seen += [runner.waiting[agent] for runner in acting]
            except KeyError:
                acting = [runner for runner in moving if agent in runner.waiting]
                numbers = np.array([runner.number for runner in acting], np.int64)
                seen += [runner.waiting[agent] for runner in acting]
            rows.append((agent, acting))
            slots.append(numbers + place * len(self._tallies) if place else numbers)
        if not seen:
            return Turn(None, np.zeros(0, np.int64))
        (observed, acts), mask = self._spaces[agents[0]], None
        if self._spec.masks and any(map(_masks_of, moving)):
            mask = stack_masks(acts, [runner.masks.get(agent) for agent, acting in rows for runner in acting])
        return Turn(stack(observed, seen), np.concatenate(slots) if len(slots) > 1 else slots[0], mask)

    def submit(self, agents: Agents, actions: Batch) -> None:
        given, first = unstack(self._spaces[agents[0]][1], actions), 0
        for agent, acting in self._rows[agents]:
            for runner, action in zip(acting, given[first : first + len(acting)], strict=True):
                runner.actions[agent] = action
            first += len(acting)
        if first != len(given):
            raise PlayError(f"the policy returned {len(given)} actions for {first} observations.")

    def step(self) -> None:
        try:
            with reading_for(self._file_owner):
                self._generators.enter()
                try:
                    self._advance_episodes()
                    self._begin_episodes()
                finally:
                    self._generators.leave()
        except StartAgain:
            self.close()  # its copies and their recordings have drawn the wrong numbers
            raise
        running_seed[0] = NO_EPISODE
        beat()
        going = list(self._going.values())
        self.live = len(going) + len(self._unstarted)
        self.clock = going[0].tally.steps if going else self.clock
        moving = going if self._any_ended or self.horizon or self.clock < SUSPICIOUS_STEPS else going[:1]
        if moving != self._moving or self._has_begun_any:
            self._moving, self._numbers = moving, np.fromiter(self._going, np.int64, len(moving))

    def outcomes(self, agents: Agents) -> Outcomes:
        ids = [self._ids[agent] for agent in agents]
        figures = np.array([self._outcome(tally, ids) for tally in self._tallies])
        (returns, steps, success, success_steps), info = figures[:, :4].T, figures[:, 4:]
        reported = np.array([[bool(self._series(tally, key, ids)) for tally in self._tallies] for key in self._keys])
        return Outcomes(returns, steps.astype(np.int64), success, success_steps, info, reported.T)

    def earnings(self, agents: Agents) -> np.ndarray:
        return np.array([[tally.returns.get(self._ids[agent], 0.0) for tally in self._tallies] for agent in agents])

    def share_generators(self) -> None:
        self._generators.is_shared = True

    def examine(self, seconds: float) -> None:
        self._abandon()
        with reading_for(self._file_owner):
            self._copies.examine(seconds)

    def close(self) -> None:
        self._going = {}
        self._copies.close()

    def _new_runner(self) -> Runner:
        env, self.wrappers = for_evaluation(self._make(), self._spec.keep_wrappers, self._setup)
        if self._kind is None:
            self._kind = runner_kind(env)
            if isinstance(env, gymnasium.Env) and may_have_teams(env):  # that copy has played a step
                env.close()
                return self._new_runner()
        self._changes.attach(env)
        return self._kind(env, self._keys)

    def _describe(self, runner: Runner) -> None:
        self.turn_based, self.may_render = isinstance(runner, TurnRunner), has_render(runner.env)
        self._ids = {str(agent): agent for agent in runner.agents}
        self.agents = tuple(self._ids)
        self._spaces = {name: checked_spaces(*runner.spaces(agent)) for name, agent in self._ids.items()}
        self.horizon = checked_horizon(self._spec, _time_limit(runner.env))

    def _abandon(self) -> None:
        """Episodes that were left unfinished, at a deadline or after a policy's error, give their copies back."""
        for runner in self._going.values():
            self._copies.give_back(runner)
        self._going = {}

    def _advance_episodes(self) -> None:
        """This loop runs once for each step of each episode, so all that is rare happens elsewhere."""
        has_numpy, has_others, last_step = self._generators.has_numpy, bool(self._generators.private), self._last_step
        for runner in self._moving:
            running_seed[0] = runner.seed
            if has_numpy:
                set_bit_generator(runner.generator)
            try:
                if has_others:
                    self._generators.call(partial(self._advance, runner), runner.seed, runner.generator_states)
                elif runner.is_followed:
                    self._advance(runner)
                else:
                    runner.advance()
                if runner.waiting and runner.tally.steps < last_step:
                    continue
                self._check_end(runner)
            except BaseException as error:
                self._fail(runner, self._explained(error, runner))
            else:
                self._finish(runner)

    def _advance(self, runner: Runner) -> None:
        number = runner.number
        if self._has_one_start and number in self._trails:
            self._trails[number] = checksum(runner.actions, self._trails[number])
        if number in self._recordings:
            self._recordings[number].advance(runner)
        else:
            runner.advance()
        if self.camera is not None and number == self.camera.episode:
            is_last = not runner.waiting or runner.tally.steps >= self._last_step
            self.camera.follow(partial(rendered, runner.env), is_last)

    def _begin_episodes(self) -> None:
        """As many as there are copies for."""
        self._has_begun_any = False
        while self._unstarted and (runner := self._copies.lend_spare() or self._borrow()):
            number, seed = self._unstarted.popleft()
            runner.number, runner.generator_states = number, {}
            self._going[number], self._has_begun_any = runner, True
            running_seed[0] = seed
            if self._generators.has_numpy:
                seed_numpy(runner.generator, seed)
            try:
                if self._generators.private:
                    begin = partial(self._copies.begin, runner, seed)
                    recording = self._generators.call(begin, seed, runner.generator_states)
                else:
                    recording = self._copies.begin(runner, seed)
                self._tallies[number], runner.is_followed = runner.tally, bool(recording)
                if recording:
                    self._recordings[number] = recording
                if number < COMPARED_EPISODES:
                    self._trails[number] = runner.fingerprint()
                if self.camera is not None and number == self.camera.episode:
                    runner.is_followed = True
                    self.camera.begin(partial(rendered, runner.env), step_rate(runner.env))
            except BaseException as error:
                self._fail(runner, error)
            else:
                if not runner.waiting:
                    self._finish(runner)

    def _borrow(self) -> Runner | None:
        """Building or auditing a copy is no part of any episode."""
        running_seed[0] = NO_EPISODE
        beat()
        self._generators.leave()
        runner = self._copies.lend()
        self._generators.enter()
        return runner

    def _check_end(self, runner: Runner) -> None:
        """The episode is over, or has reached its last step."""
        if not runner.waiting:
            if "speed" in self._measures and not self._spec.horizon:
                _check_limit_counts_steps(runner)
        elif self._spec.horizon:
            runner.cut_off()
        else:
            kind = PlayError if self._any_ended else EndlessEpisode
            raise kind(f"an episode had not ended after {runner.tally.steps - 1:,} steps. Give the scenario a horizon.")

    def _finish(self, runner: Runner) -> None:
        runner.tally.is_over = self._any_ended = True
        if runner.number in self._recordings:
            self._recordings[runner.number].is_complete = True
        self._copies.give_back(self._going.pop(runner.number))

    def _explained(self, error: BaseException, runner: Runner) -> BaseException:
        if isinstance(error, KeyError) and (strangers := [a for a in runner.waiting if str(a) not in self._ids]):
            return PlayError(f"the agent {strangers[0]!r} is missing from the game's possible_agents.")
        return error

    def _fail(self, runner: Runner, error: BaseException) -> None:
        self._copies.discard(self._going.pop(runner.number))
        is_alone = isinstance(error, Exception | SystemExit) and not isinstance(error, UserError | EndlessEpisode)
        if not (self.survives_errors and is_alone):
            raise error
        self.errors[runner.number] = error

    def _series(self, tally: Tally, key: str, agents: list[Any]) -> list[Series]:
        """The agents' own values or, failing those, the whole game's."""
        if not tally.reports:
            return []
        if of_agents := [tally.reports[key, agent] for agent in agents if (key, agent) in tally.reports]:
            return of_agents
        return [s for (name, owner), s in tally.reports.items() if name == key and str(owner) not in self._ids]

    def _outcome(self, tally: Tally, agents: list[Any]) -> tuple[float, ...]:
        """The return, the steps, the success and its step, and then each score from the info."""
        if not tally.is_over:
            return np.nan, 0, np.nan, 0, *[np.nan] * len(self._info_scores)
        returns, took_part, total = tally.returns, [], 0.0
        for agent in agents:
            if agent in tally.took_part or returns[agent]:
                took_part.append(agent)
                total += returns[agent]
        mean_return = total / (len(took_part) or 1)
        if not (tally.reports or self._info_scores):
            return mean_return, tally.steps, np.nan, 0
        reports = [
            series for series in self._series(tally, self._spec.success.key, agents) if not np.isnan(series.last)
        ]
        steps = [success_step(series, self._spec.success, self._measures) for series in reports]
        success = all(steps) if steps else np.nan
        info = [self._info(score, tally, agents, took_part) for score in self._info_scores]
        return mean_return, tally.steps, success, max(steps, default=0), *info

    def _info(self, score: InfoScore, tally: Tally, agents: list[Any], took_part: list[Any]) -> float:
        values = [info_score(series, score) for series in self._series(tally, score.key, agents)]
        if score.reduction == "sum" and (not values or any((score.key, agent) in tally.reports for agent in agents)):
            return sum(values) / max(len(values), len(took_part), 1)  # whoever reported no cost had none
        return sum(values) / len(values) if values else np.nan


def checked_horizon(spec: ScenarioSpec, limit: int | None) -> int | None:
    """The horizon of the scenario `spec`, whose game ends by itself after `limit` steps."""
    if spec.horizon and limit and spec.horizon > limit:
        raise UserError(f"horizon: the game ends by itself after {limit} steps. Raise its own limit, in params.")
    if "speed" in spec.measures and not (spec.horizon or limit):
        place = spec.place_of("speed")
        raise UserError(f"{place}: speed is measured against a horizon, and the game has none. Add `horizon`.")
    return spec.horizon or limit


def checked_spaces(observation_space: Space, action_space: Space) -> tuple[Space, Space]:
    """The action space is a copy, so that a policy that samples from it shares no generator with the game."""
    for space in (observation_space, action_space):
        for (leaf,) in leaves(space):
            if not isinstance(leaf, (spaces.Box, *CHOICES)):
                raise UserError(f"game: the space {leaf} is not supported. Wrap the game so that it uses arrays.")
    return observation_space, copy.deepcopy(action_space)


def _time_limit(env: Any) -> int | None:
    limits = [own_attribute(layer, "_max_episode_steps") for layer in layers(env)]
    declared = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return min(filter(None, [*limits, declared, getattr(env.unwrapped, "max_cycles", None)]), default=None)


def _check_limit_counts_steps(runner: Runner) -> None:
    """Beneath a wrapper that skips frames, a time limit counts frames."""
    for layer in layers(runner.stepped):
        if isinstance(layer, gymnasium.wrappers.TimeLimit) and layer._elapsed_steps != runner.tally.steps:
            raise UserError(
                f"speed needs the episode's limit in steps, but the game's time limit counted "
                f"{layer._elapsed_steps} where its agent took {runner.tally.steps}. Add `horizon`."
            )
