"""New strategies, placed among the known ones by their probes: scores in a few scenarios.

A tuning loop asks for a profile at every step, so nothing here builds a DataFrame unless it is given a table.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit

from mgce_ray.capability.ability_protocols import Placement, methods_for
from mgce_ray.capability.analysis.profiles import Ranking, StrategyProfile, ranking_of
from mgce_ray.capability.dominance import SCORE_DECIMALS
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.capability.score_noise import rare_outcome_margin
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.intervals import Z
from mgce_ray.tables.score_tables import read_scores, stated_freedom
from mgce_ray.tables.table_files import TableSource

# The columns strategy, scenario, score, stderr, episodes and freedom, with one entry per cell.
Probes: TypeAlias = Mapping[str, Any]

MAX_PROBES = 2500  # for one strategy: conditioning on them takes cubic time
DOMINANCE_MARGIN = 0.002  # in θ: just enough to settle a rank


class NewStrategy(NamedTuple):
    name: str
    probed: np.ndarray  # scenario numbers
    placement: Placement
    scores: np.ndarray  # by probe, as are the rest; normalised
    stderr: np.ndarray
    episodes: np.ndarray


def probes_from_table(model: CapabilityModel, table: TableSource, score: str | None) -> tuple[Probes, str]:
    """The probes in any score table, pooled by cell; and the table's name for messages."""
    dataset = model.dataset
    cells = read_scores(table, score or dataset.column, dataset.base)
    source = cells.attrs["source"]
    if shifts := sorted(set(cells["environment"]) - {dataset.base}):
        raise UserError(
            f"{source}: it has scores in {shifts[0]!r}, but probes are played in {dataset.base!r}. Remove them."
        )
    return _as_probes(model, dict(cells), cells.attrs["counted"]), source


def probes_from_rows(model: CapabilityModel, rows: list[dict[str, Any]]) -> Probes | None:
    """The probes in rows whose types are already validated. Reading them as a table takes fifty times a profile's time.

    Returns None if they need `probes_from_table`, to be pooled or refused.
    """
    one_per_cell = 0 < len(rows) == len({(row["strategy"], row["scenario"]) for row in rows})
    if not (model.can(Ability.NEW_STRATEGIES) and one_per_cell):
        return None
    if any(row.get("run") or row.get("environment") not in (None, model.dataset.base) for row in rows):
        return None
    columns = {key: [row.get(key) for row in rows] for key in ("strategy", "scenario", "score", "stderr")}
    episodes = np.array([row.get("episodes") or 1 for row in rows])
    counts = {"episodes": episodes, "freedom": stated_freedom(episodes - 1)}
    return _as_probes(model, {**columns, **counts}, any(row.get("episodes") for row in rows))


def _as_probes(model: CapabilityModel, columns: dict[str, Any], counted: bool) -> Probes:
    """Scores that come with no count are taken to rest on as many episodes as the model's own."""
    return columns if counted else columns | {"episodes": np.full(len(columns["score"]), model.dataset.episodes)}


def place(model: CapabilityModel, probes: Probes, source: str) -> Iterator[NewStrategy]:
    """Each strategy in the probes, placed as if it were the only new one."""
    methods = methods_for(model, Ability.NEW_STRATEGIES)
    dataset, numbers = model.dataset, model.dataset.scenario_numbers
    try:
        j = np.array([numbers[name] for name in probes["scenario"]])
    except KeyError as error:
        raise UserError(f"{source}: the model has no scenario {error}. {suggest(error.args[0], numbers)}") from error
    dataset.check_bounds(probes, j, source)
    score, stderr, episodes, freedom = (
        np.asarray(probes[key], float) for key in ("score", "stderr", "episodes", "freedom")
    )
    y, stderr = dataset.normalised(score, j), stderr / np.abs(dataset.span(j))
    episode_variance = stderr**2 * episodes
    by_strategy: dict[str, list[int]] = {}
    for row, name in enumerate(probes["strategy"]):
        by_strategy.setdefault(name, []).append(row)
    for name, row_numbers in by_strategy.items():
        if len(row_numbers) > MAX_PROBES:
            raise UserError(f"{source}: {name!r} has over {MAX_PROBES:,} probes. Use fewer, or fit it with the rest.")
        rows = np.array(row_numbers)
        placement = methods.place_strategy(j[rows], y[rows], episode_variance[rows], episodes[rows], freedom[rows])
        yield NewStrategy(name, j[rows], placement, y[rows], stderr[rows], episodes[rows])


def new_strategy_profile(model: CapabilityModel, probes: Probes, source: str) -> list[dict[str, Any]]:
    """The rows of a profile, for the new strategies alone. Each is ranked among the known ones."""
    ranking = ranking_of(model)
    return [row for new in place(model, probes, source) for row in ranking.rows(new.name, _profile(ranking, new))]


def _profile(ranking: Ranking, new: NewStrategy) -> StrategyProfile:
    (logits, expected), variances = new.placement.capabilities()
    logit_half_width, expected_half_width = Z * np.sqrt(variances)
    tags = ranking.tags[new.probed]
    counts = tags.sum(0)
    # Estimates of θ are approximate. One that is expected to win all of a capability's scenarios must rank higher.
    lead = new.placement.scores - ranking.estimated_scores
    theta = _in_order(expit(logits), ranking.theta, (lead <= 0) @ ranking.tags == 0, (lead >= 0) @ ranking.tags == 0)
    # What was measured has the last word, by the rule that orders the known strategies.
    lead = new.scores.round(SCORE_DECIMALS) - ranking.scores[:, new.probed].round(SCORE_DECIMALS)
    alike = (ranking.measured[:, new.probed] @ tags == counts) & (ranking.scenario_counts == counts) & (counts > 0)
    theta = _in_order(theta, ranking.theta, alike & ((lead < 0) @ tags == 0), alike & ((lead > 0) @ tags == 0))
    logits = logit(theta)
    distinct = np.abs(ranking.logits - logits) > np.sqrt(logit_half_width**2 + Z**2 * ranking.logit_variance)
    low, high = expit([logits - logit_half_width, logits + logit_half_width])
    expected_half_width = np.maximum(expected_half_width, rare_outcome_margin(new.stderr, new.episodes, tags))
    return StrategyProfile(
        theta=theta, low=low, high=high, expected=expected, expected_half_width=expected_half_width,
        scenario_counts=counts, scores=new.placement.scores, tied=~distinct,
        comparable=ranking.comparable_with(new.probed),
    )  # fmt: skip


def _in_order(theta: np.ndarray, known: np.ndarray, beats: np.ndarray, loses_to: np.ndarray) -> np.ndarray:
    """θ, above the `known` ones that it `beats` and below those that it `loses_to`; all [strategy, capability]."""
    floor, ceiling = np.where(beats, known, 0).max(0), np.where(loses_to, known, 1).min(0)
    margin = np.minimum(np.maximum(ceiling - floor, 0) / 2, DOMINANCE_MARGIN)
    return np.maximum(np.minimum(theta, ceiling - margin), floor + margin)
