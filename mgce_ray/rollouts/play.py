"""The one rollout loop, and the scores of what it played."""

import math
import random
import sys
import time
from collections.abc import Callable

import numpy as np

from mgce_ray.core.cells import Scenario
from mgce_ray.core.errors import PlayError
from mgce_ray.core.hashing import derive_seed
from mgce_ray.core.heartbeat import beat
from mgce_ray.games.arena import Arena, Outcomes
from mgce_ray.rollouts.lineup import Lineup


def episode_seeds(seed: int, scenario: str, episodes: range) -> np.ndarray:
    """Every strategy and environment meets the same starts, and no seed comes twice in a cell."""
    return (derive_seed(seed, scenario) + np.arange(episodes.start, episodes.stop)) % 2**31


def play(
    arena: Arena, lineup: Lineup, seeds: np.ndarray, deadline: float = math.inf, after_step: Callable[[], None] = beat
) -> Outcomes:
    """Play one episode per seed. At `deadline` on the monotonic clock it stops early, with `arena.live` above 0."""
    _seed_global_generators(int(seeds[0]))
    arena.reset(seeds)
    for policy in lineup.policies:
        policy.start(seeds)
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
    kind, success = scenario.spec.score, np.nan_to_num(outcomes.success)
    if kind == "speed":
        return success * np.maximum(1 - outcomes.steps / horizon, 0)
    scores = {"success": success, "return": outcomes.returns, "steps": outcomes.steps}.get(kind, outcomes.info)
    if not np.isfinite(scores).all():
        missing = kind.startswith("info.") and np.isnan(scores).any()
        raise PlayError(f"the game's {kind} was {'missing or NaN' if missing else 'NaN or infinite'} in an episode.")
    return scores.astype(float)


def _seed_global_generators(seed: int) -> None:
    """A shard is always the same batch, so this makes policies that draw from them repeatable."""
    random.seed(seed)
    np.random.seed(derive_seed(seed, "policies"))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
