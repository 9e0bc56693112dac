"""The armies of the log over which an explanation's queries are averaged."""

import numpy as np

from mgce_ray.battles.analysis.setting import Setting
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.models.battle_model import BattleModel


class Background:
    """`count` armies for each query. Armies of squads are all scaled to the log's median value.

    A *part* of an army is a share of its value or, in a log of single picks, a number of picks.
    """

    def __init__(self, model: BattleModel, setting: Setting, count: int) -> None:
        self.model, self.coverage, self._setting, self._count = model, model.odds.roster.coverage, setting, count
        armies = Armies.of(model.examples[model.examples.contested()]).flattened()
        values = armies.total(self.coverage.unit_value)
        self._value = np.median(values)
        if model.odds.has_squads:
            armies = armies.scaled((self._value / values)[:, None])
        else:  # in a random order, so that the first picks are typical ones
            order = np.argsort(np.random.default_rng(0).random(armies.counts.shape) + (armies.counts == 0), axis=1)
            armies = Armies(*(np.take_along_axis(array, order, 1) for array in (armies.units, armies.counts)))
        self._armies, self.has_allies = armies, bool((np.count_nonzero(armies.counts, axis=1) > 1).any())
        self.opponents = armies[-1 - np.arange(count) % len(armies)]  # from the end; hosts are from the start

    def squad_sizes(self, size: int | None) -> np.ndarray:
        """[unit]: `size`, or else half an army's value, but no more than the log had."""
        if not self.model.odds.has_squads:
            return np.ones(len(self.coverage.unit_value))
        largest = np.where(self.coverage.largest_squad > 0, self.coverage.largest_squad, np.inf)
        return np.minimum(size or self._value / 2 / self.coverage.unit_value, largest)

    def hosts(self, units: np.ndarray, room_for: Armies | None = None) -> tuple[Armies, np.ndarray]:
        """[unit, army]: armies that each unit could be part of, such as those of its faction.

        They are large enough for any two of the squads `room_for`. Also returns the part that each of those takes.
        """
        is_present = self._armies.counts > 0
        clashes = np.array([(self.coverage.apart(unit, self._armies.units) & is_present).any(1) for unit in units])
        compatible_first = np.argsort(clashes, axis=1, kind="stable")
        hosts = self._armies[compatible_first[:, np.arange(self._count) % len(self._armies)]]
        if room_for is None or not self.model.odds.has_squads:
            return hosts, np.ones((len(units), 1))
        values = room_for.total(self.coverage.unit_value)
        army_value = max(self._value, 2 * values.max())
        return hosts.scaled(army_value / self._value), values / army_value

    def less(self, hosts: Armies, part: np.ndarray) -> Armies:
        """The `hosts` without that `part`, which broadcasts with them."""
        if self.model.odds.has_squads:
            return hosts.scaled(np.maximum(1 - part, 0)[..., None])
        return hosts.scaled(np.arange(hosts.counts.shape[-1]) >= part[..., None])

    def mean_logits(self, a: Armies, b: Armies) -> np.ndarray:
        """`logits`, averaged over the armies."""
        return self.logits(a, b).mean(-2)

    def logits(self, a: Armies, b: Armies) -> np.ndarray:
        """[..., army, 1 + deviation]: estimates of the log odds of `a` against `b`, which are [..., army]."""
        shape, odds = np.broadcast_shapes(a.units.shape[:-1], b.units.shape[:-1]), self.model.odds
        battles = self._setting.battles(self.model, a, b, np.arange(self._count) % odds.n_terrains)
        return odds.estimate(battles).reshape(*shape, -1)
