"""Users' environments behind the arena interface: one copy of the game per episode, stepped together."""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from mgce_ray.common.errors import PlayError, UserError
from mgce_ray.common.opened_files import current_owner, reading_for
from mgce_ray.common.watchdog import NO_EPISODE, beat, running_seed
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Agents, Arena, Batch, Outcomes, Repeatability, Turn
from mgce_ray.games.env_reuse import EnvCopies
from mgce_ray.games.env_runners import SEED_RANGE, Runner, Tally, TurnRunner, checksum, may_have_teams, runner_kind
from mgce_ray.games.info_values import Series, info_score, success_step
from mgce_ray.games.recordings import Recording
from mgce_ray.games.space_batches import CHOICES, leaves, stack, stack_masks, unstack
from mgce_ray.games.training_wrappers import TrainingSetup, for_evaluation, layers

MAX_STEPS = 100_000
# If no episode has ended by then, one goes on alone, so that a game that never ends is found out cheaply.
SUSPICIOUS_STEPS = 2000
COMPARED_EPISODES = 4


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
        self._make, self._spec, self._setup, self._info_score = make, spec, setup, spec.info_score
        self._kind: type[Runner] | None = None
        self._file_owner = current_owner()  # whoever built it also owns the files that it opens later
        self._going: dict[int, Runner] = {}  # by the episode's place in the batch
        self._copies, self.live = EnvCopies(self._new_runner, spec.game, spec.rebuild, known), 0
        try:
            self._describe(self._copies.first)
        except BaseException:
            self.close()
            raise
        self._rows: dict[Agents, list[tuple[dict[Any, Any], Any]]] = {}

    @property
    def repeatability(self) -> Repeatability:
        return self._copies.repeatability

    @property
    def are_episodes_alike(self) -> bool:
        return len(self._trails) > 1 and len(set(self._trails.values())) == 1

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
        self._moving: list[tuple[int, Runner]] = []
        self.step()
        self._has_one_start = self.are_episodes_alike

    def observe(self, agents: Agents) -> Turn:
        rows, slots, seen, masks = [], [], [], []
        for place, agent in enumerate(map(self._ids.get, agents)):
            first = place * len(self._tallies)
            for number, runner in self._moving:
                if agent in runner.waiting:
                    rows.append((runner.actions, agent))
                    slots.append(first + number)
                    seen.append(runner.waiting[agent])
                    masks.append(runner.masks.get(agent))
        self._rows[agents] = rows
        if not rows:
            return Turn(None, np.zeros(0, np.int64))
        observed, acts = self._spaces[agents[0]]
        return Turn(stack(observed, seen), np.array(slots), stack_masks(acts, masks) if self._spec.masks else None)

    def submit(self, agents: Agents, actions: Batch) -> None:
        given = unstack(self._spaces[agents[0]][1], actions)
        for (chosen, agent), action in zip(self._rows[agents], given, strict=True):
            chosen[agent] = action

    def step(self) -> None:
        outer = get_bit_generator()
        try:
            with reading_for(self._file_owner):
                for number, runner in self._moving:
                    self._run(self._advance, number, runner, runner.seed)
                while self._unstarted:
                    running_seed[0] = NO_EPISODE
                    set_bit_generator(outer)
                    if not (lent := self._copies.lend()):
                        break
                    number, seed = self._unstarted.popleft()
                    self._going[number] = lent
                    self._run(self._begin, number, lent, seed)
        finally:
            set_bit_generator(outer)
        running_seed[0] = NO_EPISODE
        going = list(self._going.items())
        self.live = len(going) + len(self._unstarted)
        self.clock = going[0][1].tally.steps if going else self.clock
        self._moving = going if self._any_ended or self.horizon or self.clock < SUSPICIOUS_STEPS else going[:1]

    def outcomes(self, agents: Agents) -> Outcomes:
        ids = [self._ids[agent] for agent in agents]
        returns, steps, success, success_steps, info = np.array([self._outcome(t, ids) for t in self._tallies]).T
        key = self._info_score.key if self._info_score else self._spec.success.key
        reported = np.array([bool(self._series(tally, key, ids)) for tally in self._tallies])
        return Outcomes(returns, steps.astype(np.int64), success, success_steps, info, reported)

    def earnings(self, agents: Agents) -> np.ndarray:
        return np.array([[tally.returns.get(self._ids[agent], 0.0) for tally in self._tallies] for agent in agents])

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
        return self._kind(env, [self._spec.success.key, *([self._info_score.key] if self._info_score else [])])

    def _describe(self, runner: Runner) -> None:
        self.turn_based = isinstance(runner, TurnRunner)
        self._ids = {str(agent): agent for agent in runner.agents}
        self.agents = tuple(self._ids)
        self._spaces = {name: checked_spaces(*runner.spaces(agent)) for name, agent in self._ids.items()}
        self.horizon = checked_horizon(self._spec, _time_limit(runner.env))

    def _abandon(self) -> None:
        """Episodes that were left unfinished, at a deadline or after a policy's error, give their copies back."""
        for runner in self._going.values():
            self._copies.give_back(runner)
        self._going = {}

    def _run(self, act: Callable[[int, Runner, int], None], number: int, runner: Runner, seed: int) -> None:
        running_seed[0] = seed
        set_bit_generator(runner.generator)
        try:
            act(number, runner, seed)
        except BaseException as error:
            self._copies.discard(self._going.pop(number))
            spoils_only_itself = isinstance(error, Exception | SystemExit) and not isinstance(
                error, UserError | EndlessEpisode
            )
            if not (self.survives_errors and spoils_only_itself):
                raise
            self.errors[number] = error
        else:
            if not runner.waiting:
                runner.tally.is_over = self._any_ended = True
                if number in self._recordings:
                    self._recordings[number].is_complete = True
                self._copies.give_back(self._going.pop(number))
        beat()

    def _begin(self, number: int, runner: Runner, seed: int) -> None:
        if recording := self._copies.begin(runner, seed):
            self._recordings[number] = recording
        self._tallies[number] = runner.tally
        if number < COMPARED_EPISODES:
            self._trails[number] = runner.fingerprint()

    def _advance(self, number: int, runner: Runner, seed: int) -> None:
        if self._has_one_start and number in self._trails:
            self._trails[number] = checksum(runner.actions, self._trails[number])
        try:
            if number in self._recordings:
                self._recordings[number].advance(runner)
            else:
                runner.advance()
        except KeyError:
            if strangers := [agent for agent in runner.waiting if str(agent) not in self._ids]:
                raise PlayError(f"the agent {strangers[0]!r} is missing from the game's possible_agents.") from None
            raise
        steps = runner.tally.steps
        if not runner.waiting and self._spec.score == "speed" and not self._spec.horizon:
            _check_limit_counts_steps(runner)
        if steps == self._spec.horizon and runner.waiting:
            runner.cut_off()
        elif steps > MAX_STEPS and steps > (self.horizon or 0):
            kind = PlayError if self._any_ended else EndlessEpisode
            raise kind(f"an episode had not ended after {steps - 1:,} steps. Give the scenario a horizon.")

    def _series(self, tally: Tally, key: str, agents: list[Any]) -> list[Series]:
        """The agents' own values or, failing those, the whole game's."""
        if not tally.reports:
            return []
        if of_agents := [tally.reports[key, agent] for agent in agents if (key, agent) in tally.reports]:
            return of_agents
        return [s for (name, owner), s in tally.reports.items() if name == key and str(owner) not in self._ids]

    def _outcome(self, tally: Tally, agents: list[Any]) -> tuple[float, int, float, int, float]:
        if not tally.is_over:
            return np.nan, 0, np.nan, 0, np.nan
        took_part = [agent for agent in agents if agent in tally.took_part or tally.returns[agent]]
        mean_return = sum(tally.returns[agent] for agent in took_part) / max(len(took_part), 1)
        reports = [
            series for series in self._series(tally, self._spec.success.key, agents) if not np.isnan(series.last)
        ]
        steps = [success_step(series, self._spec.success, self._spec.score) for series in reports]
        success = all(steps) if steps else np.nan
        return mean_return, tally.steps, success, max(steps, default=0), self._info(tally, agents, took_part)

    def _info(self, tally: Tally, agents: list[Any], took_part: list[Any]) -> float:
        if not (score := self._info_score):
            return np.nan
        values = [info_score(series, score) for series in self._series(tally, score.key, agents)]
        if score.reduction == "sum" and (not values or any((score.key, agent) in tally.reports for agent in agents)):
            return sum(values) / max(len(values), len(took_part), 1)  # whoever reported no cost had none
        return sum(values) / len(values) if values else np.nan


def checked_horizon(spec: ScenarioSpec, limit: int | None) -> int | None:
    """The horizon of the scenario `spec`, whose game ends by itself after `limit` steps."""
    if spec.horizon and limit and spec.horizon > limit:
        raise UserError(f"horizon: the game ends by itself after {limit} steps. Raise its own limit, in params.")
    if spec.score == "speed" and not (spec.horizon or limit):
        raise UserError("score: speed is measured against a horizon, and the game has none. Add `horizon`.")
    return spec.horizon or limit


def checked_spaces(observation_space: Space, action_space: Space) -> tuple[Space, Space]:
    """The action space is a copy, so that a policy that samples from it shares no generator with the game."""
    for space in (observation_space, action_space):
        for (leaf,) in leaves(space):
            if not isinstance(leaf, (spaces.Box, *CHOICES)):
                raise UserError(f"game: the space {leaf} is not supported. Wrap the game so that it uses arrays.")
    return observation_space, copy.deepcopy(action_space)


def _time_limit(env: Any) -> int | None:
    limits = [getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in layers(env)]
    declared = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return min(filter(None, [*limits, declared, getattr(env.unwrapped, "max_cycles", None)]), default=None)


def _check_limit_counts_steps(runner: Runner) -> None:
    """Beneath a wrapper that skips frames, a time limit counts frames."""
    for layer in layers(runner.env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit) and layer._elapsed_steps != runner.tally.steps:
            raise UserError(
                f"score: speed needs the episode's limit in steps, but the game's time limit counted "
                f"{layer._elapsed_steps} where its agent took {runner.tally.steps}. Add `horizon`."
            )
