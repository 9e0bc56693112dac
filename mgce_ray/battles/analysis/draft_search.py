"""Searching for the best team of distinct units, and the best next pick, under any function of a team.

Few enough teams are enumerated. Otherwise the search starts with greedy picks and best-improvement swaps, and spends
the rest of its budget on beam search, restarts and double swaps. Every team that it rates is a candidate.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mgce_ray.common.errors import UserError

# From [team, pick] units, ascending in each row, to [team] win rates. It also gets narrower, partial teams.
WinRates = Callable[[np.ndarray], np.ndarray]

MAX_TEAMS = 300_000  # about a second of a fast model
CHUNK = 16_384  # teams in one call of `win_rates`
SHORTLIST = 64  # units that restarts draw on, by each of two rankings
WALKERS = 16  # restarts that climb together, so that calls of `win_rates` are batched
# The shares of the remaining budget that each stage may spend.
BEAM_SHARE, RESTART_SHARE, DOUBLE_SWAP_SHARE, NEXT_PICK_SHARE = 0.3, 0.7, 0.5, 0.3


class Teams(NamedTuple):
    teams: np.ndarray  # [team, size]: units in ascending order, with the picks already made
    win_rates: np.ndarray  # [team], descending


class Picks(NamedTuple):
    picks: np.ndarray  # [pick]: the unit to take next
    teams: np.ndarray  # [pick, size]: the best team found with it
    win_rates: np.ndarray  # [pick]: that team's, descending


def best_teams(
    win_rates: WinRates,
    size: int,
    allowed: np.ndarray,
    own: Sequence[int] = (),
    top: int = 1,
    max_teams: int = MAX_TEAMS,
) -> Teams:
    """The best distinct teams, best first.

    They are exact if at most `max_teams` are legal. Otherwise the first is at least as good as greedy picks followed
    by best-improvement swaps.

    Args:
        win_rates: rates a batch of teams, whole or partial.
        size: the units in a whole team.
        allowed: [unit]: whether it may be picked.
        own: the picks already made, which every team keeps. They need not be allowed.
        top: how many teams to return, if that many are legal.
        max_teams: how many teams may be rated. Only the greedy picks and their swaps, or finding `top` teams at all,
            can take more.

    Raises:
        UserError: too few units are allowed, or `own` has too many picks or repeats one.

    Example:
        >>> strength = np.array([0.1, 0.3, 0.2, 0.4])
        >>> best_teams(lambda teams: strength[teams].sum(1), 2, np.ones(4, bool), top=2).teams.tolist()
        [[1, 3], [2, 3]]
    """
    draft = _Draft(win_rates, size, allowed, own, top, max_teams)
    if draft.n_teams <= max(max_teams, top, 1):
        _enumerate(draft)
    else:
        _search(draft)
        _fill_top(draft)
    return Teams(draft.teams(draft.best), draft.best_rates)


def next_picks(
    win_rates: WinRates,
    size: int,
    allowed: np.ndarray,
    own: Sequence[int] = (),
    top: int = 1,
    max_teams: int = MAX_TEAMS,
) -> Picks:
    """The best units to pick next, each ranked by the best whole team that has it and `own`.

    That assumes that the rest of the team stays available. The ranking is exact if at most `max_teams` teams are
    legal. Otherwise a unit gets the best team with it that the search of `best_teams` met, and the leading units'
    teams are then improved by swaps of their other picks. The units of one team tie, and among them the one that is
    best with `own` alone comes first.

    Args:
        win_rates: rates a batch of teams, whole or partial.
        size: the units in a whole team.
        allowed: [unit]: whether it may be picked.
        own: the picks already made.
        top: how many picks to return, if that many units are allowed.
        max_teams: as for `best_teams`. Breaking ties rates one more partial team for each unit.

    Raises:
        UserError: too few units are allowed, or `own` leaves no pick to make or repeats one.

    Example:
        >>> strength = np.array([0.1, 0.3, 0.2, 0.4])
        >>> found = next_picks(lambda teams: strength[teams].sum(1), 3, np.ones(4, bool), own=[0], top=3)
        >>> found.picks.tolist(), found.teams.tolist()
        ([3, 1, 2], [[0, 1, 3], [0, 1, 3], [0, 2, 3]])
    """
    draft = _Draft(win_rates, size, allowed, own, 1, max_teams)
    if not draft.slots:
        raise UserError(f"the team already has its {size} units, so there is no next pick. Leave one out.")
    if draft.n_teams <= max(max_teams, 1):
        _enumerate(draft)
    else:
        reserve = int(NEXT_PICK_SHARE * max_teams)
        draft.budget -= reserve
        _search(draft)
        draft.budget += reserve
        # Units just outside the top may enter it once their teams are improved.
        leaders = np.argsort(-draft.rate_with, kind="stable")[: 2 * top]
        for unit in np.setdiff1d(leaders, draft.best[0], assume_unique=True):
            _climb(draft, draft.best_with[unit].copy(), draft.rate_with[unit], keep=unit)
    order = np.lexsort((-draft.rate(draft.units[:, None]), -draft.rate_with))[:top]
    return Picks(draft.pool[order], draft.teams(draft.best_with[order]), draft.rate_with[order])


class _Draft:
    """Rates sets of new picks, counts them against the budget, and remembers the best whole teams.

    Picks are positions in `pool`, so only `teams` knows about `own` and the units that are not allowed.
    """

    def __init__(
        self, win_rates: WinRates, size: int, allowed: np.ndarray, own: Sequence[int], top: int, budget: int
    ) -> None:
        self.win_rates, self.top, self.budget = win_rates, top, budget
        self.own = np.array(own, np.int64)
        self.pool, self.slots = np.setdiff1d(np.flatnonzero(allowed), self.own), size - len(own)
        if len(set(own)) < len(own):
            raise UserError("the team has a unit twice, but each can be picked once. Remove the repeat.")
        if self.slots < 0:
            raise UserError(f"the team already has {len(own)} units, but a whole one has {size}. Remove some.")
        if len(self.pool) < self.slots:
            raise UserError(
                f"the team needs {self.slots} more unit(s), but only {len(self.pool)} can be picked. "
                "Allow more, or ban fewer."
            )
        self.units, self.n_teams = np.arange(len(self.pool)), math.comb(len(self.pool), self.slots)
        self.best, self.best_rates = np.empty((0, self.slots), np.int64), np.empty(0)
        # For each unit, the best team that has it.
        self.best_with = np.zeros((len(self.pool), self.slots), np.int64)
        self.rate_with = np.full(len(self.pool), -np.inf)

    def teams(self, picks: np.ndarray) -> np.ndarray:
        return np.sort(np.hstack([np.tile(self.own, (len(picks), 1)), self.pool[picks]]))

    def rate(self, picks: np.ndarray) -> np.ndarray:
        """[team], from [team, pick]."""
        rates = np.empty(len(picks))
        for start in range(0, len(picks), CHUNK):
            rates[start : start + CHUNK] = self.win_rates(self.teams(picks[start : start + CHUNK]))
        self.budget -= len(picks)
        if picks.shape[1] == self.slots:
            self._remember_best(picks, rates)
            self._remember_best_of_each_unit(picks, rates)
        return rates

    def _remember_best(self, picks: np.ndarray, rates: np.ndarray) -> None:
        enters = rates > (self.best_rates[-1] if len(self.best) == self.top else -np.inf)
        if enters.any():
            picks, rates = np.vstack([self.best, np.sort(picks[enters])]), np.append(self.best_rates, rates[enters])
            kept = _best_distinct(picks, rates, self.top)
            self.best, self.best_rates = picks[kept], rates[kept]

    def _remember_best_of_each_unit(self, picks: np.ndarray, rates: np.ndarray) -> None:
        team, slot = np.nonzero(rates[:, None] > self.rate_with[picks])
        order = np.argsort(-rates[team], kind="stable")
        units, first = np.unique(picks[team, slot][order], return_index=True)
        self.best_with[units], self.rate_with[units] = picks[team[order[first]]], rates[team[order[first]]]


def _best_distinct(picks: np.ndarray, rates: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` best teams, without repeats. Each row is sorted; of equal rates, the earlier wins."""
    rows: dict[bytes, int] = {}
    for row in np.argsort(-rates, kind="stable"):
        rows.setdefault(picks[row].tobytes(), row)
        if len(rows) == count:
            break
    return np.array(list(rows.values()))


def _enumerate(draft: _Draft) -> None:
    combinations = itertools.combinations(range(len(draft.pool)), draft.slots)
    while chunk := list(itertools.islice(combinations, CHUNK)):
        draft.rate(np.array(chunk, np.int64))


def _search(draft: _Draft) -> None:
    alone = draft.rate(draft.units[:, None])
    if draft.slots == 1:
        return
    _climb(draft, *_beam_search(draft, alone, 1), within_budget=False)
    width = int(BEAM_SHARE * draft.budget) // (draft.slots * len(draft.pool))
    if width > 1:
        _climb(draft, *_beam_search(draft, alone, width))
    # The first ranking finds units that suit the best teams so far, and the second those that may suit other teams.
    rankings = (np.argsort(-rates, kind="stable")[: SHORTLIST + draft.slots] for rates in (draft.rate_with, alone))
    _restart(draft, np.union1d(*rankings))
    while True:
        before = draft.best_rates[0]
        _climb(draft, draft.best[0], before)
        _swap_two(draft)
        if draft.best_rates[0] <= before:
            return


def _extended(partial: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each partial team with each of `units` that it lacks, and the row of `partial` that each result extends."""
    row, unit = np.nonzero((partial[:, :, None] != units).all(axis=1))
    return np.column_stack([partial[row], units[unit]]), row


def _beam_search(draft: _Draft, alone: np.ndarray, width: int) -> tuple[np.ndarray, float]:
    """The best team, and its rate, from keeping the `width` best partial teams at each pick. Width 1 is greedy."""
    picks, rates = draft.units[:, None], alone
    for _ in range(draft.slots - 1):
        picks = np.sort(_extended(picks[_best_distinct(picks, rates, width)], draft.units)[0])
        rates = draft.rate(picks)
    return picks[rates.argmax()], rates.max()


def _swaps(draft: _Draft, team: np.ndarray, keep: int = -1) -> np.ndarray:
    """The teams that differ from `team` in one pick, which is not the unit `keep`."""
    partial = np.array([np.delete(team, slot) for slot in np.flatnonzero(team != keep)], np.int64)
    return _extended(partial, np.setdiff1d(draft.units, team))[0] if len(partial) else team[None][:0]


def _climb(draft: _Draft, team: np.ndarray, rate: float, keep: int = -1, within_budget: bool = True) -> None:
    """Make the best swap of one pick, until none improves the team."""
    while len(swaps := _swaps(draft, team, keep)) and (len(swaps) <= draft.budget or not within_budget):
        rates = draft.rate(swaps)
        if not rates.max() > rate:
            return
        team, rate = swaps[rates.argmax()], rates.max()


def _restart(draft: _Draft, units: np.ndarray) -> None:
    """Climb from random teams of `units`, re-picking one slot at a time. One that is stuck starts afresh."""
    rng, step_cost = np.random.default_rng(0), len(units) - draft.slots + 1
    steps = int(RESTART_SHARE * draft.budget) // step_cost
    # A climb takes about three passes over the slots, so a small budget is not spread over many walkers.
    walkers = int(np.clip(steps // (6 * draft.slots), 1, WALKERS))
    teams, idle = np.zeros((walkers, draft.slots), np.int64), np.full(walkers, draft.slots)
    for _ in range(steps // walkers):
        for walker in np.flatnonzero(idle >= draft.slots):
            teams[walker], idle[walker] = rng.choice(units, draft.slots, replace=False), 0
        # The oldest pick is dropped, and the new one goes last.
        candidates = _extended(teams[:, 1:], units)[0]
        best = draft.rate(candidates).reshape(walkers, step_cost).argmax(axis=1)
        chosen = candidates.reshape(walkers, step_cost, -1)[np.arange(walkers), best]
        teams, idle = chosen, np.where(chosen[:, -1] == teams[:, 0], idle + 1, 0)


def _swap_two(draft: _Draft) -> None:
    """Rate the best team with any two picks replaced, by as many of the most promising units as the budget allows."""
    team = draft.best[0]
    partial = np.array([np.delete(team, pair) for pair in itertools.combinations(range(draft.slots), 2)])
    count = math.isqrt(2 * max(int(DOUBLE_SWAP_SHARE * draft.budget), 0) // len(partial))
    units = np.setdiff1d(np.argsort(-draft.rate_with, kind="stable"), team, assume_unique=True)[:count]
    pairs = units[np.column_stack(np.triu_indices(len(units), 1))]
    draft.rate(np.hstack([partial.repeat(len(pairs), axis=0), np.tile(pairs, (len(partial), 1))]))


def _fill_top(draft: _Draft) -> None:
    """Rate the swaps of each listed team, because the runners-up are often a swap away from one."""
    done: set[bytes] = set()
    while (team := next((team for team in draft.best if team.tobytes() not in done), None)) is not None:
        swaps = _swaps(draft, team)
        if len(swaps) > draft.budget and len(draft.best) == draft.top:
            return
        draft.rate(swaps)
        done.add(team.tobytes())
