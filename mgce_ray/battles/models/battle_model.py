"""A battle model: a calibrated blend of predictors, with what it knows of its log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

import mgce_ray
from mgce_ray.battles.battle_arrays import Army, Battles, Vocabulary
from mgce_ray.battles.models.catalog import DEFAULT, PREDICTORS, recipe
from mgce_ray.battles.models.data_support import Support
from mgce_ray.battles.models.predictor import Predictor, Setup, in_chunks
from mgce_ray.battles.models.squad_networks import ContextNetwork, Together
from mgce_ray.battles.models.validation import assess, canonical, folds, log_loss, reliability, side_bias
from mgce_ray.battles.units import require_columns
from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import derive_seed, digest
from mgce_ray.fitting.fit_loop import FitJob, Fitter, fit_here, seeded
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import REMARKS, StoredModel
from mgce_ray.tables.table_files import TableSource

MIN_BATTLES, MAX_UNIT_TYPES, MAX_TERRAINS = 50, 500, 100
MOST_LEARNT = 1_000_000  # battles for one member; in a larger log each draws its own
EXAMPLES = 1000  # battles of the log that the model keeps, as typical surroundings for explanations
SIDE_SAMPLE = 5000  # battles in which to look for an advantage of one side
WIDENING = 1.6  # of the interval, for errors that all members share; set on simulated battles
_ARRAYS = ("units", "counts", "terrain", "outcome")


@dataclass(frozen=True)
class Member:
    kind: str
    predictor: Predictor
    weight: float  # in the blend's log odds


@dataclass(frozen=True, eq=False, repr=False)
class BattleModel(Model):
    name: str  # type: ignore[misc]
    setup: Setup
    members: list[Member]
    examples: Battles
    data_hash: str
    battles: int
    validation: dict[str, float]
    reliability: list[dict[str, float]]
    side_bias: dict[str, float] | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.examples.vocabulary

    @classmethod
    def fit(
        cls, battles: Battles, name: str, units: pd.DataFrame | None = None, fitter: Fitter = fit_here, seed: int = 0
    ) -> "BattleModel":
        as_logged = battles[:: len(battles) // SIDE_SAMPLE + 1]
        battles = canonical(battles)
        count, plan = recipe(name, len(battles))
        fold = folds(battles, count)
        if np.bincount(fold).max() > len(battles) / 2:
            raise UserError("the log is mostly rematches of one pair of armies. Add battles of other armies.")
        for kind, _ in plan:
            require_columns(units, PREDICTORS[kind].needs, f"the model {name}")
        learnt_from = battles if len({left_out for _, left_out in plan}) > 1 else battles[fold != 0]
        setup = Setup(len(battles.vocabulary.terrains), Support.of(learnt_from), units)
        predictors = [_new(kind, setup, derive_seed(seed, n)) for n, (kind, _) in enumerate(plan)]
        _teach(predictors, battles, [np.flatnonzero(fold != left_out) for _, left_out in plan], fitter, seed)
        judged = np.isin(fold, [left_out for _, left_out in plan])
        weights, logits = _blend(plan, predictors, battles[judged], fold[judged])
        members = [Member(kind, p, w) for (kind, _), p, w in zip(plan, predictors, weights, strict=True)]
        examples = battles[np.random.default_rng(0).permutation(len(battles))[:EXAMPLES]]
        data_hash = digest(vars(battles.vocabulary), *(getattr(battles, array).tobytes() for array in _ARRAYS))
        bins = reliability(logits, battles.outcome[judged]).to_dict("records")
        model = cls(name, setup, members, examples, data_hash, len(battles), assess(logits, battles[judged]), bins)
        return replace(model, side_bias=side_bias(model.win_chances(as_logged)[0], as_logged.outcome))

    def caveats(self) -> list[str]:
        """What a reader must know before trusting the chances."""
        if not self.side_bias:
            return []
        return [
            "Side A won {won:.0%} of the log's battles, where its armies explain {expected:.0%}. The model treats both "
            "sides alike, so its chances are for sides drawn at random. That is right if the log tends to name the "
            "winner first. If a side has an edge, such as the first move, add a unit such as first=1 to its armies, "
            "in the log and in each question.".format(**self.side_bias)
        ]

    def predict(
        self,
        battles: TableSource | None = None,
        *,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
    ) -> pd.DataFrame:
        """`mgce_ray.battle.predict` of this model. A served one has this method and `counter` too."""
        return mgce_ray.battle.predict(self, battles, a=a, b=b, terrain=terrain)

    def counter(self, enemy: Army | Sequence[Army], **options: Any) -> pd.DataFrame:
        return mgce_ray.battle.counter(self, enemy, **options)

    def logits(self, battles: Battles) -> np.ndarray:
        """The log odds that side A wins, on each battle's terrain."""
        return self.logits_and_doubt(battles)[0]

    def logits_and_doubt(self, battles: Battles) -> tuple[np.ndarray, np.ndarray]:
        """The blend, and a standard deviation for it: the members' disagreement. NaN for any model but the default."""
        keys = battles.army_keys()
        # One order of the sides for both ways of asking makes the answers exact opposites, whatever the rounding.
        sign = (keys[:, 0] < keys[:, 1]).astype(float) - (keys[:, 0] > keys[:, 1])
        ordered = battles.swapped(sign < 0)
        members, networks = self._ordered
        joint = [in_chunks(networks, count, ordered)] if (count := len(networks.networks)) else []
        each = np.vstack(joint + [member.predictor.logits(ordered) for member in members[count:]])
        weights = np.array([member.weight for member in members])
        blend = weights @ each
        if self.name != DEFAULT:
            return sign * blend, np.full(len(blend), np.nan)
        shares = weights / weights.sum()
        spread = shares @ np.square(weights.sum() * each - blend) / max(1 - shares @ shares, 0.1)
        # Members learn from the same battles, so they agree more than the log's size allows.
        shared = (1 + np.square(blend) / 4) * 4 * len(self.vocabulary.units) / self.battles
        return sign * blend, WIDENING * np.sqrt(spread + shared) * np.abs(sign)

    @cached_property
    def _ordered(self) -> tuple[list[Member], Together]:
        """The members, with those first that can be asked together."""
        members = sorted(self.members, key=lambda member: not isinstance(member.predictor, ContextNetwork))
        return members, Together([m.predictor for m in members if isinstance(m.predictor, ContextNetwork)])

    def win_chances(self, battles: Battles, deviations: tuple[float, ...] = (0.0,)) -> np.ndarray:
        """[deviation, battle]: side A's chance, with its log odds moved by so many standard deviations.

        A battle without a terrain gets the mean over the terrains.
        """
        terrains = np.where(battles.terrain < 0, self.setup.terrains, 1)
        rows = np.repeat(np.arange(len(battles)), terrains)
        spread = battles[rows]
        turn = np.arange(len(rows)) - np.repeat(np.cumsum(terrains) - terrains, terrains)
        logits, doubt = self.logits_and_doubt(
            replace(spread, terrain=np.where(spread.terrain < 0, turn, spread.terrain))
        )
        chances = [
            np.bincount(rows, expit(logits + (z and z * doubt)) - 0.5, len(battles)) / terrains for z in deviations
        ]
        present = np.asarray(battles.counts.any(axis=2))
        return 0.5 + np.where(present.all(axis=1), chances, 0.5 * present[:, 0] - 0.5 * present[:, 1])

    def to_stored(self) -> StoredModel:
        units = self.setup.units
        details = {
            "vocabulary": vars(self.vocabulary),
            "members": [{"kind": member.kind, "weight": member.weight} for member in self.members],
            "data_hash": self.data_hash,
            "battles": self.battles,
            "validation": self.validation,
            "reliability": self.reliability,
            REMARKS: {"side_bias": self.side_bias},
        }
        groups = {f"member{n}": member.predictor.weights() for n, member in enumerate(self.members)}
        groups["support"] = self.setup.support.arrays()
        groups["examples"] = {array: getattr(self.examples, array) for array in _ARRAYS}
        groups["units"] = {} if units is None else {column: units[column].to_numpy(float) for column in units}
        return StoredModel(
            self.name, details, {f"{g}.{n}": a for g, arrays in groups.items() for n, a in arrays.items()}
        )

    @classmethod
    def from_stored(cls, stored: StoredModel) -> "BattleModel":
        def group(name: str) -> dict[str, Any]:
            return {key.partition(".")[2]: array for key, array in stored.arrays.items() if key.startswith(f"{name}.")}

        details, vocabulary = stored.details, Vocabulary(**stored.details["vocabulary"])
        units = pd.DataFrame(group("units"), index=vocabulary.units) if group("units") else None
        setup = Setup(len(vocabulary.terrains), Support(**group("support")), units)
        members = [
            Member(member["kind"], _new(member["kind"], setup, 0).load(group(f"member{n}")), member["weight"])
            for n, member in enumerate(details["members"])
        ]
        facts = (details[key] for key in ("data_hash", "battles", "validation", "reliability"))
        model = cls(stored.model, setup, members, Battles(vocabulary, **group("examples")), *facts)
        return replace(model, side_bias=details.get(REMARKS, {}).get("side_bias"))


def check_log(battles: Battles, source: str) -> None:
    for count, what, limit in (
        (len(battles.vocabulary.units), "unit types", MAX_UNIT_TYPES),
        (len(battles.vocabulary.terrains), "terrains", MAX_TERRAINS),
    ):
        if count > limit:
            raise UserError(f"{source}: {count:,} {what} is over the limit of {limit}. Merge the rare ones.")
    fought = int(battles.contested().sum())
    if fought < MIN_BATTLES:
        raise UserError(
            f"{source}: {fought} battles of two armies are too few to learn from. Give {MIN_BATTLES} or more."
        )


def _new(kind: str, setup: Setup, seed: int) -> Predictor:
    with seeded(seed):
        return PREDICTORS[kind](setup)


def _teach(predictors: list[Predictor], battles: Battles, rows: list[np.ndarray], fitter: Fitter, seed: int) -> None:
    rng = np.random.default_rng(seed)
    rows = [own if len(own) <= MOST_LEARNT else rng.choice(own, MOST_LEARNT, replace=False) for own in rows]
    lessons = [predictor.learn(battles[rows[n]], derive_seed(seed, n)) for n, predictor in enumerate(predictors)]
    jobs = [lesson for lesson in lessons if isinstance(lesson, FitJob)]
    fitted = iter(fitter(jobs) if jobs else ())
    for predictor, lesson in zip(predictors, lessons, strict=True):
        predictor.load(next(fitted) if isinstance(lesson, FitJob) else lesson)


def _blend(
    plan: list[tuple[str, int]], predictors: list[Predictor], battles: Battles, fold: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """One non-negative weight per kind of predictor, fitted on battles that it left out; and the blend on those."""
    kinds = list(dict.fromkeys(kind for kind, _ in plan))
    unseen = np.zeros((len(battles), len(kinds)))
    for (kind, left_out), predictor in zip(plan, predictors, strict=True):
        rows = fold == left_out
        unseen[rows, kinds.index(kind)] += predictor.logits(battles[rows]) / plan.count((kind, left_out))
    scale = np.sqrt(np.square(unseen).mean(0)) + 1e-9

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, ridge = unseen / scale @ weights, 0.05 / len(battles)
        slope = (expit(logits) - battles.outcome) @ unseen / scale / len(battles)
        return log_loss(logits, battles.outcome) + ridge * weights @ weights, slope + 2 * ridge * weights

    # A weight never reaches 0, so that even a useless predictor keeps its ranking.
    weights = minimize(loss, np.ones(len(kinds)), jac=True, bounds=[(1e-3, None)] * len(kinds)).x / scale
    members = [sum(other == kind for other, _ in plan) for kind, _ in plan]
    return [float(weights[kinds.index(kind)]) / n for (kind, _), n in zip(plan, members, strict=True)], unseen @ weights
