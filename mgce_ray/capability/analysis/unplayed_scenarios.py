"""Scores in scenarios that were never played, by regression on the parameters of the known ones."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.capability.analysis.predictions import COLUMNS
from mgce_ray.capability.gp.inference import Posterior, Sample, fit_hyperparameters
from mgce_ray.capability.gp.kernels import Cells, Factor, Kernel, Term, identity
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming, suggest
from mgce_ray.common.intervals import Z
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.embedding.parameters import embed_parameters
from mgce_ray.tables.scenario_descriptions import ScenarioDescription

LIKE = "like"  # the column that names the known scenario, or family, that a query varies
ENOUGH_VARIANTS = 4  # a smaller family also learns from the game's other scenarios
SAMPLE_CELLS = 500  # to fit the kernel's weights on, which takes cubic time
MAX_SEPARATE_FEATURES = 8  # up to this many each get kernel terms of their own
NOISE_VARIANCE = 1e-4  # the scores are estimates with the noise taken out, so this only steadies the solve
UNSEEN_CHANGE = 0.3  # of the range, for a parameter that the data say nothing about


def predict_unplayed(
    model: CapabilityModel, queries: list[ScenarioDescription], environments: list[str]
) -> pd.DataFrame:
    """Each strategy in each queried scenario. `source` is `extrapolated` outside of the parameters played."""
    dataset = model.dataset
    by_family: dict[tuple[str, str], tuple[int, list[ScenarioDescription]]] = {}
    for query in queries:
        with naming(f"the scenario {query.scenario!r}"):
            if query.environment not in (None, *environments):
                raise UserError(
                    f"there is no environment {query.environment!r}. {suggest(query.environment, environments)}"
                )
            parent, typical, requested = _parent_and_parameters(dataset, query)
        for name in [query.environment] if query.environment else environments:
            if dataset.wanted(name)[0, parent]:
                # A shift's own values win, as they do in a study.
                overridden = dataset.scenario_info["overridden"].iloc[parent].get(name, ())
                kept = {key: value for key, value in requested.items() if key not in overridden}
                key = name, dataset.scenario_info["family"].iloc[parent]
                by_family.setdefault(key, (parent, []))[1].append(replace(query, parameters=typical | kept))
    with one_blas_thread():
        tables = [_predict_family(model, parent, asked, name) for (name, _), (parent, asked) in by_family.items()]
    return pd.concat(tables or [pd.DataFrame(columns=COLUMNS)], ignore_index=True)


def _parent_and_parameters(
    dataset: ScoreDataset, query: ScenarioDescription
) -> tuple[int, dict[str, float | str], dict[str, float | str]]:
    """The number of the known scenario that the query is like, that one's typical parameters, and the query's own."""
    info, requested = dataset.scenario_info, dict(query.parameters)
    like = requested.pop(LIKE, None)
    similar = (info.index == like) if like in info.index else (info["family"] == like).to_numpy()
    if like is None and len(info[["game"]].join(_score_units(dataset)).drop_duplicates()) == 1:
        similar = np.full(len(info), info["family"].nunique() in (1, len(info)))
    if not similar.any():
        known = [*info["family"].unique(), *info.index]
        raise UserError(f"in the column {LIKE!r}, name the scenario that it varies. {suggest(like, known)}")
    parameters = pd.DataFrame(list(info["parameters"][similar])).drop(columns=["game", "scored_by"], errors="ignore")
    same_game = info["game"].isin(info["game"][similar])
    names = set().union(*info["parameters"][same_game]) - {"game"}
    if not names:
        raise UserError(f"the model knows no parameters. Fit it with {argument('scenarios')}, or to a run folder.")
    if unknown := set(requested) - names - {"game"}:
        name = min(unknown)
        raise UserError(f"no scenario of its game has the parameter {name!r}. {suggest(name, sorted(names))}")
    typical = {name: v.median() if v.dtype == float else v.mode()[0] for name, v in parameters.items()}
    first = int(similar.argmax())
    return first, info["parameters"].iloc[first] | typical, requested


def _score_units(dataset: ScoreDataset) -> pd.DataFrame:
    """Scenarios of one game are in the same units only if these agree."""
    scored_by = dataset.scenario_info["parameters"].map(lambda parameters: parameters.get("scored_by", ""))
    return dataset.scale[["lower_is_better"]].assign(scored_by=scored_by)


def _predict_family(
    model: CapabilityModel, parent: int, queries: list[ScenarioDescription], environment: str
) -> pd.DataFrame:
    dataset, info = model.dataset, model.dataset.scenario_info
    family = (info["family"] == info["family"].iloc[parent]).to_numpy()
    units = info[["game"]].join(_score_units(dataset))
    relevant = (units == units.iloc[parent]).all(axis=1).to_numpy() & dataset.wanted(environment)[0]
    if (relevant & family).sum() >= ENOUGH_VARIANTS:
        relevant = relevant & family
    cells, count = Cells.where(np.tile(relevant, (len(dataset.strategies), 1))), relevant.sum()
    mean, variance = model.estimate(cells, None if environment == dataset.base else dataset.cells_in(environment))
    before, scores = (dataset.in_units(y, cells.j).reshape(-1, count) for y in (model.estimate(cells)[0], mean))
    played = list(info["parameters"][relevant])
    features = embed_parameters(played + [query.parameters for query in queries], count).astype(float)
    families = np.append(
        pd.factorize(info["family"])[0][relevant], [pd.factorize(info["family"])[0][parent]] * len(queries)
    )
    score, score_variance = _regress(before, features, families)
    if environment != dataset.base:  # a few trials cannot show a trend in the change, so none is carried on
        inside = features.clip(features[:count].min(0), features[:count].max(0))
        change, change_variance = _regress(scores - before, inside, families)
        score, score_variance = score + change, score_variance + change_variance
    score_variance += (variance * dataset.span(cells.j) ** 2).reshape(-1, count).mean(1, keepdims=True)
    variants = list(info["parameters"][relevant & family]) if (relevant & family).sum() > 1 else played
    outside, no_trend = np.array([_novelty(query.parameters, variants) for query in queries]).T
    span = abs(dataset.span(np.array(parent))) if dataset.declared[parent] else np.ptp(scores) or 1
    half_width = Z * np.sqrt(score_variance + no_trend * (UNSEEN_CHANGE * span) ** 2)
    bounds = dataset.scale.iloc[parent][["low", "high"]] if dataset.declared[parent] else (None, None)
    ends = {
        name: np.clip(np.clip(score, *bounds) + r, *bounds).ravel()
        for name, r in (("score", 0), ("low", -half_width), ("high", half_width))
    }
    index = pd.MultiIndex.from_product([dataset.strategies, [q.scenario for q in queries]], names=COLUMNS[:2])
    source = np.tile(np.where(outside, "extrapolated", "predicted"), len(score))
    return pd.DataFrame({"environment": environment, **ends, "source": source}, index).reset_index()


def _novelty(parameters: dict, played: list[dict]) -> tuple[bool, bool]:
    """Whether any parameter lies outside of those played, and whether one does that gave no trend to follow."""
    outside = no_trend = False
    for name, value in parameters.items():
        seen = {scenario.get(name) for scenario in played}
        numbers = [number for number in seen if isinstance(number, float)]
        trend = isinstance(value, float) and len(numbers) > 1
        new = not min(numbers) <= value <= max(numbers) if trend else value not in seen
        outside, no_trend = outside or new, no_trend or (new and not trend)
    return outside, no_trend


def _regress(scores: np.ndarray, features: np.ndarray, families: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[strategy, query] means and variances. The queries' `features` and `families` follow the played scenarios'."""
    centre = scores.mean(1, keepdims=True)
    unit = (scores - centre).std() or scores.std() or 1.0
    width = max(features.shape[1], 1)
    axes = features.T[:, :, None] if width <= MAX_SEPARATE_FEATURES else features[None] / np.sqrt(width)
    # Each term's number is its prior share of the variance, which the fit below then scales.
    scenario_terms = [(0.2, Factor("same", "j", families)), (0.1, identity("j", len(features)))]
    scenario_terms += [(0.3 / width, Factor(kind, "j", axis / 1.5)) for axis in axes for kind in ("dot", "near")]
    if features.size:
        scenario_terms.append((0.1, Factor("near", "j", features / np.sqrt(2 * width))))
    level = Factor("near", "i", (centre - centre.mean()) / (centre.std() or 1))
    strategy_terms = [(), (level,), (identity("i", len(scores)),)]
    kernel = Kernel(
        [
            Term(share / 3, (scenario_factor, *strategy_factors))
            for share, scenario_factor in scenario_terms
            for strategy_factors in strategy_terms
        ]
    )
    seen, y = Cells.where(np.ones(scores.shape)), (scores - centre).ravel() / unit
    rows = np.argsort(np.random.default_rng(0).permutation(len(scores))[seen.i], kind="stable")[:SAMPLE_CELLS]
    sample, free = (
        Sample(kernel.parts(seen.take(rows)), y[rows], np.full(len(rows), NOISE_VARIANCE)),
        np.ones(len(kernel.terms)),
    )
    if scores.shape[1] > 1:
        kernel = kernel.weighted(kernel.weights * fit_hyperparameters([sample], free, 1.5 * free)[0])
    wanted = Cells.where(np.tile(np.arange(len(features)) >= scores.shape[1], (len(scores), 1)))
    mean, variance = Posterior(kernel, seen, y, np.full(len(y), NOISE_VARIANCE), np.arange(len(features))).at(wanted)
    return centre + unit * mean.reshape(len(scores), -1), unit**2 * variance.reshape(len(scores), -1)
