"""Scores at any values of a scenario's parameters: as they are known where those were played, and kriged elsewhere."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mgce_ray.capability.analysis.kriging import krige
from mgce_ray.capability.analysis.predictions import COLUMNS, predict_cells
from mgce_ray.capability.gp.kernels import Cells
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming, suggest
from mgce_ray.common.intervals import Z
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.embedding.parameters import embed_parameters
from mgce_ray.tables.scenario_descriptions import LABELS, ScenarioDescription

LIKE = "like"  # the column that names the known scenario, or family, that a query varies
Parameters = dict[str, float | str]
Point = frozenset[tuple[str, float | str]]  # the parameters that apply in one environment


def predict_unplayed(
    model: CapabilityModel, queries: list[ScenarioDescription], environments: list[str]
) -> pd.DataFrame:
    """Each strategy in each queried scenario. `source` is `extrapolated` outside of the parameters played."""
    dataset = model.dataset
    by_like: dict[str | None, list[ScenarioDescription]] = defaultdict(list)
    for query in queries:
        with naming(f"the scenario {query.scenario!r}"):
            if query.environment not in (None, *environments):
                raise UserError(
                    f"there is no environment {query.environment!r}. {suggest(query.environment, environments)}"
                )
        by_like[query.parameters.get(LIKE)].append(query)
    tables, known = [], {}
    with one_blas_thread():
        for like, alike in by_like.items():
            with naming(f"the scenario {alike[0].scenario!r}"):
                parents = _parents(dataset, like)
            completed = _with_typical_values(dataset, parents, alike)
            for name in environments:
                asked = [query for query in completed if query.environment in (None, name)]
                if asked and len(present := parents[dataset.wanted(name)[0, parents]]):
                    if name not in known:
                        known[name] = predict_cells(model, [name]).set_index("scenario")
                    tables.append(_answers(model, present, asked, name, known[name]))
    return pd.concat(tables or [pd.DataFrame(columns=COLUMNS)], ignore_index=True)


def _parents(dataset: ScoreDataset, like: str | None) -> np.ndarray:
    """The numbers of the scenarios that `like` names: one, or a family."""
    info = dataset.scenario_info
    named = (info.index == like) if like in info.index else (info["family"] == like).to_numpy()
    if like is None and _same_units(dataset, 0).all():
        named = np.full(len(info), info["family"].nunique() in (1, len(info)))
    if not named.any():
        known = [*info["family"].unique(), *info.index]
        raise UserError(f"in the column {LIKE!r}, name the scenario that it varies. {suggest(like, known)}")
    return np.flatnonzero(named & _same_units(dataset, int(named.argmax())))


def _same_units(dataset: ScoreDataset, j: int) -> np.ndarray:
    """By scenario: whether it has the game, the score and the direction of scenario `j`."""
    info = dataset.scenario_info
    scored_by = info["parameters"].map(lambda parameters: parameters.get("scored_by", ""))
    units = info[["game"]].assign(scored_by=scored_by, lower_is_better=dataset.scale["lower_is_better"])
    return (units == units.iloc[j]).all(axis=1).to_numpy()


def _with_typical_values(
    dataset: ScoreDataset, parents: np.ndarray, queries: list[ScenarioDescription]
) -> list[ScenarioDescription]:
    """A parameter that a query leaves out, and that most `parents` have, takes their median or commonest value."""
    info = dataset.scenario_info
    names = set().union(*info["parameters"][info["game"] == info["game"].iloc[parents[0]]]) - set(LABELS)
    for query in queries:
        with naming(f"the scenario {query.scenario!r}"):
            if not names:
                raise UserError(
                    f"the model knows no parameters. Fit it with {argument('scenarios')}, or to a run folder."
                )
            if unknown := set(query.parameters) - names - set(LABELS):
                name = min(unknown)
                raise UserError(f"no scenario of its game has the parameter {name!r}. {suggest(name, sorted(names))}")
    table = pd.DataFrame(list(info["parameters"].iloc[parents])).dropna(axis=1, thresh=len(parents) // 2 + 1)
    typical = {str(name): v.median() if v.dtype == float else v.mode()[0] for name, v in table.items()}
    return [replace(query, parameters=typical | query.parameters) for query in queries]


def _played_points(
    dataset: ScoreDataset, parents: np.ndarray, environment: str, ignored: set[str]
) -> dict[Point, list]:
    """The scenarios to learn from, by their parameters: the parents' family or, if that has only one, its game's."""
    info = dataset.scenario_info
    relevant = _same_units(dataset, parents[0]) & dataset.wanted(environment)[0]
    family = relevant & info["family"].isin(info["family"].iloc[parents]).to_numpy()
    parameters, points = list(info["parameters"]), defaultdict(list)
    for j in np.flatnonzero(family if family.sum() > 1 else relevant):
        points[_point(parameters[j], ignored)].append(j)
    # Scenarios with equal parameters may differ in ways that those do not show, so the ones that were named count.
    named = set(parents)
    return {point: [j for j in twins if j in named] or twins for point, twins in points.items()}


def _point(parameters: Parameters, ignored: set[str]) -> Point:
    return frozenset(item for item in parameters.items() if item[0] not in ignored)


def _answers(
    model: CapabilityModel,
    parents: np.ndarray,
    queries: list[ScenarioDescription],
    environment: str,
    known: pd.DataFrame,
) -> pd.DataFrame:
    """`known` has the environment's cells as `predict` gives them, by scenario."""
    dataset = model.dataset
    # A shift's own values win, as they do in a study.
    ignored = {*LABELS, *dataset.scenario_info["overridden"].iloc[parents[0]].get(environment, ())}
    played, asked = (
        _played_points(dataset, parents, environment, ignored),
        [_point(q.parameters, ignored) for q in queries],
    )
    figures = _kriged_figures(model, played, asked, environment, parents[0])
    for n, point in enumerate(asked):
        if point in played:
            cells = known.loc[dataset.scale.index[played[point]]].groupby("strategy")
            for column, values in figures.items():  # `source` is "measured" only if that of every cell is
                values[:, n] = cells[column].agg("max" if column == "source" else "mean")[dataset.strategies]
    index = pd.MultiIndex.from_product([dataset.strategies, [q.scenario for q in queries]], names=COLUMNS[:2])
    table = pd.DataFrame({column: values.ravel() for column, values in figures.items()}, index)
    return table.assign(environment=environment).reset_index()[COLUMNS]


def _kriged_figures(
    model: CapabilityModel, played: dict[Point, list], asked: list[Point], environment: str, parent: int
) -> dict[str, np.ndarray]:
    """`score`, `low`, `high` and `source`, each [strategy, query]."""
    dataset, j = model.dataset, np.concatenate(list(played.values()))
    count, sizes = len(dataset.strategies), np.array([len(twins) for twins in played.values()])
    cells = Cells(np.arange(count).repeat(len(j)), np.tile(j, count))
    mean, variance = model.estimate(cells, None if environment == dataset.base else dataset.cells_in(environment))
    scores = dataset.in_units(mean, cells.j).reshape(count, -1)
    variance = (variance * dataset.span(cells.j) ** 2).reshape(count, -1).mean(1, keepdims=True)
    seen, queries = [dict(point) for point in played], [dict(point) for point in asked]
    features = embed_parameters(seen + queries, len(seen)).astype(float)
    kriged = krige(np.add.reduceat(scores, sizes.cumsum() - sizes, 1) / sizes, *np.split(features, [len(seen)]))
    half_width = np.sqrt(stdtrit(kriged.freedom, 0.95) ** 2 * kriged.variance + Z**2 * variance)
    if dataset.declared[parent]:
        bounds = lowest, highest = tuple(dataset.scale.iloc[parent][["low", "high"]])
    else:
        ends = np.concatenate([scores.ravel(), dataset.in_units(0, j), dataset.in_units(1, j)])
        bounds, lowest, highest = (-np.inf, np.inf), ends.min(), ends.max()
    # A cliff may lie anywhere beyond the values played, so with the distance the interval opens to the whole range.
    score, novelty = kriged.mean.clip(*bounds), _novelty(queries, seen)
    low = np.minimum(score - half_width, (1 - novelty) * score + novelty * lowest).clip(*bounds)
    high = np.maximum(score + half_width, (1 - novelty) * score + novelty * highest).clip(*bounds)
    source = np.tile(np.where(novelty > 0, "extrapolated", "predicted"), (count, 1))
    return {"score": score, "low": low, "high": high, "source": source}


def _novelty(queries: list[Parameters], played: list[Parameters]) -> np.ndarray:
    """By query: 0 within the values played, and up to 1 at as far again beyond them, or with no trend to follow."""
    novelty = np.zeros(len(queries))
    for name in set().union(*queries):
        seen = {scenario.get(name) for scenario in played}
        numbers = sorted(number for number in seen if isinstance(number, float))
        for n, query in enumerate(queries):
            if isinstance(value := query.get(name), float) and len(numbers) > 1:
                novelty[n] = max(novelty[n], _distance_outside(value, numbers[0], numbers[-1]))
            elif value is not None and value not in seen:
                novelty[n] = 1
    return novelty.clip(max=1)


def _distance_outside(value: float, low: float, high: float) -> float:
    """As a share of the range from `low` to `high`: on a linear or a logarithmic axis, whichever makes it larger."""
    linear = max(low - value, value - high, 0) / (high - low)
    if not low > 0 or value >= low:
        return linear
    return max(linear, np.log(low / value) / np.log(high / low)) if value > 0 else 1.0
