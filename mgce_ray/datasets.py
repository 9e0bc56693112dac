"""Made-up data with known answers, for trying the library out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

UNITS = ["archer", "knight", "pike", "scout", "mage"]


class ScoreData(NamedTuple):
    scores: pd.DataFrame  # strategy, scenario, score
    tags: pd.DataFrame  # scenario, capability
    theta: np.ndarray  # the true capabilities: [strategy, capability]


def make_scores(*, strategies: int = 20, scenarios: int = 40, capabilities: int = 4, seed: int = 0) -> ScoreData:
    """Scores from a three-parameter logistic model, in which every strategy has the same overall strength.

    Args:
        strategies: how many, named `s00`, `s01` and so on.
        scenarios: how many, named `c00`, `c01` and so on. Each tests one capability.
        capabilities: how many, named `k0`, `k1` and so on.
        seed: of the random draws.

    Returns:
        `scores`, with the columns `strategy`, `scenario` and `score`; `tags`, with `scenario` and `capability`; and
        `theta`, the true capabilities as [strategy, capability].

    Example:
        >>> from mgce_ray.datasets import make_scores
        >>> scores, tags, theta = make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> scores.shape, theta.shape
        ((24, 3), (4, 2))
    """
    rng = np.random.default_rng(seed)
    theta = rng.uniform(-1, 1, (strategies, capabilities))
    theta -= theta.mean(1, keepdims=True)
    tested = np.arange(scenarios) % capabilities
    slope, difficulty, floor = (rng.uniform(low, high, scenarios) for low, high in [(1, 3), (-0.7, 0.7), (0, 0.2)])
    y = floor + (1 - floor) / (1 + np.exp(-slope * (theta[:, tested] - difficulty)))
    y += rng.normal(0, 0.04, y.shape)
    rows = [(f"s{i:02}", f"c{j:02}", y[i, j]) for i in range(strategies) for j in range(scenarios)]
    tags = pd.DataFrame({"scenario": [f"c{j:02}" for j in range(scenarios)], "capability": [f"k{k}" for k in tested]})
    return ScoreData(pd.DataFrame(rows, columns=["strategy", "scenario", "score"]), tags, theta)


def make_drafts(*, count: int = 3000, seed: int = 0) -> pd.DataFrame:
    """A log of drafts: three picks a side, from twenty heroes that only one side can have.

    Heroes get stronger from hero00 to hero19. hero00 and hero01 do well together, hero02 counters hero03, and side A
    has a small edge.

    Args:
        count: how many battles.
        seed: of the random draws.

    Returns:
        One row per battle: `army_a`, `army_b`, `winner`, and `true_p`, the chance that side A had.

    Example:
        >>> from mgce_ray.datasets import make_drafts
        >>> list(make_drafts(count=100))
        ['army_a', 'army_b', 'winner', 'true_p']
    """
    rng, heroes = np.random.default_rng(seed), np.arange(20)
    teams = np.argsort(rng.random((count, len(heroes))), axis=1)[:, :6].reshape(count, 2, 3)
    has = (teams[..., None] == heroes).any(axis=2)
    strength = has @ (heroes / 19) ** 3 + 2 * has[..., 0] * has[..., 1] + 2 * has[..., 2] * has[:, ::-1, 3]
    chance = 1 / (1 + np.exp(strength[:, 1] - strength[:, 0] - 0.3))
    text = [[" ".join(f"hero{hero:02}" for hero in team) for team in pair] for pair in teams]
    log = pd.DataFrame(text, columns=["army_a", "army_b"])
    return log.assign(winner=np.where(rng.random(count) < chance, "a", "b"), true_p=chance)


def make_battles(*, count: int = 3000, seed: int = 0) -> pd.DataFrame:
    """A log of battles under Lanchester's square law.

    The units are archer, knight, pike, scout and mage. Each does triple damage to the next, and mages to archers.

    Args:
        count: how many battles.
        seed: of the random draws.

    Returns:
        One row per battle: `army_a`, `army_b`, `winner`, and a `terrain` that changes nothing.

    Example:
        >>> from mgce_ray.datasets import make_battles
        >>> list(make_battles(count=100))
        ['army_a', 'army_b', 'winner', 'terrain']
    """
    rng = np.random.default_rng(seed)
    armies = rng.integers(1, 30, (count, 2, len(UNITS))) * (rng.random((count, 2, len(UNITS))) < 0.4)
    armies[np.arange(count)[:, None], [0, 1], rng.integers(len(UNITS), size=(count, 2))] += 1
    damage = 1 + 2 * np.roll(np.eye(len(UNITS)), 1, axis=1)
    mix = armies / armies.sum(2, keepdims=True)
    strength = np.einsum("bsi,ij,bsj->bs", armies, damage, mix[:, ::-1]) * armies.sum(2)
    won = np.log(strength[:, 0] / strength[:, 1]) + rng.normal(0, 0.3, count) > 0
    text = [[" ".join(f"{u}={n}" for u, n in zip(UNITS, army, strict=True) if n) for army in pair] for pair in armies]
    log = pd.DataFrame(text, columns=["army_a", "army_b"])
    return log.assign(winner=np.where(won, "a", "b"), terrain=rng.choice(["hill", "plain"], count))
