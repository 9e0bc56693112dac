"""The copies of a user's game that an arena plays on, and the audits that show whether reusing one is safe.

The first episodes of new copies are recorded. An audit repeats such an episode's actions on a copy that has played
before, and the two must agree at every step.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from mgce_ray.common.errors import UserError
from mgce_ray.common.memory import Garbage
from mgce_ray.common.watchdog import Stalled, starting
from mgce_ray.games.arena import Repeatability
from mgce_ray.games.env_runners import Runner
from mgce_ray.games.recordings import Recording, generator_states

RECORDINGS = 4
EPISODES_PER_AUDIT = 50  # so that audits cost 2% of the game's steps
# At first every reuse is audited, for as long as that is cheap. It finds state that one episode in 30 leaves behind.
EARLY_AUDITS, EARLY_AUDIT_SECONDS = 128, 0.25
EXAMINATION_AUDITS, OTHER_SEEDS = 64, 32  # enough to notice chance in a game that only tosses one unfair coin
DIAGNOSIS_SECONDS = 0.5
# A game that takes this long to start is not built many times over. The first start may also import libraries.
SLOW_START_SECONDS, SLOW_FIRST_START_SECONDS = 2, 20
BUILD_ATTEMPTS = 3
T = TypeVar("T")

_early_audit_seconds: dict[str, float] = defaultdict(float)  # spent in this process, by game
_garbage = Garbage()


class EnvCopies:
    """Lends a copy of a game to each episode: one that has played before if that is safe, or else a new one.

    Args:
        build: makes a new copy.
        game: the game's name.
        rebuild: whether every episode gets a new copy, whatever audits would show.
        known: its repeatability, as far as it has been found out elsewhere.
    """

    def __init__(self, build: Callable[[], Runner], game: str, rebuild: bool, known: Repeatability) -> None:
        self._build, self._game, self._rebuild = build, game, rebuild
        self.repeatability = known
        self._build_seconds: dict[Runner, float] = {}  # of each copy that is open
        self._recordings: dict[Runner, Recording] = {}
        self._builds = self._audits = 0
        self._quickest_start = math.inf  # of a new copy; a slower one met an import, a collection or a busy machine
        self._episodes_since_audit = EPISODES_PER_AUDIT
        self._is_slow = self._is_full = self._hangs_on_closing = False
        self.first = self._new()
        self._idle = [self.first]

    @property
    def seconds_per_copy(self) -> float:
        """0 if a larger batch would build no more copies than its episodes do anyway."""
        grows = self._is_reusing and not self._is_slow and self._builds > 1
        return self._quickest_start if grows and self._quickest_start < math.inf else 0

    def lend_spare(self) -> Runner | None:
        """A used copy, if `lend` would give one without running any of the game's code."""
        if self._idle and self._idle[-1].episodes_begun and self._needs_audits and not self._is_audit_due():
            self._episodes_since_audit += 1
            return self._idle.pop()
        return None

    def lend(self) -> Runner | None:
        """None if every copy is busy, and another cannot or must not be started."""
        if self._is_audit_due():
            self._audit()
        if self.repeatability is Repeatability.SHARES_STATE and len(self._build_seconds) > len(self._idle):
            return None
        while self._idle:
            runner = self._idle.pop()
            if not runner.episodes_begun or self._is_reusing:
                self._episodes_since_audit += bool(runner.episodes_begun)
                return runner
            self.discard(runner)
        return self._another()

    def begin(self, runner: Runner, seed: int) -> Recording | None:
        """Start the episode with `seed` on a lent copy. If a recording is returned, advance it through that."""
        if runner.episodes_begun:
            runner.begin(seed)
            return None
        start = time.monotonic()
        with starting():
            runner.begin(seed)
        limit = SLOW_START_SECONDS if self._builds > 1 else SLOW_FIRST_START_SECONDS
        seconds = self._build_seconds[runner] + time.monotonic() - start
        self._is_slow, self._quickest_start = self._is_slow or seconds > limit, min(self._quickest_start, seconds)
        if len(self._recordings) >= RECORDINGS or not self._needs_audits:
            return None
        return self._recordings.setdefault(runner, Recording(seed, [runner.fingerprint()]))

    def give_back(self, runner: Runner) -> None:
        if self._is_reusing:
            self._idle.append(runner)
        else:
            self.discard(runner)

    def discard(self, runner: Runner) -> None:
        """Close a copy, as after a failure, which may have left it half-way through a step."""
        if runner in self._recordings and not self._recordings[runner].is_complete:
            del self._recordings[runner]
        del self._build_seconds[runner]
        self._is_full, _garbage.is_expected = False, True
        try:
            with suppress(Exception):  # the results are in, whatever the game makes of its own end
                if not self._hangs_on_closing:
                    runner.env.close()
        except Stalled:
            self._hangs_on_closing = True

    def examine(self, seconds: float) -> None:
        """Audit at least once, and for about `seconds`. No copy may be lent."""
        deadline = time.monotonic() + seconds
        for _ in range(EXAMINATION_AUDITS):
            self._audit(in_turn=True)
            if time.monotonic() > deadline:
                break
        # A recording that was cut short would hide how episodes end, so new copies make whole ones.
        for runner in [runner for runner, recording in self._recordings.items() if not recording.is_complete]:
            if runner in self._idle and not self._is_slow:
                self._idle.remove(runner)
                self.discard(runner)
                self._episodes_since_audit = EPISODES_PER_AUDIT

    def close(self) -> None:
        for runner in list(self._build_seconds):
            self.discard(runner)
        self._idle, self._recordings = [], {}

    @property
    def _is_reusing(self) -> bool:
        # Nothing shows whether an unseeded game keeps state, so it too is built anew unless that takes long.
        is_safe = self.repeatability is Repeatability.SEEDED
        return not self._rebuild and (is_safe or (self.repeatability is Repeatability.UNSEEDED and self._is_slow))

    @property
    def _needs_audits(self) -> bool:
        return not self._rebuild and self.repeatability is Repeatability.SEEDED

    def _is_audit_due(self) -> bool:
        return self._episodes_since_audit >= EPISODES_PER_AUDIT or (
            self._audits < EARLY_AUDITS + EXAMINATION_AUDITS and _early_audit_seconds[self._game] < EARLY_AUDIT_SECONDS
        )

    def _another(self) -> Runner | None:
        """A game may allow only so many copies, by its ports or licences. Then the episodes share those."""
        for attempts_left in reversed(range(BUILD_ATTEMPTS)):
            if self._build_seconds and (self._is_slow or self._is_full):
                break
            try:
                return self._new()
            except Exception as error:
                if isinstance(error, UserError) or not (attempts_left or self._build_seconds):
                    raise
                self._is_full = True
        return None

    def _new(self) -> Runner:
        _garbage.make_room()
        start = time.monotonic()
        with starting():
            runner = self._build()
        earlier = next(iter(self._build_seconds), None)
        if earlier and runner.env.unwrapped is earlier.env.unwrapped:
            raise UserError("game: it returns the same environment every time. Make a new one in each call.")
        self._build_seconds[runner], self._builds = time.monotonic() - start, self._builds + 1
        return runner

    def _audit(self, in_turn: bool = False) -> None:
        """Audit the copy that would be lent next, or `in_turn` each of the idle ones."""
        if not (self._needs_audits and self._recordings and self._idle):
            return
        used = [runner for runner in (self._idle if in_turn else self._idle[-1:]) if runner.episodes_begun]
        if not used:
            return
        # Recordings go round all the copies, which also shows a game that draws something when it is built.
        recordings, turn, start = list(self._recordings.values()), self._audits, time.monotonic()
        recording, runner = recordings[turn % len(recordings)], used[(turn + 1 + turn // len(recordings)) % len(used)]
        self._audits, self._episodes_since_audit = turn + 1, 0
        if recording.played_on(runner, recording.seed) != recording.fingerprints:
            self.repeatability = self._diagnose(recording, runner)
        _early_audit_seconds[self._game] += 0 if in_turn else time.monotonic() - start

    def _diagnose(self, recording: Recording, used: Runner) -> Repeatability:
        """Why `recording` came out differently on the `used` copy."""

        def on_a_new_copy(work: Callable[[Runner, int], T], seed: int) -> T:
            runner = self._new()
            try:
                return work(runner, seed)
            finally:
                self.discard(runner)

        seed, tries = recording.seed, 1 if self._is_slow else OTHER_SEEDS
        alone = on_a_new_copy(recording.played_on, seed)
        # A game of few outcomes may repeat by chance, so it gets several tries.
        deadline = time.monotonic() + DIAGNOSIS_SECONDS
        for _ in range(tries):
            if on_a_new_copy(recording.played_on, seed) != alone:
                return Repeatability.UNSEEDED
            if time.monotonic() > deadline:
                break
        if all(on_a_new_copy(recording.played_on, seed ^ other) == alone for other in range(1, tries + 2)):
            if alone != recording.fingerprints:
                return Repeatability.SHARES_STATE
            raise UserError(
                "game: it ignores the seed that reset() gets. Every new copy plays the same episode and a used copy "
                "plays others, so a few episodes would be counted many times. Draw its random numbers from that seed. "
                "If it has one fixed start and only keeps state, write `rebuild: true` to build it anew each episode."
            )
        first, second = on_a_new_copy(generator_states, seed), on_a_new_copy(generator_states, seed ^ 1)
        _refuse_fixed_generators(first, second, used, seed)
        return Repeatability.KEEPS_STATE if alone == recording.fingerprints else Repeatability.SHARES_STATE


def _refuse_fixed_generators(first: dict[str, bytes], second: dict[str, bytes], used: Runner, seed: int) -> None:
    """A generator that is the same in new copies with two seeds, but has moved on in a `used` one, ignores the seed."""
    for path, state in generator_states(used, seed).items():
        if path in first and first[path] == second.get(path) != state:
            raise UserError(
                f"game: its generator `{path.rpartition('.env.')[2].lstrip('.')}` ignores the seed that reset() gets. "
                "Every new copy would draw the same numbers from it. Seed it in reset(); or write `rebuild: true` to "
                "build the game anew for each episode anyway."
            )
