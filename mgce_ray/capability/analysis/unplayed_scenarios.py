"""Scenarios that were never played: known ones with other parameters."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.capability.analysis.predictions import COLUMNS
from mgce_ray.capability.gp.inference import Posterior, Sample, weigh
from mgce_ray.capability.gp.kernels import Cells, Factor, Kernel, Term, identity
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, naming, suggest
from mgce_ray.common.intervals import Z
from mgce_ray.common.threads import one_blas_thread
from mgce_ray.embedding.parameters import embed_parameters
from mgce_ray.tables.scenario_descriptions import ScenarioDescription

LIKE = "like"
ENOUGH_VARIANTS = 4  # a smaller family also learns from the game's other scenarios
SAMPLE_CELLS = 500
UNSEEN_CHANGE = 0.3  # of the range, for a parameter that the data say nothing about


def predict_unplayed(model: MgceGp, queries: list[ScenarioDescription], environments: list[str]) -> pd.DataFrame:
    """Each strategy in each queried scenario. `source` is `extrapolated` outside of the parameters played."""
    dataset = model.dataset
    by_family: dict[tuple[str, str], tuple[int, list[ScenarioDescription]]] = {}
    for query in queries:
        with naming(f"the scenario {query.scenario!r}"):
            if query.environment not in (None, *environments):
                raise UserError(
                    f"there is no environment {query.environment!r}. {suggest(query.environment, environments)}"
                )
            parent, typical, given = _resolved(dataset, query)
        for name in [query.environment] if query.environment else environments:
            if dataset.wanted(name)[0, parent]:
                # A shift's own values win, as they do in a study.
                kept = {
                    k: v for k, v in given.items() if k not in dataset.about["overridden"].iloc[parent].get(name, ())
                }
                key = name, dataset.about["family"].iloc[parent]
                by_family.setdefault(key, (parent, []))[1].append(replace(query, parameters=typical | kept))
    with one_blas_thread():
        tables = [_family(model, parent, own, name) for (name, _), (parent, own) in by_family.items()]
    return pd.concat(tables or [pd.DataFrame(columns=COLUMNS)], ignore_index=True)


def _resolved(
    dataset: ScoreDataset, query: ScenarioDescription
) -> tuple[int, dict[str, float | str], dict[str, float | str]]:
    """The known scenario that it is like, the parameters that are typical of that, and its own."""
    about, given = dataset.about, dict(query.parameters)
    like = given.pop(LIKE, None)
    kin = (about.index == like) if like in about.index else (about["family"] == like).to_numpy()
    if like is None and len(about[["game"]].join(_kinds(dataset)).drop_duplicates()) == 1:
        kin = np.full(len(about), about["family"].nunique() in (1, len(about)))
    if not kin.any():
        known = [*about["family"].unique(), *about.index]
        raise UserError(f"in the column {LIKE!r}, name the scenario that it varies. {suggest(like, known)}")
    parameters = pd.DataFrame(list(about["parameters"][kin])).drop(columns=["game", "scored_by"], errors="ignore")
    names = {name for own in about["parameters"][about["game"].isin(about["game"][kin])] for name in own} - {"game"}
    if not names:
        raise UserError(f"the model knows no parameters. Fit it with {argument('scenarios')}, or to a run folder.")
    for name in sorted(set(given) - names - {"game"})[:1]:
        raise UserError(f"no scenario of its game has the parameter {name!r}. {suggest(name, sorted(names))}")
    typical = {name: v.median() if v.dtype == float else v.mode()[0] for name, v in parameters.items()}
    first = int(kin.argmax())
    return first, about["parameters"].iloc[first] | typical, given


def _kinds(dataset: ScoreDataset) -> pd.DataFrame:
    """Scenarios of one game are in the same units only if these agree."""
    scored_by = dataset.about["parameters"].map(lambda own: own.get("scored_by", ""))
    return dataset.scale[["lower_is_better"]].assign(scored_by=scored_by)


def _family(model: MgceGp, parent: int, queries: list[ScenarioDescription], environment: str) -> pd.DataFrame:
    dataset, about = model.dataset, model.dataset.about
    family = (about["family"] == about["family"].iloc[parent]).to_numpy()
    kinds = about[["game"]].join(_kinds(dataset))
    near = (kinds == kinds.iloc[parent]).all(axis=1).to_numpy() & dataset.wanted(environment)[0]
    near = near & family if (near & family).sum() >= ENOUGH_VARIANTS else near
    cells, count = Cells.where(np.tile(near, (len(dataset.strategies), 1))), near.sum()
    mean, variance = model.estimate(cells, None if environment == dataset.base else dataset.cells_in(environment))
    before, scores = (dataset.in_units(y, cells.j).reshape(-1, count) for y in (model.estimate(cells)[0], mean))
    played = list(about["parameters"][near])
    features = embed_parameters(played + [query.parameters for query in queries], count).astype(float)
    families = np.append(
        pd.factorize(about["family"])[0][near], [pd.factorize(about["family"])[0][parent]] * len(queries)
    )
    score, doubt = _regress(before, features, families)
    if environment != dataset.base:  # a few trials cannot show a trend in the change, so none is carried on
        inside = features.clip(features[:count].min(0), features[:count].max(0))
        change, more = _regress(scores - before, inside, families)
        score, doubt = score + change, doubt + more
    doubt += (variance * dataset.span(cells.j) ** 2).reshape(-1, count).mean(1, keepdims=True)
    own = list(about["parameters"][near & family]) if (near & family).sum() > 1 else played
    outside, unseen = np.array([_novelty(query.parameters, own) for query in queries]).T
    span = abs(dataset.span(np.array(parent))) if dataset.declared[parent] else np.ptp(scores) or 1
    reach = Z * np.sqrt(doubt + unseen * (UNSEEN_CHANGE * span) ** 2)
    bounds = dataset.scale.iloc[parent][["low", "high"]] if dataset.declared[parent] else (None, None)
    ends = {
        name: np.clip(np.clip(score, *bounds) + r, *bounds).ravel()
        for name, r in (("score", 0), ("low", -reach), ("high", reach))
    }
    index = pd.MultiIndex.from_product([dataset.strategies, [q.scenario for q in queries]], names=COLUMNS[:2])
    source = np.tile(np.where(outside, "extrapolated", "predicted"), len(score))
    return pd.DataFrame({"environment": environment, **ends, "source": source}, index).reset_index()


def _novelty(parameters: dict, played: list[dict]) -> tuple[bool, bool]:
    """Whether any parameter lies outside of those played, and whether one does that gave no trend to follow."""
    outside = unseen = False
    for name, value in parameters.items():
        seen = {own.get(name) for own in played}
        numbers = [number for number in seen if isinstance(number, float)]
        trend = isinstance(value, float) and len(numbers) > 1
        new = not min(numbers) <= value <= max(numbers) if trend else value not in seen
        outside, unseen = outside or new, unseen or (new and not trend)
    return outside, unseen


def _regress(scores: np.ndarray, features: np.ndarray, families: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[strategy, query] means and variances. The queries' `features` and `families` follow the played scenarios'."""
    centre = scores.mean(1, keepdims=True)
    unit = (scores - centre).std() or scores.std() or 1.0
    width = max(features.shape[1], 1)
    axes = features.T[:, :, None] if width <= 8 else features[None] / np.sqrt(width)
    ways = [(0.2, Factor("same", "j", families)), (0.1, identity("j", len(features)))]
    ways += [(0.3 / width, Factor(kind, "j", axis / 1.5)) for axis in axes for kind in ("dot", "near")]
    ways += [(0.1, Factor("near", "j", features / np.sqrt(2 * width)))] * bool(features.size)
    level = Factor("near", "i", (centre - centre.mean()) / (centre.std() or 1))
    whom = [(), (level,), (identity("i", len(scores)),)]
    kernel = Kernel([Term(share / 3, (way, *who)) for share, way in ways for who in whom])
    seen, y = Cells.where(np.ones(scores.shape)), (scores - centre).ravel() / unit
    rows = np.argsort(np.random.default_rng(0).permutation(len(scores))[seen.i], kind="stable")[:SAMPLE_CELLS]
    sample, free = Sample(kernel.parts(seen.take(rows)), y[rows], np.full(len(rows), 1e-4)), np.ones(len(kernel.terms))
    if scores.shape[1] > 1:
        kernel = kernel.weighted(kernel.weights * weigh([sample], free, 1.5 * free)[0])
    wanted = Cells.where(np.tile(np.arange(len(features)) >= scores.shape[1], (len(scores), 1)))
    mean, variance = Posterior(kernel, seen, y, np.full(len(y), 1e-4), np.arange(len(features))).at(wanted)
    return centre + unit * mean.reshape(len(scores), -1), unit**2 * variance.reshape(len(scores), -1)
