"""The one rollout loop, and the scores of what it played."""

import math
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mgce_ray.common.errors import PlayError
from mgce_ray.common.hashing import derive_seed
from mgce_ray.common.watchdog import beat
from mgce_ray.core.cells import Scenario
from mgce_ray.games.arena import Arena, Outcomes, StartAgain
from mgce_ray.rollouts.lineup import Lineup


def episode_seeds(seed: int, scenario: str, episodes: range) -> np.ndarray:
    """Every strategy and environment meets the same starts, and no seed comes twice in a cell."""
    return (derive_seed(seed, scenario) + np.arange(episodes.start, episodes.stop)) % 2**31


def episode_number(seed: int, scenario: str, episode_seed: int) -> int:
    """The inverse of `episode_seeds`."""
    return (episode_seed - derive_seed(seed, scenario)) % 2**31


def play(
    arena: Arena, lineup: Lineup, seeds: np.ndarray, seconds: float = math.inf, after_step: Callable[[], None] = beat
) -> Outcomes:
    """Play one episode per seed. About `seconds` after they have begun it stops early, with `arena.live` above 0."""
    while True:
        with suppress(StartAgain):
            return _play_from_reset(arena, lineup, seeds, seconds, after_step)


def _play_from_reset(
    arena: Arena, lineup: Lineup, seeds: np.ndarray, seconds: float, after_step: Callable[[], None]
) -> Outcomes:
    _seed_global_generators(int(seeds[0]))
    arena.reset(seeds)
    for policy in lineup.policies:
        policy.start(seeds)
    deadline = time.monotonic() + seconds
    while arena.live:
        for policy in lineup.policies:
            turn = arena.observe(policy.seat.agents)
            if len(turn.slots):
                arena.submit(policy.seat.agents, policy.act(turn))
        arena.step()
        after_step()
        if time.monotonic() > deadline:
            break
    return arena.outcomes(lineup.controlled)


def episode_scores(outcomes: Outcomes, scenario: Scenario, horizon: int | None) -> np.ndarray:
    """The `scenario`'s score of each of the `outcomes`. Raises `PlayError` if one is not a number."""
    scores = raw_scores(outcomes, scenario, horizon)
    if not (is_finite := np.isfinite(scores)).all():
        raise unscorable(scores[~is_finite][0], scenario)
    return scores


def raw_scores(outcomes: Outcomes, scenario: Scenario, horizon: int | None) -> np.ndarray:
    """As `episode_scores`, but they may be NaN or infinite."""
    return measured(scenario.spec.score, outcomes, scenario, horizon)


def measured(measure: str, outcomes: Outcomes, scenario: Scenario, horizon: int | None) -> np.ndarray:
    """The value, in each of the `outcomes`, of a `measure`: the `scenario`'s score or one of its metrics."""
    success = np.nan_to_num(outcomes.success)
    if measure == "speed":
        return success * np.maximum(1 - outcomes.success_steps / horizon, 0)
    from_info = dict(zip(scenario.spec.info_scores, outcomes.info.T, strict=True))
    return ({"success": success, "return": outcomes.returns, "steps": outcomes.steps} | from_info)[measure].astype(
        float
    )


def unscorable(score: float, scenario: Scenario) -> PlayError:
    """Why an episode of `scenario` with this `score` counts as failed."""
    fault = "missing or NaN" if scenario.spec.info_score and np.isnan(score) else "NaN or infinite"
    return PlayError(f"the game's {scenario.spec.score} was {fault}.")


def _seed_global_generators(seed: int) -> None:
    """A shard is always the same batch, so this makes policies that draw from them repeatable."""
    random.seed(seed)
    np.random.seed(derive_seed(seed, "policies"))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
