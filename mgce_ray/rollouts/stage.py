"""Playing shards in this process, with the last game and policies kept for the next."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mgce_ray.common.errors import UserError
from mgce_ray.common.opened_files import Read, Recorder, reading_for
from mgce_ray.common.user_code import named_files
from mgce_ray.common.watchdog import NO_EPISODE, Stalled, running_seed, starting, watched
from mgce_ray.core.cells import Cell, Scenario
from mgce_ray.core.study import Study
from mgce_ray.games.arena import Arena, Outcomes, Repeatability, Seat
from mgce_ray.games.hosted_arena import EndlessEpisode
from mgce_ray.policies.policy import Policy
from mgce_ray.rollouts.checkpoint_snapshots import redirected
from mgce_ray.rollouts.failures import Failure, describe_failure
from mgce_ray.rollouts.identity import PLAYING_RULES
from mgce_ray.rollouts.lineup import Lineup, arena_for, cast, packages, setup_of
from mgce_ray.rollouts.rollout_loop import episode_seeds, measured, play, raw_scores, unscorable
from mgce_ray.rollouts.shard_results import Played, Provenance
from mgce_ray.rollouts.shards import Shard

T = TypeVar("T")


class _EpisodeError(Exception):
    """A policy broke in one episode, and took the batch with it."""

    def __init__(self, seed: int) -> None:
        self.seed = seed


class Stage:
    """Plays a study's cells. They come scenario by scenario, so keeping the last arena saves nearly all rebuilding.

    Args:
        study: whose cells it plays.
        snapshots: the snapshot of each checkpoint, by its path in the study.
        recorder: notes the files that play opens.
        learner: makes the policy for each of the strategy's seats, in place of the one that the study names.
    """

    def __init__(
        self,
        study: Study,
        snapshots: Mapping[str, str] | None = None,
        recorder: Recorder | None = None,
        learner: Callable[[Arena, Seat], Policy] | None = None,
    ) -> None:
        self.study, self._snapshots, self._recorder, self._learner = study, snapshots or {}, recorder, learner
        self._seated: tuple[Cell, Arena] | None = None
        self._lineup: Lineup | None = None
        self.building_seconds = 0.0  # what the current arena took
        self._skipped: Collection[int] = ()
        self._reported: dict[str, set[Read]] = defaultdict(set)  # by identity

    def attempt(self, work: Callable[["Stage", Any], T], item: Any, skipped: Collection[int] = ()) -> T | Failure:
        """`work(self, item)` under the study's time limits, without the episodes whose seeds are `skipped`."""
        self._skipped, running_seed[0] = skipped, NO_EPISODE
        with watched(self.study.step_timeout, self.study.start_timeout):
            try:
                return work(self, item)
            except _EpisodeError as error:
                return Failure(describe_failure(error.__cause__ or error), seed=error.seed)
            except (Exception, Stalled, SystemExit) as error:
                seed = running_seed[0] if isinstance(error, Stalled) and running_seed[0] != NO_EPISODE else None
                self.close()  # it may be left half-way through a step
                return Failure(describe_failure(error), isinstance(error, UserError), seed)

    def arena(self, cell: Cell, known: Repeatability = Repeatability.SEEDED) -> Arena:
        """The arena for `cell`. `known` is what has been found out about its game elsewhere."""
        cell, root = self._with_snapshots(cell), self.study.root
        if kept := self._kept_arena(cell, known):
            return kept
        self.close()
        start = time.monotonic()
        with starting(), reading_for(owner := _owner(cell.scenario)):
            if self._recorder:  # native code may open these, unseen
                for file in named_files(cell.scenario.spec.given_to_game, root, any_suffix=True):
                    self._recorder.note_read(str(file), owner)
            arena = arena_for(cell, root, known)
        arena.survives_errors, self._seated = True, (cell, arena)
        self.building_seconds = time.monotonic() - start
        return arena

    def seat(self, cell: Cell, known: Repeatability = Repeatability.SEEDED) -> tuple[Arena, Lineup]:
        """As `arena`, with the policies too."""
        arena = self.arena(cell, known)
        if self._lineup is None:
            learner = partial(self._learner, arena) if self._learner else None
            with starting(), reading_for(_owner(cell)):
                self._lineup = cast(self._with_snapshots(cell), arena, self.study.root, learner)
        return arena, self._lineup

    def unseat(self) -> None:
        """The next `seat` loads its policies anew."""
        self._lineup = None

    def playable(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and seeds of the episodes of `shard`, apart from those that this attempt skips."""
        seeds = episode_seeds(self.study.seed, shard.cell.scenario.name, shard.episodes)
        is_playing = ~np.isin(seeds, list(self._skipped)) if self._skipped else slice(None)
        return np.arange(shard.episodes.start, shard.episodes.stop)[is_playing], seeds[is_playing]

    def play(self, shard: Shard, seconds: float = math.inf) -> Played:
        """The episodes of `shard` that end within `seconds`. One whose game raises fails alone."""
        scenario, (arena, lineup) = shard.cell.scenario, self.seat(shard.cell, shard.known)
        numbers, seeds = self.playable(shard)
        if not len(seeds):
            nothing = np.zeros(0)
            return Played(shard, numbers, seeds, Outcomes(*[nothing] * 6), nothing, {}, Provenance(), {})
        arena.first_seed = int(episode_seeds(self.study.seed, scenario.name, shard.episodes[:1])[0])
        known_before = arena.repeatability
        arena.first_episode, arena.block_size = shard.episodes.start, shard.batch
        with reading_for(_owner(shard.cell)):
            outcomes = self._play_batch(arena, lineup, seeds, seconds)
        scores = raw_scores(outcomes, scenario, arena.horizon)
        ended = outcomes.steps > 0 if arena.live else np.ones(len(seeds), bool)
        unscored = np.flatnonzero(ended & ~np.isfinite(scores)).tolist()
        errors: dict[int, BaseException] = {**{n: unscorable(scores[n], scenario) for n in unscored}, **arena.errors}
        ended[list(errors)] = False
        failures = {int(numbers[n]): Failure(describe_failure(errors[n]), seed=int(seeds[n])) for n in sorted(errors)}
        provenance = Provenance(
            rules=PLAYING_RULES,
            batch=(shard.episodes.start, shard.episodes.stop),
            reads=self._new_reads(shard) if ended.any() else (),
            are_alike=arena.are_episodes_alike and not any(map(np.ptp, (scores, outcomes.returns, outcomes.steps))),
            known_before=known_before,
            known_after=arena.repeatability,
            block_size=shard.batch,
        )
        outcomes = outcomes.take(ended)
        metrics = {name: measured(name, outcomes, scenario, arena.horizon) for name in scenario.spec.columns}
        return Played(shard, numbers[ended], seeds[ended], outcomes, scores[ended], metrics, provenance, failures)

    def reads(self, cell: Cell) -> set[Read]:
        """The user's files that the game and policies of `cell` have opened in this process."""
        if not self._recorder:
            return set()
        return self._recorder.reads([_owner(cell), _owner(cell.scenario), *packages(cell)])

    def close(self) -> None:
        seated, self._seated, self._lineup = self._seated, None, None
        if seated:
            seated[1].close()

    def _kept_arena(self, cell: Cell, known: Repeatability) -> Arena | None:
        """The last arena, if it will do for `cell`."""
        if not self._seated or self._seated[0].scenario != cell.scenario:
            return None
        seated, arena = self._seated
        if known.needs_isolation and arena.repeatability is not known:
            return None
        if seated != cell:
            self._lineup = None
            with starting(), reading_for(_owner(cell)):
                if not arena.suits(setup_of(cell, self.study.root)):
                    return None
        self._seated = cell, arena
        return arena

    def _with_snapshots(self, cell: Cell) -> Cell:
        if not self._snapshots:
            return cell
        scenario = cell.scenario
        if scenario.spec.others:
            others = redirected(scenario.spec.others, self._snapshots)
            scenario = replace(scenario, spec=scenario.spec.model_copy(update={"others": others}))
        return Cell(cell.strategy, scenario, redirected(cell.spec, self._snapshots))

    def _new_reads(self, shard: Shard) -> tuple[Read, ...]:
        """Each is stored with one shard of a cell, since a game may have thousands of files."""
        if not (shard.identity and self._recorder):
            return ()
        if not (new := self.reads(shard.cell) - self._reported.get(shard.identity, set())):
            return ()
        self._reported[shard.identity] |= new
        return tuple(sorted(new, key=str))

    def _play_batch(self, arena: Arena, lineup: Lineup, seeds: np.ndarray, seconds: float) -> Outcomes:
        def error_in(part: np.ndarray) -> Exception | None:
            try:
                play(arena, lineup, part, seconds)
            except Exception as error:
                return error
            return None

        try:
            return play(arena, lineup, seeds, seconds)
        except (UserError, EndlessEpisode):
            raise
        except Exception as error:
            if not arena.survives_errors:
                raise
            # A policy acts for the whole batch at once, so halving it finds the episode that it breaks in.
            cause: Exception | None = error
            while len(seeds) > 1:
                first, second = np.array_split(seeds, 2)
                seeds, cause = (first, found) if (found := error_in(first)) else (second, None)
            if not (cause := cause or error_in(seeds)):
                raise
            raise _EpisodeError(int(seeds[0])) from cause


def _owner(part: Cell | Scenario) -> tuple[str, ...]:
    """A scenario's files count for all strategies, and a strategy's in all scenarios of the game."""
    if isinstance(part, Scenario):
        return "scenario", part.name, part.environment
    return "strategy", part.strategy, part.scenario.spec.game
