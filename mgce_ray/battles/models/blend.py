"""A weighted sum of predictors' log odds, and how far those disagree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.batched_networks import BatchedNetworks
from mgce_ray.battles.models.context_network import ContextNetwork
from mgce_ray.battles.models.predictor import Predictor, logits_in_chunks
from mgce_ray.battles.models.roster import Roster
from mgce_ray.battles.models.statistics_predictors import StatisticsPredictor, statistics_inputs

MAX_BESSEL_CORRECTION = 10


@dataclass(frozen=True)
class Member:
    """One trained predictor of a model."""

    predictor_name: str
    predictor: Predictor
    weight: float  # in the blend's log odds
    scale: float = 1.0  # makes its log odds as large as the blend's, for measuring how far they disagree


@dataclass(frozen=True)
class Blend:
    """Its `members` are cross-fitted on so many `folds`, or all learnt from the same battles if that is 1."""

    members: Sequence[Member]
    folds: int = 1

    def weighted(self, weights: Sequence[float], member_logits: np.ndarray) -> "Blend":
        """With these `weights`, and the scales that suit the battles of the [member, battle] `member_logits`."""
        scales = np.linalg.norm(weights @ member_logits) / (np.linalg.norm(member_logits, axis=1) + 1e-9)
        rows = zip(self.members, weights, scales.tolist(), strict=True)
        return replace(self, members=[replace(member, weight=weight, scale=scale) for member, weight, scale in rows])

    def member_logits(self, battles: Battles, roster: Roster) -> np.ndarray:
        """[member, battle]"""
        logits, by_name, inputs = np.zeros((len(self.members), len(battles))), roster.with_stand_ins(battles), None
        places, networks = self._networks
        if places:
            logits[places] = logits_in_chunks(networks, len(places), by_name)
        for place, predictor in enumerate(member.predictor for member in self.members):
            if isinstance(predictor, StatisticsPredictor):
                inputs = inputs or statistics_inputs(battles, roster.features, predictor.config)
                logits[place] = predictor.logits_from(inputs)
            elif place not in places:
                logits[place] = predictor.logits(by_name)
        return logits

    def estimate(self, member_logits: np.ndarray) -> np.ndarray:
        """[battle, 1 + member]: the log odds, and deviations whose squares add up to the members' weighted variance."""
        weights, scales = np.reshape([(member.weight, member.scale) for member in self.members], (-1, 2)).T
        blend, shares = weights @ member_logits, weights / weights.sum()
        jackknife = max(self.folds - 1, 1)  # folds share most of their battles, so they differ less than new logs would
        factors = np.sqrt(jackknife * shares / max(1 - shares @ shares, 1 / MAX_BESSEL_CORRECTION))
        return np.vstack([blend, factors[:, None] * (scales[:, None] * member_logits - blend)]).T

    @cached_property
    def _networks(self) -> tuple[list[int], BatchedNetworks]:
        """The places of the context networks, and those as one batched call."""
        found = {n: m.predictor for n, m in enumerate(self.members) if isinstance(m.predictor, ContextNetwork)}
        return list(found), BatchedNetworks(list(found.values()))
