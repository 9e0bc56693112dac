"""The copies of a user's game that an arena plays on, and the check that reusing one changes nothing.

The first episodes of new copies are recorded. Now and then their actions are repeated on a copy that has played
before, and the two must agree at every step.
"""

import copy
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from numpy.random.mtrand import get_bit_generator, set_bit_generator

from mgce_ray.common.errors import UserError
from mgce_ray.common.watchdog import NO_EPISODE, beat, running_seed, starting
from mgce_ray.games.arena import Repeatability
from mgce_ray.games.env_runners import Runner

RECORDINGS = 4
EPISODES_PER_AUDIT = 50  # so that audits cost 2% of the game's steps
MOST_AUDITS, OTHER_SEEDS = 64, 32  # enough to notice chance in a game that only tosses one unfair coin
# A game that takes this long to start is not built many times over. The first start may also import libraries.
SLOW_START_SECONDS, SLOW_FIRST_START_SECONDS = 2, 20


@dataclass
class Recording:
    seed: int
    fingerprints: list[int]  # after the reset, and after each step
    steps: list[tuple[dict[Any, Any], Any]] = field(default_factory=list)  # the actions, and the state of `random`
    is_complete: bool = False

    def advance(self, runner: Runner) -> None:
        """Play and record a step. Episodes share Python's `random`, so its state is kept if the game drew from it."""
        actions, before = copy.deepcopy(runner.actions), random.getstate()
        runner.advance()
        self.steps.append((actions, None if random.getstate() == before else before))
        self.fingerprints.append(runner.fingerprint())

    def repeats_on(self, runner: Runner, seed: int) -> bool:
        """Whether the same actions give the same episode on `runner`, from `seed`."""
        try:
            with _running(runner, self.seed):
                with starting():
                    runner.begin(seed)
                for (actions, state), expected in zip(self.steps, self.fingerprints, strict=False):
                    if runner.fingerprint() != expected:
                        return False
                    if state:
                        random.setstate(state)
                    runner.actions = copy.deepcopy(actions)
                    runner.advance()
                    beat()
            return runner.fingerprint() == self.fingerprints[-1]
        except Exception:
            return False


class Copies:
    """Lends a copy to each episode: one that has played before if that is safe, or else a new one from `build`.

    With `rebuild` every episode gets a new one.
    """

    def __init__(self, build: Callable[[], Runner], rebuild: bool) -> None:
        self._build, self._rebuild = build, rebuild
        self.repeatability = Repeatability.SEEDED
        self._open: dict[Runner, float] = {}  # with the seconds that each took to build
        self._recordings: dict[Runner, Recording] = {}
        self._builds = self._audits = 0
        self.reuses = 0  # episodes lent a copy that had played before
        self._episodes_since_audit, self._is_slow = EPISODES_PER_AUDIT, False
        self.first = self._new()
        self._idle = [self.first]

    @property
    def is_reusing(self) -> bool:
        # Nothing shows whether an unseeded game keeps state, so it too is built anew unless that takes long.
        is_safe = self.repeatability is Repeatability.SEEDED
        return not self._rebuild and (is_safe or (self.repeatability is Repeatability.UNSEEDED and self._is_slow))

    def lend(self) -> Runner | None:
        """None if every copy is busy, and the game is too slow to start another."""
        if self._episodes_since_audit >= EPISODES_PER_AUDIT:
            self._audit()
        while self._idle:
            if not (runner := self._idle.pop()).episodes_begun or self.is_reusing:
                self._episodes_since_audit += bool(runner.episodes_begun)
                self.reuses += bool(runner.episodes_begun)
                return runner
            self.discard(runner)
        return None if self._is_slow and self._open else self._new()

    def begin(self, runner: Runner, seed: int) -> Recording | None:
        """Start an episode on a lent copy. Returns the recording through which to advance it, if it has one."""
        if runner.episodes_begun:
            runner.begin(seed)
            return None
        start = time.monotonic()
        with starting():
            runner.begin(seed)
        limit = SLOW_START_SECONDS if self._builds > 1 else SLOW_FIRST_START_SECONDS
        self._is_slow |= self._open[runner] + time.monotonic() - start > limit
        if len(self._recordings) >= RECORDINGS or not self._needs_audits:
            return None
        return self._recordings.setdefault(runner, Recording(seed, [runner.fingerprint()]))

    def give_back(self, runner: Runner) -> None:
        if self.is_reusing:
            self._idle.append(runner)
        else:
            self.discard(runner)

    def discard(self, runner: Runner) -> None:
        """Close a copy, as after a failure, which may have left it half-way through a step."""
        if runner in self._recordings and not self._recordings[runner].is_complete:
            del self._recordings[runner]
        del self._open[runner]
        with suppress(Exception):  # the results are in, whatever the game makes of its own end
            runner.env.close()

    def examine(self, seconds: float) -> None:
        """Audit at least once, and for about `seconds`. No copy may be lent."""
        deadline = time.monotonic() + seconds
        for _ in range(MOST_AUDITS):
            self._audit()
            if time.monotonic() > deadline:
                break
        # A recording that was cut short would hide how episodes end, so new copies make whole ones.
        for runner in [runner for runner, recording in self._recordings.items() if not recording.is_complete]:
            if runner in self._idle and not self._is_slow:
                self._idle.remove(runner)
                self.discard(runner)
                self._episodes_since_audit = EPISODES_PER_AUDIT

    def close(self) -> None:
        for runner in list(self._open):
            self.discard(runner)
        self._idle = []

    @property
    def _needs_audits(self) -> bool:
        return not self._rebuild and self.repeatability is Repeatability.SEEDED

    def _new(self) -> Runner:
        start = time.monotonic()
        with starting():
            runner = self._build()
        if any(runner.env.unwrapped is other.env.unwrapped for other in [*self._open][:1]):
            raise UserError("game: it returns the same environment every time. Make a new one in each call.")
        self._open[runner], self._builds = time.monotonic() - start, self._builds + 1
        return runner

    def _audit(self) -> None:
        used = self._needs_audits and self._recordings and [runner for runner in self._idle if runner.episodes_begun]
        if not used:
            return
        # Recordings go round all the copies, which also shows a game that draws something when it is built.
        recordings, turn = list(self._recordings.values()), self._audits
        recording, runner = recordings[turn % len(recordings)], used[(turn + 1 + turn // len(recordings)) % len(used)]
        self._audits, self._episodes_since_audit = turn + 1, 0
        if not recording.repeats_on(runner, recording.seed):
            self.repeatability = self._diagnose(recording)

    def _diagnose(self, recording: Recording) -> Repeatability:
        def repeats_on_a_new_copy(seed: int) -> bool:
            runner = self._new()
            try:
                return recording.repeats_on(runner, seed)
            finally:
                self.discard(runner)

        tries = 1 if self._is_slow else OTHER_SEEDS
        if not repeats_on_a_new_copy(recording.seed):
            return Repeatability.UNSEEDED
        if not all(repeats_on_a_new_copy(recording.seed ^ other) for other in range(1, tries + 2)):
            # A game of few outcomes may have repeated by chance.
            deadline = time.monotonic() + SLOW_START_SECONDS / 4
            again = (repeats_on_a_new_copy(recording.seed) for _ in range(tries) if time.monotonic() < deadline)
            return Repeatability.KEEPS_STATE if all(again) else Repeatability.UNSEEDED
        raise UserError(
            "game: it ignores the seed that reset() gets. Every new copy plays the same episode and a used copy plays "
            "others, so a few episodes would be counted many times. Draw its random numbers from that seed. If it "
            "has one fixed start and only keeps state, write `rebuild: true` to build it anew for each episode."
        )


@contextmanager
def _running(runner: Runner, seed: int) -> Iterator[None]:
    """Leaves the global generators as the episodes in play had them."""
    outer, state = get_bit_generator(), random.getstate()
    set_bit_generator(runner.generator)
    running_seed[0] = seed
    try:
        yield
    finally:
        set_bit_generator(outer)
        random.setstate(state)
        running_seed[0] = NO_EPISODE
