"""A batched simulator behind the arena interface: exactly one episode from each of its slots."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space

from mgce_ray.common.errors import PlayError, UserError
from mgce_ray.common.opened_files import current_owner, reading_for
from mgce_ray.common.watchdog import beat, starting
from mgce_ray.core.study import ScenarioSpec
from mgce_ray.games.arena import Agents, Arena, Batch, Outcomes, Repeatability, Turn
from mgce_ray.games.batched.adapters import adapted
from mgce_ray.games.batched.info_series import SeriesBatch
from mgce_ray.games.batched.seed_audit import audit
from mgce_ray.games.batched.simulator import Frame, Simulator
from mgce_ray.games.env_runners import SEED_RANGE
from mgce_ray.games.hosted_arena import MAX_STEPS, EndlessEpisode, checked_horizon, checked_spaces
from mgce_ray.games.rendering import step_rate
from mgce_ray.games.space_batches import leaves, map_leaves
from mgce_ray.games.training_wrappers import TrainingSetup

FEW_SLOTS = 4  # of a simulator that is only inspected or audited


def few_slots(spec: ScenarioSpec) -> int:
    """How many slots to inspect the scenario `spec` with."""
    return min(FEW_SLOTS, spec.batch or FEW_SLOTS)


class BatchedArena(Arena):
    """Plays a simulator's first episode in each slot. What a slot does after that is never scored.

    Args:
        make: returns a new batched environment with so many slots.
        env: one that it made, with `few_slots`.
        spec: the scenario that declares it.
        setup: what the strategy adds to it.
        known: its repeatability, as far as it has been found out elsewhere.
    """

    is_one_by_one = False
    errors: dict[int, BaseException]

    def __init__(
        self, make: Callable[[int], Any], env: Any, spec: ScenarioSpec, setup: TrainingSetup, known: Repeatability
    ) -> None:
        self._make, self._spec, self._setup, self._repeatability = make, spec, setup, known
        self._file_owner = current_owner()  # whoever built it also owns the files that it opens later
        simulator = adapted(env, few_slots(spec), spec, setup)
        self._simulator: Simulator | None = simulator
        try:
            self._spaces = {agent: checked_spaces(*pair) for agent, pair in simulator.spaces.items()}
            self.horizon = checked_horizon(spec, simulator.limit)
        except BaseException:
            self.close()
            raise
        self.agents, self.wrappers, self.largest_batch = (
            tuple(self._spaces),
            simulator.wrappers,
            simulator.largest_batch,
        )
        self._places = {agent: place for place, agent in enumerate(self.agents)}
        self._seeds_each_slot, self._resizes = simulator.seeds_each_slot, simulator.resizes
        self._is_audited = self._is_used = self._are_alike = False
        self.live = self.clock = 0

    @property
    def repeatability(self) -> Repeatability:
        return self._repeatability

    @property
    def are_episodes_alike(self) -> bool:
        return self._are_alike

    def spaces(self, agent: str) -> tuple[Space, tuple[Space, ...]]:
        return self._spaces[agent][0], self._spaces[agent][1:]

    def suits(self, setup: TrainingSetup) -> bool:
        return setup == self._setup if self.wrappers.normalises else setup.wrappers == self._setup.wrappers

    def reset(self, seeds: np.ndarray) -> None:
        if not self._is_audited:
            self.examine(0)
        for number, (_, action_space) in enumerate(self._spaces.values()):  # a policy may sample from these
            action_space.seed(int(seeds[0]) + (number + 2) * SEED_RANGE)
        slot_seeds, self._slots = self._layout(seeds)
        with reading_for(self._file_owner), starting():
            simulator = self._sized(len(slot_seeds))
            self._frame = self._guarded(simulator, simulator.reset, slot_seeds)
        self.live, self.clock, self.errors, self._is_used = len(seeds), 0, {}, True
        # For each live episode: its place among the seeds, its slot, its row in the frame and its returns so far.
        self._episodes, self._rows = np.arange(self.live), self._slots
        self._running = np.zeros((len(self.agents), self.live))
        self._returns, self._steps = np.zeros_like(self._running), np.zeros(self.live, np.int64)
        self._series: dict[tuple[str, int], SeriesBatch] = {}
        self._actions: list[Batch] = [None] * len(self.agents)
        self._note_reports()
        if self.camera is not None:
            slot = int(self._slots[self.camera.episode])
            self.camera.begin(partial(simulator.picture, slot), step_rate(simulator.env))
        self._are_alike = self.live > 1 and all(
            _rows_are_equal(self._spaces[agent][0], self.observe((agent,)).observations) for agent in self.agents
        )

    def observe(self, agents: Agents) -> Turn:
        frame, (observed, _) = self._frame, self._spaces[agents[0]]
        places = [self._places[agent] for agent in agents]

        def stacked(_: Any, *parts: np.ndarray) -> np.ndarray:
            return np.concatenate(list(map(self._live_rows, parts))) if len(parts) > 1 else self._live_rows(parts[0])

        masks = [frame.masks[place] for place in places]
        has_masks = self._spec.masks and all(mask is not None for mask in masks)
        return Turn(
            map_leaves(stacked, observed, *(frame.observations[place] for place in places)),
            (np.arange(len(agents))[:, None] * len(self._steps) + self._episodes).ravel()
            if len(agents) > 1
            else self._episodes,
            stacked(None, *masks) if has_masks else None,  # type: ignore[arg-type]
        )

    def submit(self, agents: Agents, actions: Batch) -> None:
        space = self._spaces[agents[0]][1]
        for number, agent in enumerate(agents):
            rows = slice(number * self.live, (number + 1) * self.live)
            own = map_leaves(lambda _, values, rows=rows: values[rows], space, actions)
            self._actions[self._places[agent]] = own
            self._are_alike = self._are_alike and _rows_are_equal(space, own)

    def step(self) -> None:
        simulator, actions = self._simulator, self._actions
        assert simulator
        if not simulator.skips_slots and self.live < simulator.size:
            actions = simulator.idle_actions(self._frame)
            for (_, space), padded, given in zip(self._spaces.values(), actions, self._actions, strict=True):
                for _, everyones, live in leaves(space, padded, given):
                    everyones[self._slots] = live
        with reading_for(self._file_owner):
            frame = self._frame = self._guarded(simulator, simulator.step, actions, self._slots)
        beat()
        self.clock += 1
        self._rows = np.arange(self.live) if simulator.skips_slots else self._slots
        self._running += self._live_rows(frame.rewards, axis=1)
        self._note_reports()
        if self.clock == 1 and "speed" in self._spec.measures and not self._spec.horizon:
            _check_limit_counts_steps(simulator)
        is_over = np.ones(self.live, bool) if self.clock == self._spec.horizon else self._live_rows(frame.is_over)
        if self.camera is not None:
            for row in np.flatnonzero(self._episodes == self.camera.episode):
                if simulator.shows_last_step or not frame.is_over[self._rows[row]]:
                    self.camera.follow(partial(simulator.picture, int(self._slots[row])), is_over[row])
        if is_over.any():
            self._finish(is_over)
        if self.live and self.clock > max(MAX_STEPS, self.horizon or 0):
            self._give_up()

    def outcomes(self, agents: Agents) -> Outcomes:
        spec, steps, places = self._spec, self._steps, [self._places[agent] for agent in agents]
        is_over, success, success_steps = steps > 0, np.full(len(steps), np.nan), np.zeros(len(steps))
        if reports := self._reported(spec.success.key, places):
            each = np.array([series.success_steps(spec.success, spec.measures, steps) for series in reports])
            has_said = is_over & ~np.isnan([series.last for series in reports])
            success = np.where(has_said.any(axis=0), ((each > 0) | ~has_said).all(axis=0), np.nan)
            success_steps = each.max(axis=0).astype(float)
        info = np.full((len(steps), len(spec.info_scores)), np.nan)
        for column, score in enumerate(spec.info_scores.values()):
            reports = self._reported(score.key, places)
            total = sum((np.where(s.is_reported, s.scores(score, is_over), 0) for s in reports), np.zeros(len(steps)))
            # In a sum, whoever reported no cost had none.
            count = len(places) if score.reduction == "sum" else sum(series.is_reported for series in reports)
            np.divide(total, count, out=info[:, column], where=is_over & (count > 0))
        reported = np.zeros((len(steps), len(spec.info_keys)), bool)
        for column, key in enumerate(spec.info_keys):
            for series in self._reported(key, places):
                reported[:, column] |= series.is_reported
        returns = np.where(is_over, self._returns[places].mean(axis=0), np.nan)
        return Outcomes(returns, steps.copy(), success, success_steps, info, reported)

    def earnings(self, agents: Agents) -> np.ndarray:
        earned = self._returns.copy()
        earned[:, self._episodes] = self._running
        return earned[[self._places[agent] for agent in agents]]

    def examine(self, seconds: float) -> None:
        is_settled = self._resizes or self._repeatability is not Repeatability.SEEDED
        if not is_settled and (seconds or not self._is_audited):
            with reading_for(self._file_owner), starting():
                self._repeatability = audit(self._unused, seconds, self._spec.rebuild)
        self._is_audited = True

    def close(self) -> None:
        simulator, self._simulator = self._simulator, None
        if simulator:
            simulator.close()

    def _layout(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The seed of each of the simulator's slots, and the slots in which the episodes of `seeds` are played."""
        if self._seeds_each_slot or not self.block_size:
            # Some factories give a plain game when they are asked for one slot.
            size = max(len(seeds), 1 if self._resizes else min(2, few_slots(self._spec)))
            return np.resize(seeds, size), np.arange(len(seeds))
        # With one generator for all slots, a start depends on the whole batch. So it is always the episode's block.
        block_seed = (
            int(seeds[0] if self.first_seed is None else self.first_seed) - self.first_episode % self.block_size
        )
        slots = (seeds - block_seed) % SEED_RANGE
        return (block_seed + np.arange(self.block_size)) % SEED_RANGE, slots

    def _sized(self, size: int) -> Simulator:
        """A simulator with `size` slots: the last one if that is safe, or else a new one in its place."""
        is_stale = self._is_used and (self._spec.rebuild or self._repeatability.needs_isolation)
        if self._simulator and (self._resizes or (self._simulator.size == size and not is_stale)):
            return self._simulator
        self.close()
        return adapted(self._make(size), size, self._spec, self._setup)

    def _unused(self) -> Simulator:
        """A small simulator that has never played, for the caller to close. Only one is ever open at a time."""
        if self._is_used:
            self.close()
        simulator, self._simulator = self._sized(few_slots(self._spec)), None
        return simulator

    def _guarded(self, simulator: Simulator, call: Callable[..., Frame], *arguments: Any) -> Frame:
        """A `simulator` that raises may be left half-way through a step, so it is kept only if the `call` returns."""
        self._simulator = None
        try:
            frame = call(*arguments)
        except Exception:
            simulator.close()
            raise
        self._simulator = simulator
        return frame

    def _live_rows(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        return values if values.shape[axis] == self.live else values.take(self._rows, axis)

    def _note_reports(self) -> None:
        for owner, report in self._frame.reports.items():
            values, is_given = map(self._live_rows, report)
            if owner not in self._series:
                self._series[owner] = SeriesBatch(owner[0], len(self._steps))
            self._series[owner].add(self._episodes[is_given], values[is_given], self.clock)

    def _reported(self, key: str, places: list[int]) -> list[SeriesBatch]:
        return [self._series[key, place] for place in places if (key, place) in self._series]

    def _finish(self, is_over: np.ndarray) -> None:
        ended, going = np.flatnonzero(is_over), np.flatnonzero(~is_over)
        episodes = self._episodes[ended]
        self._steps[episodes], self._returns[:, episodes] = self.clock, self._running[:, ended]
        self._episodes, self._slots, self._rows = self._episodes[going], self._slots[going], self._rows[going]
        self._running, self.live = self._running.take(going, axis=1), len(going)

    def _give_up(self) -> None:
        message = f"an episode had not ended after {self.clock - 1:,} steps. Give the scenario a horizon."
        if not (self.survives_errors and self._steps.any()):
            raise EndlessEpisode(message)
        self.errors, self.live = dict.fromkeys(self._episodes.tolist(), PlayError(message)), 0


def _rows_are_equal(space: Space, batch: Batch) -> bool:
    return all((values[:2] == values[0]).all() and (values == values[0]).all() for _, values in leaves(space, batch))


def _check_limit_counts_steps(simulator: Simulator) -> None:
    """After one step. Beneath a wrapper that skips frames, a time limit counts frames."""
    if (counted := simulator.counted_steps() or 0) > 1:
        raise UserError(
            f"speed needs the episode's limit in steps, but the game's time limit counted {counted} where its "
            "agent took 1. Add `horizon`."
        )
