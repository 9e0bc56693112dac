"""A fitted battle model: a calibrated blend of predictors, with a summary of the log that it learnt from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import mgce_ray
from mgce_ray.battles.army_text import Army
from mgce_ray.battles.battle_arrays import Battles, Vocabulary
from mgce_ray.battles.models.batched_networks import BatchedNetworks
from mgce_ray.battles.models.catalog import DEFAULT, PREDICTORS, plan_members
from mgce_ray.battles.models.context_network import ContextNetwork
from mgce_ray.battles.models.data_coverage import DataCoverage
from mgce_ray.battles.models.folds import assign_folds, canonical_order
from mgce_ray.battles.models.metrics import evaluate, reliability, side_bias
from mgce_ray.battles.models.predictor import Predictor, PredictorConfig, logits_in_chunks
from mgce_ray.battles.models.stacking import fit_blend, train_members
from mgce_ray.battles.units import require_columns
from mgce_ray.common.errors import UserError
from mgce_ray.common.hashing import derive_seed, digest
from mgce_ray.fitting.fit_loop import Fitter, fit_here, seeded
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import REMARKS, StoredModel
from mgce_ray.tables.table_files import TableSource

MIN_BATTLES = 50  # ten in each of five folds
MAX_UNIT_TYPES, MAX_TERRAINS = 500, 100  # some networks hold a [terrain, unit, unit] table
EXAMPLES = 1000  # battles of the log that the model keeps, as typical armies for explanations and searches
SIDE_BIAS_SAMPLE = 5000  # battles in which to look for an advantage of one side
INTERVAL_WIDENING = 1.6  # for errors that all members share; set on simulated battles
_BATTLE_ARRAYS = ("units", "counts", "terrain", "outcome")


@dataclass(frozen=True)
class Member:
    """One trained predictor of a model."""

    predictor_name: str
    predictor: Predictor
    weight: float  # in the blend's log odds


@dataclass(frozen=True, eq=False, repr=False)
class BattleModel(Model):
    """Who wins a battle. `mgce_ray.battle.fit` makes one, and `mgce_ray.load_model` reads one.

    Attributes:
        name: the model's name in the catalog, such as `ensemble`.
        config: the number of terrains, what the log covers, and the units table.
        members: the predictors, whose weighted log odds add up to the model's.
        examples: a sample of the log's battles.
        data_hash: a hash of the log.
        battles: how many battles the log had.
        validation: `battles`, `auc`, `accuracy`, `log_loss`, `calibration_error` and `auc_TERRAIN`, on held-out data.
        reliability: bins of the `predicted` chance, each with the share `won` and its number of `battles`.
        side_bias: how often side A `won` and was `expected` to, if the two clearly differ.
    """

    name: str  # type: ignore[misc]
    config: PredictorConfig
    members: list[Member]
    examples: Battles
    data_hash: str
    battles: int
    validation: dict[str, float]
    reliability: list[dict[str, float]]
    side_bias: dict[str, float] | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        """The names of the `units` and `terrains` that the model knows."""
        return self.examples.vocabulary

    @classmethod
    def fit(
        cls, battles: Battles, name: str, units: pd.DataFrame | None = None, fitter: Fitter = fit_here, seed: int = 0
    ) -> "BattleModel":
        """Fit the model `name` to a parsed log. For a file or a DataFrame, use `mgce_ray.battle.fit`."""
        # Sampled first, since the canonical order forgets which side was A.
        as_logged = battles[:: len(battles) // SIDE_BIAS_SAMPLE + 1]
        battles = canonical_order(battles)
        n_folds, plan = plan_members(name, len(battles))
        fold = assign_folds(battles, n_folds)
        if np.bincount(fold).max() > len(battles) / 2:
            raise UserError("the log is mostly rematches of one pair of armies. Add battles of other armies.")
        names, held_out_folds = zip(*plan, strict=True)
        for predictor_name in names:
            require_columns(units, PREDICTORS[predictor_name].unit_columns, f"the model {name}")

        training = battles if len(set(held_out_folds)) > 1 else battles[fold != 0]
        config = PredictorConfig(len(battles.vocabulary.terrains), DataCoverage.of(training), units)
        predictors = [_new_predictor(member, config, derive_seed(seed, n)) for n, member in enumerate(names)]
        train_members(predictors, battles, [np.flatnonzero(fold != n) for n in held_out_folds], fitter, seed)

        is_held_out = np.isin(fold, held_out_folds)
        held_out = battles[is_held_out]
        weights, logits = fit_blend(plan, predictors, held_out, fold[is_held_out])
        model = cls(
            name=name,
            config=config,
            members=list(map(Member, names, predictors, weights)),
            examples=battles[np.random.default_rng(0).permutation(len(battles))[:EXAMPLES]],
            data_hash=digest(vars(battles.vocabulary), *(getattr(battles, key).tobytes() for key in _BATTLE_ARRAYS)),
            battles=len(battles),
            validation=evaluate(logits, held_out),
            reliability=reliability(logits, held_out.outcome).to_dict("records"),
        )
        return replace(model, side_bias=side_bias(model.win_chances(as_logged)[0], as_logged.outcome))

    def caveats(self) -> list[str]:
        """What a reader must know before trusting the chances.

        Returns:
            One message per problem. The only one so far is that side A wins more, or less, than its armies explain.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import make_battles
            >>> fit(make_battles(count=300), model="logistic").caveats()
            []
        """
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
        """The chance that side A wins: `mgce_ray.battle.predict` of this model. A served model has this method too.

        Args:
            battles: a table with the columns `army_a`, `army_b` and optionally `terrain`. Or give `a` and `b`.
            a: side A's army, as `"pike=20 mage=2"` or `{"pike": 20, "mage": 2}`.
            b: side B's army.
            terrain: for battles that name none. By default, the mean over all terrains.

        Returns:
            The input's rows in order, with `p_a`, its 90% interval `p_a_low` and `p_a_high`, and `outside_data`.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import make_battles
            >>> model = fit(make_battles(count=300), model="logistic")
            >>> model.predict(a="pike=25", b="mage=5")["p_a"].item() > 0.8
            True
        """
        return mgce_ray.battle.predict(self, battles, a=a, b=b, terrain=terrain)

    def counter(
        self,
        enemy: Army | Sequence[Army] | None = None,
        *,
        enemies: TableSource | None = None,
        budget: float | None = None,
        units: TableSource | None = None,
        costs: Mapping[str, float] | None = None,
        allow: Sequence[str] | str | None = None,
        max_squads: int | None = None,
        own: Army | None = None,
        terrain: str | None = None,
        top: int = 5,
    ) -> pd.DataFrame:
        """The best armies against an enemy: `mgce_ray.battle.counter` of this model.

        Args:
            enemy: the army to beat, or a list of equally likely ones. Or give `enemies`.
            enemies: a table with the column `army`, and optionally `weight` and `terrain`.
            budget: what may be spent on new units. By default, what brings `own` up to the enemies' mean cost.
            units: a table with `unit` and `cost`. By default, the one that the model was fitted with.
            costs: every unit's cost by name, in place of `units`.
            allow: the units that may be bought. By default, all.
            max_squads: the most unit types in the army.
            own: units already owned, which cost nothing.
            terrain: where the battle is fought. By default, the mean over all terrains.
            top: how many armies to return.

        Returns:
            One row per army, best first: `army`, `cost`, `win_rate`, its 90% interval `low` and `high`, and
            `outside_data`.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import UNITS, make_battles
            >>> model = fit(make_battles(count=300), model="logistic")
            >>> model.counter("knight=20", costs=dict.fromkeys(UNITS, 10), allow="archer")[["army", "cost"]]
                    army   cost
            0  archer=20  200.0
        """
        return mgce_ray.battle.counter(
            self, enemy, enemies=enemies, budget=budget, units=units, costs=costs, allow=allow, max_squads=max_squads,
            own=own, terrain=terrain, top=top,
        )  # fmt: skip

    def logits(self, battles: Battles) -> np.ndarray:
        """The log odds that side A wins, on each battle's terrain."""
        return self._logits_and_sd(battles)[0]

    def _logits_and_sd(self, battles: Battles) -> tuple[np.ndarray, np.ndarray]:
        """The blend's log odds, and their standard deviation, which is NaN for any model but the default."""
        # A against B and B against A are computed in one order of the sides, so that they are exact opposites.
        keys = battles.army_keys()
        sign = (keys[:, 0] < keys[:, 1]).astype(float) - (keys[:, 0] > keys[:, 1])
        ordered = battles.swapped(sign < 0)
        members, batched = self._batched_members
        n_batched = len(batched.networks)
        rows = [logits_in_chunks(batched, n_batched, ordered)] if n_batched else []
        member_logits = np.vstack(rows + [member.predictor.logits(ordered) for member in members[n_batched:]])
        weights = np.array([member.weight for member in members])
        blend = weights @ member_logits
        if self.name != DEFAULT:
            return sign * blend, np.full(len(blend), np.nan)
        # The members' weighted variance, with Bessel's correction capped at tenfold.
        shares = weights / weights.sum()
        disagreement = shares @ np.square(weights.sum() * member_logits - blend) / max(1 - shares @ shares, 0.1)
        # Members learn from the same battles, so their disagreement misses the log's sampling error. Add about that of
        # a logistic regression with one weight per unit.
        sampling_variance = (1 + np.square(blend) / 4) * 4 * len(self.vocabulary.units) / self.battles
        return sign * blend, INTERVAL_WIDENING * np.sqrt(disagreement + sampling_variance) * np.abs(sign)

    @cached_property
    def _batched_members(self) -> tuple[list[Member], BatchedNetworks]:
        """The members with the context networks first, and those networks as one batched call."""
        members = sorted(self.members, key=lambda member: not isinstance(member.predictor, ContextNetwork))
        return members, BatchedNetworks([m.predictor for m in members if isinstance(m.predictor, ContextNetwork)])

    def win_chances(self, battles: Battles, deviations: tuple[float, ...] = (0.0,)) -> np.ndarray:
        """[deviation, battle]: side A's chance, with its log odds moved by so many standard deviations.

        A battle without a terrain gets the mean over the terrains. An empty army always loses.
        """
        copies = np.where(battles.terrain < 0, self.config.n_terrains, 1)
        rows = np.repeat(np.arange(len(battles)), copies)
        copy_number = np.arange(len(rows)) - np.repeat(np.cumsum(copies) - copies, copies)
        expanded = battles[rows]
        expanded = replace(expanded, terrain=np.where(expanded.terrain < 0, copy_number, expanded.terrain))
        logits, sd = self._logits_and_sd(expanded)
        advantages = []  # chances less 0.5, which change only their sign when the sides swap
        for z in deviations:
            shifted = logits + z * sd if z else logits  # `sd` may be NaN
            advantages.append(np.bincount(rows, expit(shifted) - 0.5, len(battles)) / copies)
        has_units = np.asarray(battles.counts.any(axis=2))
        return 0.5 + np.where(has_units.all(axis=1), advantages, 0.5 * has_units[:, 0] - 0.5 * has_units[:, 1])

    def to_stored(self) -> StoredModel:
        units = self.config.units
        details = {
            "vocabulary": vars(self.vocabulary),
            "members": [{"kind": member.predictor_name, "weight": member.weight} for member in self.members],
            "data_hash": self.data_hash,
            "battles": self.battles,
            "validation": self.validation,
            "reliability": self.reliability,
            REMARKS: {"side_bias": self.side_bias},
        }
        groups = {f"member{n}": member.predictor.weights() for n, member in enumerate(self.members)}
        groups["support"] = self.config.coverage.to_arrays()
        groups["examples"] = {key: getattr(self.examples, key) for key in _BATTLE_ARRAYS}
        groups["units"] = {} if units is None else {column: units[column].to_numpy(float) for column in units}
        arrays = {f"{prefix}.{key}": array for prefix, group in groups.items() for key, array in group.items()}
        return StoredModel(self.name, details, arrays)

    @classmethod
    def from_stored(cls, stored: StoredModel) -> "BattleModel":
        def group(name: str) -> dict[str, Any]:
            return {key.partition(".")[2]: array for key, array in stored.arrays.items() if key.startswith(f"{name}.")}

        details, vocabulary = stored.details, Vocabulary(**stored.details["vocabulary"])
        units = pd.DataFrame(group("units"), index=vocabulary.units) if group("units") else None
        config = PredictorConfig(len(vocabulary.terrains), DataCoverage.from_arrays(group("support")), units)
        members = [
            Member(
                member["kind"], _new_predictor(member["kind"], config, 0).load(group(f"member{n}")), member["weight"]
            )
            for n, member in enumerate(details["members"])
        ]
        return cls(
            name=stored.model,
            config=config,
            members=members,
            examples=replace(
                Battles.of(vocabulary, *(group("examples")[k] for k in _BATTLE_ARRAYS[:3])), **group("examples")
            ),
            data_hash=details["data_hash"],
            battles=details["battles"],
            validation=details["validation"],
            reliability=details["reliability"],
            side_bias=details.get(REMARKS, {}).get("side_bias"),
        )


def check_log(battles: Battles, source: str) -> None:
    """Refuse a log with too many names or too few battles to fit."""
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


def _new_predictor(name: str, config: PredictorConfig, seed: int) -> Predictor:
    with seeded(seed):
        return PREDICTORS[name](config)
