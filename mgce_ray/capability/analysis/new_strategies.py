"""New strategies, placed among the known ones by a few probe scores. There is no DataFrame here, for speed."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from mgce_ray.capability.analysis.profiles import Field, Standing, field_of
from mgce_ray.capability.gp.new_strategy_scores import Placed
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.intervals import Z
from mgce_ray.tables.score_tables import MANY

MAX_PROBES = 2500


class Newcomer(NamedTuple):
    name: str
    rows: np.ndarray  # of the probes
    j: np.ndarray
    placed: Placed
    scores: np.ndarray  # normalised, in every scenario


def probes_from_rows(model: CapabilityModel, rows: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Validated rows as the columns that `new_strategy_profile` takes, or None if they must be read as a table."""
    if not (model.can(Ability.NEW_STRATEGIES) and 0 < len(rows) == len({(r["strategy"], r["scenario"]) for r in rows})):
        return None
    if any(row.get("run") or row.get("environment") not in (None, model.dataset.base) for row in rows):
        return None
    columns: dict[str, Any] = {
        key: [row.get(key) for row in rows] for key in ("strategy", "scenario", "score", "stderr")
    }
    episodes = np.array([row.get("episodes") or 1 for row in rows])
    counted, freedom = any(row.get("episodes") for row in rows), np.where(episodes > 1, episodes - 1, MANY)
    return columns | {"episodes": episodes if counted else episodes * model.dataset.episodes, "freedom": freedom}


def place(model: MgceGp, probes: Mapping[str, Any], source: str) -> Iterator[Newcomer]:
    """`probes` has a column for each of strategy, scenario, score, stderr, episodes and freedom, and a row per cell."""
    dataset, ground, numbers = model.dataset, model.ground, model.dataset.scenario_numbers
    try:
        j = np.array([numbers[name] for name in probes["scenario"]])
    except KeyError as error:
        raise UserError(f"{source}: the model has no scenario {error}. {suggest(error.args[0], numbers)}") from error
    dataset.check_bounds(probes, j, source)
    score, stderr, episodes, freedom = (
        np.asarray(probes[key], float) for key in ("score", "stderr", "episodes", "freedom")
    )
    y, usual = dataset.normalised(score, j), ground.episode_variance
    own = (stderr / dataset.span(j)) ** 2 * episodes
    by_strategy: dict[str, list[int]] = {}
    for row, name in enumerate(probes["strategy"]):
        by_strategy.setdefault(name, []).append(row)
    for name, listed in by_strategy.items():
        if len(listed) > MAX_PROBES:
            raise UserError(f"{source}: {name!r} has over {MAX_PROBES:,} probes. Use fewer, or fit it with the rest.")
        rows = np.array(listed)
        noise = ground.noise(None if usual is None else usual[1, 0, j[rows]], own[rows], episodes[rows], freedom[rows])
        placed = model.newcomers.place(j[rows], y[rows], noise)
        yield Newcomer(name, rows, j[rows], placed, dataset.clipped(placed.mean, slice(None)))


def new_strategy_profile(model: MgceGp, probes: Mapping[str, Any], source: str) -> list[dict[str, Any]]:
    """The rows of a profile, for the new strategies alone. Each is ranked among the known ones."""
    field = field_of(model)
    return [row for new in place(model, probes, source) for row in field.rows(new.name, _standing(model, field, new))]


def _standing(model: MgceGp, field: Field, new: Newcomer) -> Standing:
    sums, variance = model.reading.read(new.placed, new.scores)
    count, tags = len(sums) // 2, field.tags
    logits, reach = sums[:count], Z * np.sqrt(variance)
    # The map is linear, and the network is not: whoever is better in all of a capability's scenarios has more of it.
    margin = new.scores - model.ground.table.mean
    floor = np.where((margin <= 0) @ tags == 0, field.logits, -np.inf).max(0)
    ceiling = np.where((margin >= 0) @ tags == 0, field.logits, np.inf).min(0)
    logits = np.maximum(np.minimum(logits, ceiling - 0.01), floor + 0.01)
    apart = np.abs(field.logits - logits) > np.sqrt(reach[:count] ** 2 + Z**2 * field.logit_variance)
    theta, low, high = expit([logits, logits - reach[:count], logits + reach[:count]])
    return Standing(
        theta, low, high, sums[count:], reach[count:], tags[new.j].sum(0), new.scores, ~apart, field.rivals(new.j)
    )
