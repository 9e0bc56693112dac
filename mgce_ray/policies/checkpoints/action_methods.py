"""Playing a network through a method that samples its own actions, such as CleanRL's `get_action_and_value`.

Such a method knows how its layers fit together and how actions are squashed, but has no greedy mode and takes no
mask. So its random draws are intercepted while it runs.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import Space, spaces
from torch.overrides import TorchFunctionMode

from mgce_ray.games.space_batches import choice_sizes

_ACTION_METHODS = ("get_action_and_value", "get_action", "act")  # as CleanRL and most other scripts name them


def default_method(module: torch.nn.Module) -> str | None:
    """The first of `_ACTION_METHODS` that the module has and that needs only observations."""
    for name in _ACTION_METHODS:
        method: Any = getattr(module, name, None)  # an `act` that is no method is the activation function
        parameters = inspect.signature(method).parameters.values() if inspect.ismethod(method) else ()
        if sum(parameter.default is parameter.empty for parameter in parameters) == 1:
            return name
    return None


class ActionMethod(torch.nn.Module):
    """A module whose output is the logits that the method sampled from, or its actions if they are continuous."""

    def __init__(self, module: torch.nn.Module, method: str, action_spaces: tuple[Space, ...], sample: bool) -> None:
        super().__init__()
        self.module, self._method, self._sample = module, method, sample
        choices = spaces.Discrete | spaces.MultiDiscrete
        self._logit_counts = [choice_sizes(space).sum() for space in action_spaces if isinstance(space, choices)]

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        with _InterceptedDraws(keep_noise=self._sample) as draws:
            result = getattr(self.module, self._method)(observations)
        if sum(part.shape[-1] for part in draws.probabilities) in self._logit_counts:
            probabilities = torch.cat(draws.probabilities, -1)
            return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()
        return torch.as_tensor(result[0] if isinstance(result, tuple) else result)


class _InterceptedDraws(TorchFunctionMode):
    """Categorical draws are recorded and give their mode. Normal ones give their mean, unless `keep_noise`."""

    def __init__(self, keep_noise: bool) -> None:
        super().__init__()
        self.probabilities: list[torch.Tensor] = []
        self._keep_noise = keep_noise

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.multinomial, torch.Tensor.multinomial):
            self.probabilities.append(args[0])
            return args[0].argmax(-1, keepdim=True).expand_as(result)
        if self._keep_noise:
            return result
        if func is torch.normal and args:  # Normal.sample
            return result.zero_() + args[0]
        if func in (
            torch.Tensor.normal_,
            torch.randn_like,
            torch.randn,
        ):  # Normal.rsample, and noise that the method draws itself
            return result.zero_()
        return result
