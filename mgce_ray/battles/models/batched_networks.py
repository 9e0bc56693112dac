"""Running all of a model's fitted context networks in one pass, which makes small queries fast."""

import torch
from torch import Tensor

from mgce_ray.battles.models.attrition import Attrition, AttritionInputs, attrition_logits
from mgce_ray.battles.models.context_network import ContextNetwork, squad_traits
from mgce_ray.battles.models.squad_network import SquadNetwork

MAX_BATCHED_BATTLES = 300  # up to about here, torch's overhead per operation outweighs the arithmetic


class BatchedNetworks:
    """Networks of one class have their weights stacked, and all attrition networks play their rounds together."""

    def __init__(self, networks: list[ContextNetwork]) -> None:
        self.networks = networks
        self._groups: list[tuple[list[ContextNetwork], list[Tensor]]] = []
        for network_class in dict.fromkeys(map(type, networks)):
            group = [network for network in networks if type(network) is network_class]
            weights = zip(*(network.context_weights() for network in group), strict=True)
            self._groups.append((group, list(map(torch.stack, weights))))

    def __call__(self, units: Tensor, counts: Tensor, terrain: Tensor) -> list[Tensor]:
        """Each network's log odds."""
        if len(units) > MAX_BATCHED_BATTLES:
            return [network(units, counts, terrain) for network in self.networks]
        squads = self.networks[0].squad_batch(units, counts, terrain)
        traits: dict[ContextNetwork, Tensor] = {}
        for group, stacked_weights in self._groups:
            traits.update(zip(group, squad_traits(squads, *stacked_weights), strict=True))
        logits: dict[ContextNetwork, Tensor] = {}
        if attrition := [network for network in self.networks if isinstance(network, Attrition)]:
            inputs = [network.attrition_inputs(squads, traits[network]) for network in attrition]
            joined = AttritionInputs(*(torch.cat(parts, -1) for parts in zip(*inputs, strict=True)))
            logits.update(zip(attrition, attrition_logits(joined).chunk(len(attrition)), strict=True))
        for network in self.networks:
            if isinstance(network, SquadNetwork):
                logits[network] = network.logits_from_traits(squads, traits[network])
            elif network not in logits:  # a new subclass works without a batched form
                logits[network] = network(units, counts, terrain)
        return [logits[network] for network in self.networks]
