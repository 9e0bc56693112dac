"""A fitted battle model: its log odds, with a summary of the log that it learnt from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

import mgce_ray
from mgce_ray.battles.army_text import Army
from mgce_ray.battles.battle_arrays import Battles, Vocabulary
from mgce_ray.battles.context_columns import Context
from mgce_ray.battles.draft_rules import DraftRules
from mgce_ray.battles.explanation import Explanation
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.models import stored_form
from mgce_ray.battles.models.log_odds import LogOdds
from mgce_ray.battles.models.margins import MarginModel
from mgce_ray.battles.models.predictor import PredictorConfig
from mgce_ray.battles.models.unit_changes import with_units
from mgce_ray.fitting.model import Model
from mgce_ray.fitting.model_folder import StoredModel
from mgce_ray.tables.table_files import TableSource


@dataclass(frozen=True, eq=False, repr=False)
class BattleModel(Model):
    """Who wins a battle. `mgce_ray.battle.fit` makes one, and `mgce_ray.load_model` reads one.

    Attributes:
        name: the model's name in the catalog, such as `ensemble`.
        config: what its predictors were built from.
        odds: all that decides its predictions.
        examples: a sample of the log's battles.
        data_hash: a hash of the log.
        battles: how many battles the log had.
        validation: `battles`, `auc`, `accuracy`, `log_loss`, `calibration_error` and `auc_TERRAIN`, on held-out data.
        reliability: bins of the `predicted` chance, each with the share `won` and its number of `battles`.
        has_signal: whether knowing the armies predicts held-out battles better than chance does.
        draft: the teams' `size` and whether a pick `is_exclusive`, if the log is of drafts or duels.
        layout: how the log's columns were read. `predict` reads a table the same way.
        margins: predicts survivors or the margin, if the log had them.
        changes: after a patch, who gained and who lost. For each `unit`: its win rate `before` and `after`, the
            `change` with its 90% interval `low` to `high`, and a `verdict` of `gains`, `loses` or nothing.
    """

    name: str  # type: ignore[misc]
    config: PredictorConfig
    odds: LogOdds
    examples: Battles
    data_hash: str
    battles: int
    validation: dict[str, float]
    reliability: list[dict[str, float]]
    has_signal: bool
    draft: DraftRules | None
    layout: LogFormat = field(default_factory=LogFormat)
    margins: MarginModel | None = None
    changes: list[dict[str, Any]] | None = None

    @property
    def vocabulary(self) -> Vocabulary:
        """The names of the `units`, `terrains` and `context` columns that the model knows."""
        return self.examples.vocabulary

    def caveats(self) -> list[str]:
        """What a reader must know before trusting the chances.

        Returns:
            One message per problem. The only one so far is that the model does no better than chance.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import make_battles
            >>> fit(make_battles(count=300), model="logistic").caveats()
            []
        """
        if self.has_signal:
            return []
        return [
            f"No signal: on {self.validation['battles']:,.0f} held-out battles, knowing the armies predicts the winner "
            "no better than chance. So there are no verdicts, and any difference between units may be noise. Check how "
            "the log was read, or give more battles."
        ]

    def predict(
        self,
        battles: TableSource | None = None,
        *,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
        context: Context | None = None,
        units: TableSource | None = None,
    ) -> pd.DataFrame:
        """The chance that side A wins: `mgce_ray.battle.predict` of this model. A served model has this method too.

        Args:
            battles: a table laid out as the model's log, or with `army_a` and `army_b`. Or give `a` and `b`.
            a: side A's army, as `"pike=20 mage=2"` or `{"pike": 20, "mage": 2}`.
            b: side B's army.
            terrain: for battles that name none. By default, the mean over all terrains.
            context: values such as `{"skill": 3}`, for battles that have none.
            units: a table of new units, or of changed statistics.

        Returns:
            The input's rows in order, with `p_a`, its 90% interval `p_a_low` and `p_a_high`, and `outside_data`.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import make_battles
            >>> model = fit(make_battles(count=300), model="logistic")
            >>> model.predict(a="pike=25", b="mage=5")["p_a"].item() > 0.8
            True
        """
        return mgce_ray.battle.predict(self, battles, a=a, b=b, terrain=terrain, context=context, units=units)

    def counter(
        self,
        enemy: Army | Sequence[Army] | None = None,
        *,
        enemies: TableSource | None = None,
        budget: float | None = None,
        units: TableSource | None = None,
        costs: Mapping[str, float] | None = None,
        allow: Sequence[str] | str | None = None,
        ban: Sequence[str] | str | None = None,
        max_squads: int | None = None,
        own: Army | None = None,
        next_pick: bool = False,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
        top: int = 5,
    ) -> pd.DataFrame:
        """The best armies or teams against an enemy: `mgce_ray.battle.counter` of this model.

        Args:
            enemy: the army to beat, or a list of equally likely ones. Or give `enemies`.
            enemies: a table with the column `army`, and optionally `weight` and `terrain`.
            budget: what may be spent on new units. By default, what brings `own` up to the enemies' mean cost.
            units: a table of costs, changed statistics or new units.
            costs: every unit's cost by name, in place of `units`.
            allow: the units that may be bought or picked. By default, all that fought.
            ban: those that may not.
            max_squads: the most unit types in the army.
            own: units already owned or picked, which cost nothing.
            next_pick: in a draft, list the best next picks in place of the best teams.
            terrain: where the battle is fought. By default, the mean over all terrains.
            side: `a` or `b`, the log's side that the army plays. By default, the mean over both.
            context: values such as `{"skill": 3}`.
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
            self, enemy, enemies=enemies, budget=budget, units=units, costs=costs, allow=allow, ban=ban,
            max_squads=max_squads, own=own, next_pick=next_pick, terrain=terrain, side=side, context=context, top=top,
        )  # fmt: skip

    def balance(
        self,
        *,
        units: TableSource | None = None,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
    ) -> pd.DataFrame:
        """Which units win more or less than they should: `mgce_ray.battle.balance` of this model.

        Args:
            units: a table of costs or changed statistics.
            terrain: where the battles are fought. By default, each army's terrain in the log.
            side: `a` or `b`, the log's side that the unit plays. By default, the mean over both.
            context: values such as `{"skill": 3}`.

        Returns:
            One row per unit, best first, with its `win_rate`, its 90% interval `low` to `high`, and a `verdict`.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import make_drafts
            >>> fit(make_drafts()).balance().loc[0, ["unit", "verdict"]].tolist()
            ['hero19', 'strong']
        """
        return mgce_ray.battle.balance(self, units=units, terrain=terrain, side=side, context=context)

    def explain(
        self,
        *,
        size: int | None = None,
        only: Sequence[str] | str | None = None,
        a: Army | None = None,
        b: Army | None = None,
        terrain: str | None = None,
        side: str | None = None,
        context: Context | None = None,
    ) -> Explanation:
        """What counters what, and what works well together: `mgce_ray.battle.explain` of this model.

        Args:
            size: the units in each squad. By default, a squad has half a typical army's value.
            only: the units to show. By default, the log's 60 most common.
            a: with `b`, one battle to break down by squad.
            b: its enemy.
            terrain: where the battles are fought. By default, the mean over all terrains.
            side: `a` or `b`, the log's side that the first army plays. By default, the mean over both.
            context: values such as `{"skill": 3}`.

        Returns:
            An `Explanation`.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import make_drafts
            >>> fit(make_drafts()).explain().cooperation["hero00"].idxmax()
            'hero01'
        """
        return mgce_ray.battle.explain(
            self, size=size, only=only, a=a, b=b, terrain=terrain, side=side, context=context
        )

    def plan(
        self,
        *,
        units: TableSource | None = None,
        changed: Sequence[str] | str | None = None,
        count: int = 300,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Which battles to fight in order to learn a patch: `mgce_ray.battle.plan` of this model.

        Args:
            units: the units table after the patch.
            changed: the units that the patch changes, besides those whose statistics differ in `units`.
            count: how many battles.
            seed: of the random draws.

        Returns:
            One row per battle, the most useful first: `army_a`, `army_b` and, if the log had terrains, `terrain`.

        Example:
            >>> from mgce_ray.battle import fit
            >>> from mgce_ray.datasets import make_drafts
            >>> len(fit(make_drafts()).plan(changed="hero03", count=20))
            20
        """
        return mgce_ray.battle.plan(self, units=units, changed=changed, count=count, seed=seed)

    def with_units(self, table: pd.DataFrame) -> "BattleModel":
        """The same model, for the units of a table from `read_units`, which may be new or changed."""
        odds = with_units(self.odds, self.examples, table)
        vocabulary = replace(self.vocabulary, units=odds.roster.names)
        return replace(self, odds=odds, examples=replace(self.examples, vocabulary=vocabulary))

    def to_stored(self) -> StoredModel:
        return stored_form.to_stored(self)

    @classmethod
    def from_stored(cls, stored: StoredModel) -> "BattleModel":
        return cls(**stored_form.stored_fields(stored))
